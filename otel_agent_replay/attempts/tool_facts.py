"""What a recording shows of its tools: which did nothing but compute, and which changed the world."""

from dataclasses import dataclass, field

from ..model.span import Span
from ..wire import attributes as names
from ..wire.effects import RecordedEffect, json_attribute, of_kind, read_effects

_READING_METHODS = ("GET", "HEAD", "OPTIONS", "CONNECT")


@dataclass(slots=True)
class ToolFacts:
    calls: dict[str, RecordedEffect]  # by span
    parents: dict[str, str | None]
    pure: set[str] = field(default_factory=set)  # spans
    writers: set[str] = field(default_factory=set)  # names

    def around(self, span_id: str | None) -> list[str]:
        """The tool calls that a span is, or lies within."""
        found: list[str] = []
        for _ in self.parents:
            if span_id not in self.parents:
                break
            found += [span_id] if span_id in self.calls else []
            span_id = self.parents[span_id]
        return found


def tools_in(spans: list[Span]) -> ToolFacts:
    effects = read_effects(spans)
    calls = {item.span.span_id: item for item in effects if item.effect.kind == "tool"}
    tools = ToolFacts(calls, {span.span_id: span.parent_id for span in spans})
    busy = {item.span.parent_id for item in effects} | {
        key for key, item in calls.items() if "mcp" in item.effect.request
    }
    writing = [item.span.parent_id for item in effects if writes(item)]
    for span in of_kind(spans, "reads"):
        for scope, kind, *_ in json_attribute(span, names.READS, []):
            if kind.startswith(("write", "database", "stdin")):
                busy.add(scope)
                writing += [scope] if kind == "write" else []
    # A tool is taken for pure only if none of its calls did more.
    impure = {
        item.effect.name for key, item in calls.items() if key in busy or "traced" in item.effect.details
    }
    tools.pure = {key for key, item in calls.items() if item.effect.name not in impure}
    tools.writers = {calls[key].effect.name for scope in writing for key in tools.around(scope)}
    return tools


def writes(recorded: RecordedEffect) -> bool:
    effect = recorded.effect
    changing = effect.kind == "http" and effect.request.get("method") not in _READING_METHODS
    return not effect.background and (changing or effect.kind in ("process", "connection"))
