"""The interface that the writer of each model provider's protocol implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from ..loose_json import JsonObject
from .complete_reply import CompleteReply
from .frames import WrittenResponse


class ProtocolWriter(ABC):
    """Writes responses and edits requests in one protocol.

    No method modifies its arguments. `path` is a URL's path as it was sent.
    """

    name: str
    # The dotted path of each common setting that is not a top-level field of the same name.
    # None means that the protocol lacks the setting.
    setting_paths: ClassVar[Mapping[str, str | None]] = {}

    @abstractmethod
    def response_body(self, request: JsonObject, answer: CompleteReply) -> JsonObject:
        """Return the body of a response that is not streamed."""

    @abstractmethod
    def stream(self, url: str, request: JsonObject, answer: CompleteReply) -> WrittenResponse:
        """Return a streamed response, which ends with an error event if the answer has an error."""

    @abstractmethod
    def error(self, status: int, message: str) -> JsonObject:
        """Return the body of an error response."""

    def error_headers(self, status: int, body: JsonObject) -> list[list[str]]:
        return []

    def with_model(self, path: str, request: JsonObject, model: str) -> tuple[str, JsonObject]:
        """Return the path and body of the same request for another model."""
        return path, request | {"model": model}

    @abstractmethod
    def with_system(self, request: JsonObject, system: str) -> JsonObject:
        """Return the request with this system prompt, or with none if it is empty."""

    def setting_path(self, url: str, request: JsonObject, setting: str) -> str | None:
        """Return the dotted path of a setting in this request, or None if the protocol lacks it."""
        return self.setting_paths.get(setting, setting)
