"""What a recording shows of its tools: which did nothing but compute, and which changed the world."""

import os
from dataclasses import dataclass, field
from typing import Any

from ..hooks.databases.queries import sql_writes
from ..model.effect import READING_METHODS, Effect, ReadKind
from ..model.kinds import Kind
from ..model.requests import ProcessRequest
from ..model.span import Span
from ..providers.loose_json import as_list, as_object
from ..wire.attributes import DataKind
from ..wire.effects import RecordedEffect, of_kind, read_effects, read_rows
from ..wire.values import plain
from .target import ReplayTarget
from .tool_names import may_change

# A tool that made one of these reads did more than compute.
_IMPURE_READS = (ReadKind.WRITE, ReadKind.DATABASE, ReadKind.STDIN, ReadKind.STDIN_BYTES)


@dataclass(slots=True)
class ToolFacts:
    """The tool calls of one trace."""

    calls: dict[str, RecordedEffect]  # by span id
    parents: dict[str, str | None]  # the parent of every span in the trace
    pure: set[str] = field(default_factory=set)  # the span ids of calls to tools that only compute
    children: list[RecordedEffect] = field(default_factory=list)  # Python processes that the hooks were in
    # The names of tools that used a database whose queries were not recorded.
    with_unrecorded_queries: set[str] = field(default_factory=set)
    writers: set[str] = field(default_factory=set)  # the names of tools that changed the world
    hints: dict[str, bool] = field(default_factory=dict)  # an MCP tool's `readOnlyHint`, by its name

    def enclosing_calls(self, span_id: str | None) -> list[str]:
        """Return the ids of the tool calls that a span is or lies within, innermost first."""
        enclosing: list[str] = []
        for _ in self.parents:  # bounded, since the parents in a forged trace may form a circle
            if span_id not in self.parents:
                break
            if span_id in self.calls:
                enclosing.append(span_id)
            span_id = self.parents[span_id]
        return enclosing

    def possible_writes(self) -> set[str]:
        """Return the span ids of the calls that may have written, and of the calls around those."""
        return {
            enclosing
            for span_id, call in self.calls.items()
            if self._may_have_written(call.effect)
            for enclosing in self.enclosing_calls(span_id)
        }

    def may_write(self, name: str, arguments: Any) -> bool:
        """Judge a call whose effects cannot be seen, by what is known of its tool, or else by its name."""
        if name in self.writers:
            return True
        return not self.hints[name] if name in self.hints else may_change(name, arguments)

    def unobserved(self) -> set[str]:
        """Return the names of the tools that are, or that call, a tool of which only the name is known."""
        return {
            self.calls[enclosing].effect.name
            for span_id, call in self.calls.items()
            if self._is_unseen(call.effect) and call.effect.name not in self.hints
            for enclosing in self.enclosing_calls(span_id)
        }

    def _may_have_written(self, tool: Effect) -> bool:
        if self._is_unseen(tool):
            return self.may_write(tool.name, plain(tool.request.get("arguments")))
        return tool.name in self.writers

    def _is_unseen(self, tool: Effect) -> bool:
        is_elsewhere = tool.is_mcp_tool or not {"traced", "is_reported"}.isdisjoint(tool.details)
        return is_elsewhere or tool.name in self.with_unrecorded_queries


def tools_of(target: ReplayTarget) -> ToolFacts:
    """Return the facts of a run's tools, with what its process, or the trace that it came from, adds."""
    tools = tools_in(target.own_spans)
    if target.rebuilt:
        tools.writers |= _traced_writers(target)
    elif target.is_hosted:  # a service may list its MCP tools as it starts
        tools.hints = _read_only_hints(read_effects(target.spans_with_host))
    return tools


def _traced_writers(target: ReplayTarget) -> set[str]:
    """Return the tools in which other tracing shows a request or a statement that writes."""
    parents = {span.span_id: span.parent_id for span in target.loaded.spans}
    steps, writers = {step.span_id: step for step in target.run.steps}, set()
    for span in filter(_is_traced_write, target.loaded.spans):
        at: str | None = span.span_id
        for _ in parents:  # bounded, since the parents in a forged trace may form a circle
            if at not in parents or (at in steps and steps[at].kind == Kind.MODEL):
                break
            if at in steps and steps[at].kind == Kind.TOOL:
                writers.add(steps[at].name)
            at = parents[at]
    return writers


def _is_traced_write(span: Span) -> bool:
    said = span.attributes
    if method := said.get("http.request.method") or said.get("http.method"):
        return str(method).upper() not in READING_METHODS
    statement = said.get("db.query.text") or said.get("db.statement")
    return bool(statement) and sql_writes(str(statement))


def _read_only_hints(effects: list[RecordedEffect]) -> dict[str, bool]:
    """Return what MCP servers say of their tools. A name only reads if every server that has it says so."""
    hints: dict[str, bool] = {}
    for item in effects:
        if item.effect.kind == Kind.MCP and item.effect.name == "tools/list" and item.outcome:
            listing = as_object(plain(as_object(item.outcome.value).get("result")))
            for tool in map(as_object, as_list(listing.get("tools"))):
                said = as_object(tool.get("annotations"))
                if isinstance(said.get("readOnlyHint"), bool) or said.get("destructiveHint"):
                    name = str(tool.get("name"))
                    hints[name] = hints.get(name, True) and said.get("readOnlyHint") is True
    return hints


def tools_in(spans: list[Span]) -> ToolFacts:
    effects = read_effects(spans)
    calls = {item.span.span_id: item for item in effects if item.effect.kind == Kind.TOOL}
    tools = ToolFacts(calls, {span.span_id: span.parent_id for span in spans})
    tools.hints = _read_only_hints(effects)
    with_effects = {item.span.parent_id for item in effects}
    with_writes = [item.span.parent_id for item in effects if item.effect.changes_world]
    for scope, kind, *_ in read_rows(spans):
        if kind in _IMPURE_READS:
            with_effects.add(scope)
        if kind == ReadKind.WRITE:
            with_writes.append(scope)
    # A tool counts as pure only if all its calls were. What an MCP tool or a traced one did is unknown.
    impure = {
        item.effect.name
        for span_id, item in calls.items()
        if span_id in with_effects or item.effect.is_mcp_tool or "traced" in item.effect.details
    }
    tools.pure = {span_id for span_id, item in calls.items() if item.effect.name not in impure}
    tools.writers = {
        calls[each].effect.name for scope in with_writes for each in tools.enclosing_calls(scope)
    }
    unrecorded = [item.span.parent_id for item in effects if item.effect.kind == Kind.CONNECTION]
    tools.with_unrecorded_queries = {
        calls[each].effect.name for scope in unrecorded for each in tools.enclosing_calls(scope)[:1]
    }
    hooked = {span.parent_id for span in of_kind(spans, DataKind.INTERPRETER)}
    tools.children = [
        item for item in effects if item.effect.details.get("python") and item.span.span_id in hooked
    ]
    return tools


def is_projects_child(child: RecordedEffect, folder: str) -> bool:
    """True unless it runs a module that is installed, as `python -m pip` does."""
    request = child.effect.request_as(ProcessRequest)
    words = request["command"][1:]
    while words and words[0].startswith("-") and words[0] not in ("-c", "-m"):
        words = words[1:]
    if words[:1] != ["-m"] or not words[1:]:
        return True
    package = words[1].partition(".")[0]
    places = (os.path.join(folder, each, package) for each in (request.get("cwd", ""), "", "src"))
    return any(os.path.isdir(place) or os.path.isfile(place + ".py") for place in places)
