"""What a model wire protocol must be able to tell us."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from ..model.message import Message


@dataclass(slots=True)
class ModelRequest:
    """A request, apart from its messages."""

    model: str
    settings: dict[str, Any]  # every other field of the body, under its wire name
    tools: list[dict[str, Any]]  # each with `type`, `name`, and any `description` and `parameters`
    user: str | None = None  # the end user, where the request names one


@dataclass(slots=True)
class ModelReply:
    """A response, whole or assembled from as much of a stream as arrived."""

    messages: list[Message] = field(default_factory=list)  # each also has `finish_reason`
    id: str | None = None
    model: str | None = None
    input_tokens: int | None = None  # cache reads and writes included
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    error: str | None = None  # the provider's message, from an error body or an error event


class WireProtocol(ABC):
    """Reads one protocol. No method raises on JSON of an unexpected shape."""

    name: str

    @abstractmethod
    def recognises(self, path: str, body: dict[str, Any]) -> bool:
        """Whether a POST to this URL path is a call in this protocol, whatever its host or prefix."""

    @abstractmethod
    def ask(self, path: str, body: dict[str, Any]) -> ModelRequest:
        """Describe the request, in a time that does not depend on the length of its history."""

    def streams(self, path: str, body: dict[str, Any]) -> bool:
        """Whether the request asks for its answer as a stream."""
        return bool(body.get("stream"))

    @abstractmethod
    def history(self, body: dict[str, Any]) -> list[Any]:
        """The request's input items, any system prompt first. Array elements keep their identity."""

    @abstractmethod
    def messages(self, item: Any) -> list[Message]:
        """One item of `history` as messages."""

    @abstractmethod
    def reply(self, body: bytes, content_type: str) -> ModelReply:
        """Read a decompressed response body."""
