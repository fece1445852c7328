"""Writes responses, errors and edited requests in a protocol that is given by name."""

from typing import Any
from urllib.parse import urlsplit

from ...errors import AgentReplayError
from ..loose_json import JsonObject
from ..protocol import ModelReply
from ..registry import by_name
from . import frames
from .anthropic_messages import AnthropicMessagesWriter
from .bedrock_converse import BedrockConverseWriter
from .complete_reply import CompleteReply
from .edits import with_field
from .frames import WrittenResponse
from .gemini import GeminiWriter
from .gemini_interactions import GeminiInteractionsWriter
from .ollama_chat import OllamaChatWriter
from .openai_chat import OpenAIChatWriter
from .openai_responses import OpenAIResponsesWriter
from .writer import ProtocolWriter

_WRITERS: dict[str, ProtocolWriter] = {
    writer.name: writer
    for writer in (
        OpenAIChatWriter(),
        OpenAIResponsesWriter(),
        AnthropicMessagesWriter(),
        GeminiWriter(),
        GeminiInteractionsWriter(),
        BedrockConverseWriter(),
        OllamaChatWriter(),
    )
}


def respond(protocol_name: str, url: str, request: JsonObject, reply: ModelReply) -> WrittenResponse:
    """Return the response to a request, as a stream if it asks for one.

    The same arguments give the same bytes. If the reply has an `error`, a stream ends with it after its
    content, and any other response is a 500. A protocol without alternative answers gets the first message.
    """
    writer, path = _writer(protocol_name), urlsplit(url).path
    reader = by_name(protocol_name)
    assert reader is not None, "every protocol that has a writer has a reader"
    answer = CompleteReply(reply, request, reader.parse_request(path, request).model)
    if reader.streams(path, request):
        return writer.stream(url, request, answer)
    if reply.error:
        return fail(protocol_name, 500, reply.error, url=url)
    return frames.json_response(writer.response_body(request, answer))


def fail(
    protocol_name: str, status: int, message: str, body: JsonObject | None = None, *, url: str = ""
) -> WrittenResponse:
    """Return an error response, with `body` unchanged if there is one, that tells SDKs not to retry.

    `url` shows whether Bedrock is carrying another vendor's protocol, in which case the error is Bedrock's.
    """
    writer = _writer(protocol_name)
    if urlsplit(url).path.endswith(("/invoke", "/invoke-with-response-stream")):
        writer = _WRITERS[BedrockConverseWriter.name]
    body = writer.error(status, message) if body is None else body
    response = frames.json_response(body, status)
    # A traced error is the final one, after the SDK's own retries, so it must not be retried again.
    response.headers += [["x-should-retry", "false"], *writer.error_headers(status, body)]
    return response


def changed(
    protocol_name: str,
    url: str,
    request: JsonObject,
    *,
    model: str | None = None,
    system: str | None = None,
    settings: dict[str, Any] | None = None,
) -> tuple[str, JsonObject]:
    """Return the URL and body of a request with these changes. Unchanged values are shared with `request`.

    An empty `system` removes the system prompt, and a setting of None removes that setting.
    """
    writer, request = _writer(protocol_name), dict(request)
    if model is not None:
        address = urlsplit(url)
        path, request = writer.with_model(address.path, request, model)
        url = address._replace(path=path).geturl()
    if system is not None:
        request = writer.with_system(request, system)
    for name, value in (settings or {}).items():
        if (setting_path := writer.setting_path(url, request, name)) is not None:
            needs_list = name == "stop" and isinstance(value, str)
            request = with_field(request, setting_path, [value] if needs_list else value)
        elif value is not None:
            raise AgentReplayError(f"The {protocol_name} protocol has no {name!r} setting. Leave it out.")
    return url, request


def _writer(name: str) -> ProtocolWriter:
    if name not in _WRITERS:
        raise AgentReplayError(f"{name!r} is not a known model protocol. Use one of {', '.join(_WRITERS)}.")
    return _WRITERS[name]
