"""Messages, their parts and tool definitions, in the OpenTelemetry GenAI shape.

They are plain dictionaries, so they go to and from JSON unchanged. This module is apart from the run
model because a recorded process needs only these.
"""

from typing import Any, NotRequired, Required, TypedDict

from .terms import Term


class Role(Term):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class PartType(Term):
    TEXT = "text"
    REASONING = "reasoning"
    TOOL_CALL = "tool_call"
    TOOL_RESPONSE = "tool_call_response"
    BLOB = "blob"
    URI = "uri"
    FILE = "file"


class FinishReason(Term):
    """Why a model stopped, as the GenAI conventions name it. Other reasons keep the provider's name."""

    STOP = "stop"
    LENGTH = "length"
    TOOL_CALL = "tool_call"
    CONTENT_FILTER = "content_filter"
    ERROR = "error"


class Part(TypedDict, total=False):
    """One part of a message. Its `type` says which of the other members it has.

    The conventions let a provider add types, with members of their own.
    """

    type: Required[str]  # usually a `PartType`
    content: Any  # text, reasoning, or a blob's base64
    id: str | None  # of a tool call, on the call and on its response
    name: str  # of the tool
    arguments: Any  # of a tool call
    arguments_text: str  # the same arguments exactly as the model wrote them, if a trace kept that
    response: Any  # of a tool
    is_error: bool  # the response reports a failure
    signature: str  # a provider's signature over reasoning or a call, which must be sent back unchanged
    modality: str  # of a blob, URI or file: image, audio, video or document
    mime_type: str
    uri: str
    file_id: str


class Message(TypedDict):
    role: str  # usually a `Role`
    parts: list[Part]
    finish_reason: NotRequired[str | None]  # of a model's answer: None if the stream ended without one
    name: NotRequired[str]  # of the participant


class ToolDefinition(TypedDict):
    """A tool, as it is offered to a model."""

    type: str  # `function`, or the provider's name for a built-in tool
    name: str
    description: NotRequired[str]
    parameters: NotRequired[Any]  # a JSON schema
