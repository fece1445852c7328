"""Answers, errors and changed requests, in the protocol of a given name."""

from typing import Any
from urllib.parse import urlsplit

from ...errors import AgentReplayError
from ..loose_json import Object
from ..protocol import ModelReply
from ..registry import by_name
from . import frames
from .answer import CompleteReply
from .anthropic_messages import AnthropicMessagesWriter
from .bedrock_converse import BedrockConverseWriter
from .edits import with_field
from .frames import WrittenResponse
from .gemini import GeminiWriter
from .ollama_chat import OllamaChatWriter
from .openai_chat import OpenAIChatWriter
from .openai_responses import OpenAIResponsesWriter
from .writer import Writer

_WRITERS: dict[str, Writer] = {
    writer.name: writer
    for writer in (
        OpenAIChatWriter(),
        OpenAIResponsesWriter(),
        AnthropicMessagesWriter(),
        GeminiWriter(),
        BedrockConverseWriter(),
        OllamaChatWriter(),
    )
}


def respond(protocol_name: str, url: str, request: Object, reply: ModelReply) -> WrittenResponse:
    """Answer a request, as a stream if it asks for one. The same arguments give the same bytes.

    A reply's `error` breaks off a stream after its content, and makes any other response a 500.
    A protocol that has no alternative answers gets the first message.
    """
    writer, path = _writer(protocol_name), urlsplit(url).path
    reader = by_name(protocol_name)
    assert reader is not None, "every writer has one"
    answer = CompleteReply(reply, request, reader.ask(path, request).model)
    if reader.streams(path, request):
        return writer.stream(url, request, answer)
    if reply.error:
        return fail(protocol_name, 500, reply.error, url=url)
    return frames.whole(writer.whole(request, answer))


def fail(
    protocol_name: str, status: int, message: str, body: Object | None = None, *, url: str = ""
) -> WrittenResponse:
    """An error, with `body` as it is if there is one. SDKs that can be told not to retry are told so.

    `url` tells when Bedrock carries another vendor's protocol, since the errors are then Bedrock's.
    """
    writer = _writer(protocol_name)
    if urlsplit(url).path.endswith(("/invoke", "/invoke-with-response-stream")):
        writer = _WRITERS[BedrockConverseWriter.name]
    body = writer.error(status, message) if body is None else body
    response = frames.whole(body, status)
    # A traced error is what was left after the SDK's own retries.
    response.headers += [["x-should-retry", "false"], *writer.error_headers(status, body)]
    return response


def changed(
    protocol_name: str,
    url: str,
    request: Object,
    *,
    model: str | None = None,
    system: str | None = None,
    settings: dict[str, Any] | None = None,
) -> tuple[str, Object]:
    """The URL and body with these changes. The body shares with `request` what did not change.

    An empty `system` removes the prompt, and a setting of None removes the setting.
    """
    writer, request = _writer(protocol_name), dict(request)
    if model is not None:
        address = urlsplit(url)
        path, request = writer.with_model(address.path, request, model)
        url = address._replace(path=path).geturl()
    if system is not None:
        request = writer.with_system(request, system)
    for name, value in (settings or {}).items():
        if (place := writer.place(url, request, name)) is not None:
            listed = name == "stop" and isinstance(value, str)
            request = with_field(request, place, [value] if listed else value)
        elif value is not None:
            raise AgentReplayError(f"The {protocol_name} protocol has no {name!r} setting. Leave it out.")
    return url, request


def _writer(name: str) -> Writer:
    if name not in _WRITERS:
        raise AgentReplayError(f"{name!r} is not a known model protocol. Use one of {', '.join(_WRITERS)}.")
    return _WRITERS[name]
