"""What a model wire protocol must be able to write."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from ..loose_json import Object
from .answer import CompleteReply
from .frames import WrittenResponse


class Writer(ABC):
    """Writes one protocol. `path` is a URL's path as it was sent. No method alters its arguments."""

    name: str
    # The dotted place of each common setting that is not a field of that name; None if there is none.
    places: ClassVar[Mapping[str, str | None]] = {}

    @abstractmethod
    def whole(self, request: Object, answer: CompleteReply) -> Object:
        """The body of a response that is not streamed."""

    @abstractmethod
    def stream(self, url: str, request: Object, answer: CompleteReply) -> WrittenResponse:
        """A stream, which breaks off with an error event if the answer has an error."""

    @abstractmethod
    def error(self, status: int, message: str) -> Object:
        """The body of an error."""

    def error_headers(self, status: int, body: Object) -> list[list[str]]:
        return []

    def with_model(self, path: str, request: Object, model: str) -> tuple[str, Object]:
        return path, request | {"model": model}

    @abstractmethod
    def with_system(self, request: Object, system: str) -> Object:
        """The request with this system prompt, or with none if it is empty."""

    def place(self, url: str, request: Object, setting: str) -> str | None:
        return self.places.get(setting, setting)
