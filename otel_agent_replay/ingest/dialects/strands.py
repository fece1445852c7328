"""Reads the spans of Strands Agents, which writes messages as span events, in either of two conventions."""

from typing import Any

from ...model.message import Message, Part, PartType, Role
from ...model.span import Span
from ...providers import parts
from ...providers.bedrock_converse import BedrockConverse
from ...providers.loose_json import as_list, as_text, objects
from . import genai, genai_logs
from .parsed_span import ContentLoss, Dialect, MissingEnd, ParseCache, ParsedSpan, SpanCategory

NAME = "strands"

_SYSTEM = "strands-agents"  # what it gives as the provider, whichever model it calls
_REDACTED = "[REDACTED]"
_REPLACED = '"<replaced>"'  # stands for a value that JSON cannot hold, such as the bytes of an image
_DEFAULT_EVENT_LIMIT = 128


def _is_strands(span: Span) -> bool:
    return _SYSTEM in (span.attributes.get("gen_ai.system"), span.attributes.get("gen_ai.provider.name"))


def _read(span: Span, logs: list[Span], cache: ParseCache) -> ParsedSpan | None:
    kind = genai.KINDS.get(as_text(span.attributes["gen_ai.operation.name"]))
    if kind is None:
        return None
    attributes = dict(span.attributes)
    for event in span.events:
        if event.name == genai.DETAILS_EVENT:  # each of these holds one attribute of the newer convention
            attributes |= event.attributes
    parsed = genai.read(kind, span, attributes, cache)
    parsed.dialect, parsed.provider = NAME, None
    if kind == SpanCategory.MODEL:
        _read_call(parsed, cache)
    elif kind == SpanCategory.TOOL:
        _read_tool(parsed, attributes)
    else:
        return parsed
    values = [*attributes.values(), *(value for event in span.events for value in event.attributes.values())]
    if _REDACTED in values:
        parsed.losses = {ContentLoss.NOT_CAPTURED}
    elif any(isinstance(value, str) and _REPLACED in value for value in values):
        parsed.losses.add(ContentLoss.OMITTED)
    return parsed


def _read_call(parsed: ParsedSpan, cache: ParseCache) -> None:
    events = parsed.span.events
    if parsed.input is not None:
        parsed.input = [_with_plain_results(message) for message in parsed.input]
        return

    def turn(item: tuple[str, Any]) -> list[Message]:
        role, content = item
        return _converse_messages(Role.USER if role == Role.TOOL else role, parsed.parse(content))

    items = [
        (genai_logs.ROLES[event.name], event.attributes.get("content"))
        for event in events
        if event.name in genai_logs.ROLES
    ]
    # Cut text must be noticed on each call that has it, so such a history is not taken from the cache.
    if all(as_text(content).endswith("]") for _, content in items):
        parsed.input = cache.history(NAME, items, turn) or None
    else:
        parsed.input = [message for item in items for message in turn(item)]
    if len(events) == _DEFAULT_EVENT_LIMIT and items and items[0][0] != Role.SYSTEM:
        parsed.missing = MissingEnd.HEAD
    for event in events:
        if (
            event.name == genai_logs.CHOICE
            and (blocks := parsed.parse(event.attributes.get("message"))) is not None
        ):
            answer = [
                part for message in _converse_messages(Role.ASSISTANT, blocks) for part in message["parts"]
            ]
            parsed.output = [parts.answer(answer, event.attributes.get("finish_reason"))]


def _read_tool(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    blocks = None
    for event in parsed.span.events:
        if event.name == "gen_ai.tool.message":
            parsed.input = parsed.parse(event.attributes.get("content"))
        elif event.name == genai_logs.CHOICE:
            blocks = parsed.parse(event.attributes.get("message"))
    for message in objects(parsed.parse(attributes.get("gen_ai.output.messages"))):
        for part in objects(message.get("parts")):
            blocks = part.get("response")
    parsed.output, parsed.has_output = _plain_result(blocks), blocks is not None


def _converse_messages(role: str, blocks: Any) -> list[Message]:
    """Convert content blocks, which have the form of Bedrock's Converse API for every provider."""
    return BedrockConverse().messages({"role": role, "content": blocks})


def _plain_result(blocks: Any) -> Any:
    """Return a tool's result without the content block around it."""
    match as_list(blocks):
        case [{"text": value}] | [{"json": value}]:
            return value
    return blocks


def _with_plain_results(message: Message) -> Message:
    def plain(part: Part) -> Part:
        is_result = part["type"] == PartType.TOOL_RESPONSE
        return part | {"response": _plain_result(part["response"])} if is_result else part

    return (
        message | {"parts": list(map(plain, message["parts"]))} if message["role"] == Role.TOOL else message
    )


DIALECT = Dialect(
    NAME,
    ("gen_ai.operation.name",),
    _read,
    recognises=_is_strands,
    advice={
        ContentLoss.NOT_CAPTURED: "Take gen_ai_unredacted_attributes out of OTEL_SEMCONV_STABILITY_OPT_IN.",
        ContentLoss.DROPPED: (
            "Strands writes an event for each message. Set OTEL_SPAN_EVENT_COUNT_LIMIT=4096, or add "
            "gen_ai_latest_experimental to OTEL_SEMCONV_STABILITY_OPT_IN."
        ),
    },
)
