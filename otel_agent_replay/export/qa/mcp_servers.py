"""Collects the tools and calls of a run's MCP servers, as the data of the generated checks."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...config.limits import CHECKED_CALLS
from ...model.kinds import Kind
from ...model.run import Run, RunSource, Step, is_logged
from ...view.content import objects_in
from ...view.text import count
from ...wire.lossy_json import json_text
from .mcp_results import error_of, never_ran, object_of

Json = dict[str, Any]

_MCP_TOOL_NAME = re.compile(r"mcp__(.{1,200}?)__(.+)", re.S)
_INVALID_ARGUMENTS = re.compile(r"(?i)validation error|invalid (?:argument|param)|-32602")
# A coding agent's errors for a call that it never sent.
_NOT_SENT = re.compile(r"InputValidationError|No such tool available")
_SCHEMA_MEMBERS = "inputSchema", "outputSchema", "annotations"


@dataclass(slots=True)
class McpServerFacts:
    """What a run shows of one MCP server."""

    name: str
    address: str | None = None
    optional: bool = False  # True if the run does not show that these tools belong to an MCP server
    tools: dict[str, Json] = field(default_factory=dict)
    calls: list[Json] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # calls that are not checked, by reason

    def list_tool(self, listed: Json) -> None:
        """Add a tool as the server itself listed it."""
        if isinstance(name := listed.get("name"), str):
            self.tools[name] = {
                part: listed[part] for part in _SCHEMA_MEMBERS if isinstance(listed.get(part), dict)
            }

    def add_step(self, name: str, step: Step) -> None:
        """Add the call that a tool step made, unless it never reached the server."""
        error = error_of(step)
        if never_ran(step) or _NOT_SENT.search(error or ""):
            self.left_out["that the agent never sent, as after a denial"] += 1
        else:
            answered = step.output is not None or step.latency_ms is not None
            self.add_call(
                step.step, name, step.input, step.output, error or (None if answered else "No answer")
            )

    def add_call(self, step: int, name: str, raw_arguments: Any, result: Any, error: str | None) -> None:
        """Add a call to repeat, with what to expect of it, or count why it is left out."""
        if error and re.search(r"(?i)unknown tool|tool .{0,100}not found", error) and name not in self.tools:
            self.left_out["to a tool that the server did not have"] += 1
            return
        self.tools.setdefault(name, {})
        if (arguments := object_of(raw_arguments)) is None:
            self.left_out["whose arguments the trace does not hold"] += 1
        elif len(self.calls) >= CHECKED_CALLS:
            self.left_out[f"after the first {CHECKED_CALLS:,}"] += 1
        else:
            call = {"step": step, "tool": name, "arguments": arguments}
            if error:
                expect = "error" if _INVALID_ARGUMENTS.search(error) else "fix"
                self.calls.append(call | {"expect": expect, "recorded_error": error[:500]})
            else:
                self.calls.append(call | {"expect": "success"} | _shape(result))

    def notes(self) -> Iterator[str]:
        """Yield sentences about what the checks of this server cannot cover."""
        if unlisted := sum("inputSchema" not in tool for tool in self.tools.values()):
            yield (
                f"The run lacks the server's own schema of {count(unlisted, 'tool')}. The recorded "
                "arguments are checked against today's schema, and malformed ones are made from that."
            )
        if self.optional:
            yield "The trace does not say whether these tools are an MCP server's. Name one if they are."
        if not self.calls:
            yield "No recorded call can be repeated."
        for why, number in self.left_out.items():
            yield f"Left out: {count(number, 'call')} {why}."


def servers_of(run: Run) -> list[McpServerFacts]:
    """Return the run's MCP servers.

    They come from recorded connections, from tool names like `mcp__SERVER__TOOL`, and from calls that the
    model's provider made. If a run from other tracing shows none, its tools become one optional server.
    """
    servers: dict[Any, McpServerFacts] = {}
    recorded_steps = _add_recorded_servers(run, servers)

    def server_named(name: Any) -> McpServerFacts:
        return servers.setdefault(str(name), McpServerFacts(str(name)))

    calls = [step for step in run.steps if step.kind == Kind.TOOL and step.step not in recorded_steps]
    for step in calls:
        if found := _MCP_TOOL_NAME.fullmatch(step.name):
            server_named(found[1]).add_step(found[2], step)
    for step in (step for step in run.steps if step.kind == Kind.MODEL):
        parts = [part for message in objects_in(step.output) for part in objects_in(message.get("parts"))]
        errors = {str(part.get("tool_use_id")): part.get("content") for part in parts if part.get("is_error")}
        for part in parts:
            if label := part.get("server_label") or part.get("server_name"):
                _add_hosted_part(
                    server_named(label), step, part, part.get("error") or errors.get(str(part.get("id")))
                )
    if calls and not servers and run.source != RunSource.RECORDER and not is_logged(run):
        servers[None] = McpServerFacts("tools", optional=True)
        for step in calls:
            servers[None].add_step(step.name, step)
    _add_offered_arguments(run, list(servers.values()))
    return [server for server in servers.values() if server.tools or server.left_out]


def _add_recorded_servers(run: Run, servers: dict[Any, McpServerFacts]) -> set[int]:
    """Add the recorded connections, merging those to one server. Return the steps of their calls."""
    steps, calls = {step.step: step for step in run.steps}, []
    for connection in run.mcp_servers:
        name, address = str(connection["name"] or "server"), connection["address"] or None
        server = servers.setdefault((name, str(address)), McpServerFacts(name, address and str(address)))
        for listed in objects_in(connection["tools"]):
            server.list_tool(listed)
        calls += [
            (steps[call["step"]], server, call) for call in connection["calls"] if call["step"] in steps
        ]
    for step, server, call in sorted(calls, key=lambda each: each[0].step):
        if "name" in call:
            server.add_call(step.step, call["name"], call["input"], call["output"], call["error"])
        else:
            server.add_step(step.name, step)
    return {step.step for step, _, _ in calls}


def _add_hosted_part(server: McpServerFacts, step: Step, part: Json, error: Any) -> None:
    """Add a listing or call of a server that the model's provider called.

    The provider may have rewritten the listing, so it does not count as the server's own schema.
    """
    if part.get("type") == "mcp_list_tools":
        for tool in objects_in(part.get("tools")):
            server.tools[str(tool.get("name"))] = _offered(tool.get("input_schema"))
    elif part.get("type") in ("mcp_call", "mcp_tool_use"):
        raw_arguments = part.get("arguments", part.get("input"))
        server.add_call(
            step.step, str(part.get("name")), raw_arguments, None, json_text(error) if error else None
        )


def _add_offered_arguments(run: Run, servers: list[McpServerFacts]) -> None:
    """Give each tool that has no schema the argument names that the model was offered."""
    lists = {id(step.tools): step.tools for step in run.steps}.values()
    offers = {str(tool.get("name")): tool.get("parameters") for each in lists for tool in objects_in(each)}
    for server in servers:
        for name, tool in server.tools.items():
            if not tool:
                tool |= _offered(offers.get(f"mcp__{server.name}__{name}") or offers.get(name))


def _offered(schema: Any) -> Json:
    """Return a schema's argument names. Frameworks rewrite the rest, so only those are the server's."""
    members = schema.get("properties") if isinstance(schema, dict) else None
    return {"offered": list(members)} if isinstance(members, dict) else {}


def _shape(result: Any) -> Json:
    """Return a result's content types and its fields' names and types, which stay stable as values change."""
    if not (isinstance(result, dict) and isinstance(result.get("content"), list)):
        return {}
    shape: Json = {"content": sorted({str(block.get("type")) for block in objects_in(result["content"])})}
    if isinstance(fields := result.get("structuredContent"), dict):
        kinds = {
            bool: "boolean",
            int: "number",
            float: "number",
            str: "string",
            list: "array",
            dict: "object",
        }
        shape["fields"] = {name: kinds.get(type(value), "null") for name, value in fields.items()}
    return shape
