"""What one span of other people's tracing says, whatever its dialect."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...model.message import Message
from ...model.run import Failure
from ...model.span import Attributes, Span
from ...providers.loose_json import as_count
from .. import quick_json

OFF, CUT, DROPPED, FOLDED, UNREADABLE = "off", "cut", "dropped", "folded", "unreadable"
"""How content gets lost: never captured, cut at a length, dropped at a count, or many calls shown as one."""

HIDDEN = "__REDACTED__"

_NAMED = re.compile(r"([A-Za-z_][\w.]*(?:Error|Exception))(?:: |\(['\"]?)(.*?)(?:['\"]\))?\Z", re.DOTALL)


@dataclass(slots=True, eq=False)
class ParsedSpan:
    kind: str  # model, tool, retrieval, embedding or agent
    span: Span
    dialect: str
    name: str = ""  # empty if the span does not say
    input: Any = None
    output: Any = None
    has_output: bool = False  # of a tool, whose result may be null
    error: Failure | None = None
    losses: set[str] = field(default_factory=set)
    call_id: str | None = None
    # Of a model call.
    provider: str | None = None
    response_model: str | None = None
    response_id: str | None = None
    settings: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    retries: int = 0
    missing: str = ""  # the end of the input that was dropped: `head` or `tail`
    is_wire: bool = False  # the input and settings are the request itself
    spellings: dict[str, str] = field(default_factory=dict)  # a requested call's id -> its arguments' text
    # Of a tool call.
    sent: Any = None  # the result as the next model call was given it
    was_sent: bool = False
    inferred: bool = False  # no span reports it

    @property
    def end_ns(self) -> int:
        return max(self.span.end_ns or 0, self.span.start_ns)

    def parse(self, value: Any) -> Any:
        """An attribute that holds JSON, as text or already structured. Text that is no JSON was cut."""
        if not isinstance(value, str):
            return value
        if value == HIDDEN or not value:
            return None
        try:
            return quick_json.loads(value)
        except (ValueError, RecursionError):
            self.losses.add(CUT if value.lstrip().startswith(("{", "[")) else UNREADABLE)
            return None


class ParseCache:
    """Spares a trace the work of reading again what each of its model calls repeats."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[list[Any], list[list[Message]]]] = {}
        self._tools: tuple[Any, list[dict[str, Any]]] = (None, [])

    def history(self, form: str, items: list[Any], read: Callable[[Any], list[Message]]) -> list[Message]:
        before, known = self._latest.get(form, ([], []))
        found = [
            old if item == same else read(item) for item, same, old in zip(items, before, known, strict=False)
        ]
        found += map(read, items[len(found) :])
        self._latest[form] = items, found
        return [message for messages in found for message in messages]

    def tools(self, given: Any, read: Callable[[], list[dict[str, Any]]]) -> list[dict[str, Any]]:
        if given != self._tools[0]:
            self._tools = given, read()
        return self._tools[1]


def text_of(attributes: Attributes, *names: str) -> str | None:
    for name in names:
        if (value := attributes.get(name)) and isinstance(value, str) and value != HIDDEN:
            return value
    return None


def count_of(attributes: Attributes, *names: str) -> int | None:
    for name in names:
        value = attributes.get(name)
        if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 16:
            return int(value)
        if (
            count := as_count(int(value) if isinstance(value, float) and value.is_integer() else value)
        ) is not None:
            return count
    return None


def structured(value: Any) -> Any:
    """The object or array that a text holds, or else the value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return quick_json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def unflattened(attributes: Attributes, prefix: str) -> dict[int, dict[str, Any]]:
    """`prefix.N.rest` attributes, as a mapping of `rest` for each N, in order."""
    found: dict[int, dict[str, Any]] = {}
    for name, value in attributes.items():
        if name.startswith(prefix):
            number, _, rest = name[len(prefix) :].partition(".")
            if number.isascii() and number.isdecimal() and len(number) < 9:
                found.setdefault(int(number), {})[rest] = value
    return dict(sorted(found.items()))


def failure_of(span: Span) -> Failure | None:
    """An exception event on a span that ended well was handled."""
    if span.status != "error" and (span.status == "ok" or not span.attributes.get("error.type")):
        return None
    for event in reversed(span.events):
        if event.name == "exception":
            kind, message, stack = (
                text_of(event.attributes, f"exception.{key}") for key in ("type", "message", "stacktrace")
            )
            return Failure(kind or "Error", message or "", None, stack)
    message, marker, stack = span.status_message.partition("Traceback (most recent call last)")
    kind = str(span.attributes.get("error.type") or "Error")
    if (named := _NAMED.match(message.strip())) and (kind == "Error" or kind.endswith(named[1])):
        kind, message = kind if kind != "Error" else named[1], named[2]
    status = count_of(span.attributes, "http.response.status_code", "http.status_code")
    if kind.isdecimal() or (kind == "Error" and status and status >= 400):
        kind = f"HTTP {status or kind}"
    return Failure(kind, message, None, marker + stack or None)
