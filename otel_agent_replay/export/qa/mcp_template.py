"""Checks of the MCP servers that an agent used, written by `agent-replay export --format mcp`.

They need `pip install pytest "mcp>=2"`. Nothing is started or contacted until you name it:

@USAGE@

MCP_SERVER_NAME   A command, the URL of a streamable HTTP server (or of SSE, ending in /sse), or `skip`.
                  With one server, MCP_SERVER will do.
MCP_HEADERS_NAME  HTTP headers as a JSON object. With one server, MCP_HEADERS will do.
MCP_ALLOW         Tools that may be called although they may write, or are given an address:
                  `TOOL,SERVER/TOOL` or `*`. Read their calls below first, and use a server that can be reset.
MCP_SECRET_N      The value that was redacted as number N.
MCP_TIMEOUT       Seconds to wait for an answer: 30.

`-rs` says why a check was skipped. `-k smoke`, `-k malformed` and `-k schema` choose among them.
"""

import json
import os
import re
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Any

import httpx2
import jsonschema
import pytest
import referencing
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

Json = dict[str, Any]

# Data from the trace. A call's `expect` is yours to edit: "success", "error", or "fix" for one that failed
# in the run, and counts as an expected failure for as long as it still does.
SERVERS: list[Json] = json.loads(r"""[]""")

TIMEOUT = float(os.environ.get("MCP_TIMEOUT") or 30)
REDACTED = re.compile(r"__REDACTED_(?:TEXT_)?([0-9]+)__")
ADDRESS = re.compile(r'(?i)://|"\w{0,40}(?:url|uri|host|hostname|endpoint)s?": ')
REFUSAL = re.compile(r"(?i)validation|invalid[ _](?:arg|param|input|type|value)|required|must be|\bexpected")
# Schema keywords that only describe, so that a change to them is not a change to the schema.
DESCRIPTIVE_KEYWORDS = ("description", "title", "examples", "$comment", "$schema")
# Schema keywords whose keys are the names of arguments or definitions, rather than more keywords.
NAME_MAPS = ("properties", "patternProperties", "$defs", "definitions")
# The values that MCP gives to the annotations that a tool leaves out.
DEFAULT_ANNOTATIONS = {
    "readOnlyHint": False,
    "destructiveHint": True,
    "idempotentHint": False,
    "openWorldHint": True,
}
INVALID_PARAMS, NO_ANSWER = -32602, (-32000, -32001)


def label(text: str) -> str:
    """Return text from a trace or server in a form that is safe in a test id or message."""
    return re.sub(r"[^\w.-]", "_", text[:80])


def short_json(value: Any) -> str:
    return json.dumps(value)[:400]


def setting(prefix: str, server: Json) -> str:
    """Return the server's own environment variable, or the plain one if there is only one server."""
    alone = os.environ.get(prefix, "") if len(SERVERS) == 1 else ""
    return os.environ.get(f"{prefix}_{server['id']}", alone).strip()


@asynccontextmanager
async def connect(server: Json) -> AsyncIterator[Client]:
    target, headers = setting("MCP_SERVER", server), json.loads(setting("MCP_HEADERS", server) or "{}")
    async with AsyncExitStack() as stack:
        transport: Any
        if not target.startswith(("http://", "https://")):
            command, *args = shlex.split(target)
            transport = StdioServerParameters(command=command, args=args, env=dict(os.environ))
        elif target.partition("?")[0].rstrip("/").endswith("/sse"):
            transport = sse_client(target, headers=headers)
        else:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=TIMEOUT))
            transport = streamable_http_client(target, http_client=http)
        yield await stack.enter_async_context(Client(transport, read_timeout_seconds=TIMEOUT))


class ServerSession:
    """One session with a server, which its checks share as the agent's calls did."""

    def __init__(self, server: Json) -> None:
        self.stack, self.fault = ExitStack(), ""
        self.tools: dict[str, Json] = {}
        self.left_out: list[str] = []
        try:
            self.portal = self.stack.enter_context(start_blocking_portal())
            self.client = self.stack.enter_context(self.portal.wrap_async_context_manager(connect(server)))
            self.portal.call(self.list_tools)
        except Exception as error:
            self.fault = f"The server in MCP_SERVER_{server['id']} did not list its tools: {error!r}"

    async def list_tools(self) -> None:
        cursors: list[str | None] = [None]
        # The listing ends at a cursor that was already used: None, or one that a faulty server repeats.
        while cursors.count(cursors[-1]) == 1:
            page = await self.client.list_tools(cursor=cursors[-1])
            for tool in page.tools:
                self.tools[tool.name] = tool.model_dump(mode="json", by_alias=True, exclude_none=True)
            cursors.append(page.next_cursor)

    def tool(self, name: str) -> Json:
        if name not in self.tools:
            pytest.fail(
                f"The server has no tool {short_json(name)}. It has {short_json(list(self.tools))}.", False
            )
        return self.tools[name]

    def call(self, name: str, arguments: Json) -> Json:
        """Call a tool and return its result, with `error` set for a protocol error or a tool's error."""
        try:
            answer = self.portal.call(self.client.call_tool, name, arguments)
        except MCPError as error:
            if error.code in NO_ANSWER and re.search("(?i)closed|timed out", str(error)):
                pytest.fail(f"No answer to {label(name)} with {short_json(arguments)}: {error}", False)
            return {"error": str(error) or "Error", "code": error.code}
        result: Json = answer.model_dump(mode="json", by_alias=True)
        message = " ".join(block.get("text", "") for block in result["content"])
        return result | {"error": (message or "Error") if answer.is_error else None}

    def close(self) -> None:
        with suppress(Exception):  # a broken server has already failed a check
            self.stack.close()


@pytest.fixture(scope="module")
def sessions() -> Iterator[dict[str, ServerSession]]:
    opened: dict[str, ServerSession] = {}
    yield opened
    for each in opened.values():
        each.close()


@pytest.fixture
def live(server: Json, sessions: dict[str, ServerSession]) -> ServerSession:
    named, variable = setting("MCP_SERVER", server), f"MCP_SERVER_{server['id']}"
    if named == "skip" or (not named and server.get("optional")):
        pytest.skip(f"{variable} names no server")
    if not named:
        hint = f" The trace, which anyone may have written, says {short_json(server['address'])}."
        pytest.fail(f"Set {variable} to a command or a URL.{hint if server['address'] else ''}", False)
    if server["id"] not in sessions:
        sessions[server["id"]] = ServerSession(server)
    if fault := sessions[server["id"]].fault:
        pytest.fail(fault, False)
    return sessions[server["id"]]


def reason_not_to_call(server: Json, live: ServerSession, name: str, arguments: Json) -> str | None:
    """Return why a call needs MCP_ALLOW, or None.

    A trace can be forged, so the live server must also mark the tool as read-only.
    """
    recorded, today = server["tools"][name], live.tool(name)
    allowed = {word.strip() for word in os.environ.get("MCP_ALLOW", "").split(",")} - {""}
    if allowed & {"*", name, f"{server['name']}/{name}"}:
        return None
    listings = [today, recorded] if "inputSchema" in recorded else [today]
    if not all(each.get("annotations", {}).get("readOnlyHint") is True for each in listings):
        return f"{label(name)} may write. To call it, set MCP_ALLOW={label(name)}"
    if ADDRESS.search(json.dumps(arguments)):
        return f"{label(name)} would be given an address. To call it, set MCP_ALLOW={label(name)}"
    return None


def with_secrets(arguments: Json) -> Json:
    """Replace each redaction placeholder with the value of its MCP_SECRET_N variable, if that is set."""

    def supplied(found: re.Match[str]) -> str:
        return json.dumps(os.environ.get(f"MCP_SECRET_{found[1]}", found[0]))[1:-1]

    return dict(json.loads(REDACTED.sub(supplied, json.dumps(arguments))))


def json_type(value: Any) -> str:
    kinds = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
    return kinds.get(type(value), "null")


def changes(old: Any, new: Any, path: str, *, names: bool = False) -> Iterator[str]:
    """Yield the differences between two schemas, ignoring descriptions.

    With `names`, the keys are argument names, so one called `title` is not ignored.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in DESCRIPTIVE_KEYWORDS and not names:
                continue
            if key not in new or key not in old:
                yield f"{path}.{label(key)} was {'removed' if key in old else 'added'}"
            else:
                yield from changes(
                    old[key], new[key], f"{path}.{label(key)}", names=key in NAME_MAPS and not names
                )
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if path.endswith((".required", ".enum", ".type")):
            old, new = (sorted(each, key=json.dumps) for each in (old, new))
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from changes(before, after, f"{path}[{index}]")
    elif (json_type(old), old) != (json_type(new), new) and not (
        isinstance(old, str) and REDACTED.search(old)
    ):
        yield f"{path} was {short_json(old)}, and is {short_json(new)}"


def alternatives(schema: Any, root: Json, depth: int = 5) -> list[Json]:
    """Return the alternatives that a schema allows. A reference is followed only within the schema."""
    if not isinstance(schema, dict) or not depth:
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = {"#": root}
        for key in reference.split("/"):
            target = target.get(key) if isinstance(target, dict) else None
        return alternatives(target, root, depth - 1)
    if isinstance(union := schema.get("anyOf") or schema.get("oneOf"), list):
        return [each for option in union[:8] for each in alternatives(option, root, depth - 1)]
    return [schema]


def types_of(schema: Json) -> list[Any]:
    named = schema.get("type") or []
    return [
        "number" if each == "integer" else each for each in (named if isinstance(named, list) else [named])
    ]


def example(schema: Any, root: Json, depth: int = 4) -> Any:
    """Return a minimal value that fits the schema."""
    first = alternatives(schema, root)[0]
    if "properties" in first and depth:
        members = first["properties"]
        return {name: example(members.get(name), root, depth - 1) for name in first.get("required", ())}
    usual = {"number": first.get("minimum", 1), "boolean": False, "array": [], "object": {}}
    return (first.get("enum") or [usual.get(next(iter(types_of(first)), ""), "text")])[0]


def violations(schema: Json, arguments: Json) -> list[jsonschema.ValidationError]:
    """Validate arguments against a live server's schema.

    The registry is empty, so no reference is fetched.
    """
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    return list(validator.iter_errors(arguments))


def malformed(schema: Any, root: Json, good: Json, depth: int = 3) -> Iterator[tuple[str, str, Json]]:
    """Yield sets of arguments that each break the schema in one place.

    Each item is the argument's name, what is wrong with it, and the whole set.
    """
    schema = next((each for each in alternatives(schema, root) if "properties" in each), {})
    for name in schema.get("required", ()):
        # Zod lists an argument with a default as required.
        if "default" not in alternatives(schema["properties"].get(name), root)[0]:
            yield name, "left out", {key: value for key, value in good.items() if key != name}
    for name, member in schema.get("properties", {}).items():
        allowed = alternatives(member, root)
        if all(map(types_of, allowed)):
            kinds = [each for option in allowed for each in types_of(option)]
            # Servers often convert "1" to 1, but none converts these values.
            for wrong in [each for each in ({"malformed": True}, 12345) if json_type(each) not in kinds][:1]:
                yield name, "of the wrong type", good | {name: wrong}
        if len(allowed := [each for each in allowed if each.get("type") != "null"]) != 1:
            continue
        if "enum" in allowed[0]:
            yield name, "outside its enum", good | {name: "none-of-the-choices"}
        for bound, beyond in (
            ("minimum", -1),
            ("exclusiveMinimum", 0),
            ("maximum", 1),
            ("exclusiveMaximum", 0),
        ):
            if isinstance(limit := allowed[0].get(bound), int | float) and abs(limit) < 2**52:
                yield name, f"past its {bound}", good | {name: limit + beyond}
        if isinstance(good.get(name), dict) and depth:
            for inner, fault, value in malformed(member, root, good[name], depth - 1):
                yield inner, f"{fault} (in {label(name)})", good | {name: value}


EACH_SERVER = [pytest.param(server, id=server["id"].lower()) for server in SERVERS]
EACH_TOOL = [
    pytest.param(server, name, id=f"{server['id'].lower()}-{label(name)}")
    for server in SERVERS
    for name in server["tools"]
]
EACH_CALL = [
    pytest.param(server, call, id=f"{server['id'].lower()}-step{call['step']}-{label(call['tool'])}")
    for server in SERVERS
    for call in server["calls"]
]


@pytest.mark.parametrize("server", EACH_SERVER)
def test_smoke_the_server_lists_its_tools(server: Json, live: ServerSession) -> None:
    gone = [name for name in server["tools"] if name not in live.tools]
    assert not gone, f"The server no longer has {short_json(gone)}"


@pytest.mark.parametrize(("server", "call"), EACH_CALL)
def test_smoke_a_recorded_call(server: Json, call: Json, live: ServerSession) -> None:
    name, arguments = call["tool"], with_secrets(call["arguments"])
    unset = sorted({f"MCP_SECRET_{number}" for number in REDACTED.findall(json.dumps(arguments))})
    reason = reason_not_to_call(server, live, name, call["arguments"])
    if reason or unset:
        live.left_out.append(label(name))
        pytest.skip(reason or f"An argument of {label(name)} was redacted. Set {', '.join(unset)}")
    result = live.call(name, arguments)
    if call["expect"] == "error":
        assert result["error"], f"{label(name)} now accepts {short_json(call['arguments'])}"
    elif result["error"] and call["expect"] == "fix":
        pytest.xfail(f"It fails, as it did in the run: {short_json(result['error'])}")
    elif result["error"]:
        earlier = f" It may need a call that was skipped: {', '.join(dict.fromkeys(live.left_out))}."
        pytest.fail(
            f"{label(name)} failed: {short_json(result['error'])}.{earlier if live.left_out else ''}", False
        )
    blocks = {block["type"] for block in result.get("content", ())}
    assert set(call.get("content", ())) <= blocks, "The result has other kinds of content than it had"
    fields = result.get("structuredContent")
    for field, was in call.get("fields", {}).items():
        assert isinstance(fields, dict) and field in fields, f"The result no longer has {short_json(field)}"
        assert json_type(fields[field]) in (was, "null") or was == "null", (
            f"{short_json(field)} was {label(was)}"
        )


@pytest.mark.parametrize(("server", "name"), EACH_TOOL)
def test_malformed_arguments_are_refused(server: Json, name: str, live: ServerSession) -> None:
    schema = server["tools"][name].get("inputSchema") or live.tool(name)["inputSchema"]
    worked = (call for call in server["calls"] if (call["tool"], call["expect"]) == (name, "success"))
    good = next(worked, {"arguments": example(schema, schema)})["arguments"]
    if not (cases := list(malformed(schema, schema, with_secrets(good)))):
        pytest.skip(f"The schema of {label(name)} forbids nothing that this check can try")
    # A tool that does not validate its arguments would really run.
    if reason := reason_not_to_call(server, live, name, good):
        pytest.skip(reason)
    # The server would then refuse them for another reason.
    if violations(live.tool(name)["inputSchema"], with_secrets(good)):
        pytest.skip(f"No arguments that {label(name)} accepts are known, to make malformed ones from")
    faults = []
    for argument, fault, arguments in cases:
        result = live.call(name, arguments)
        if not (message := result["error"]):
            faults.append(f"{label(argument)} {fault}: accepted")
        elif not (result.get("code") == INVALID_PARAMS or REFUSAL.search(message)):
            faults.append(
                f"{label(argument)} {fault}: failed without blaming the arguments, with {short_json(message)}"
            )
    if faults:
        pytest.fail("\n  ".join([f"{label(name)} did not refuse malformed arguments:", *faults]), False)


@pytest.mark.parametrize(("server", "name"), EACH_TOOL)
def test_the_schema_has_not_changed(server: Json, name: str, live: ServerSession) -> None:
    recorded, today = server["tools"][name], live.tool(name)
    worked = [call for call in server["calls"] if (call["tool"], call["expect"]) == (name, "success")]
    if "inputSchema" in recorded:
        old, new = (
            each | {"annotations": DEFAULT_ANNOTATIONS | each.get("annotations", {})}
            for each in (recorded, today)
        )
        parts = "inputSchema", "outputSchema", "annotations"
        found = [change for part in parts for change in changes(old.get(part), new.get(part), part)]
    elif worked or "offered" in recorded:
        found = list(incompatibilities(today["inputSchema"], recorded.get("offered"), worked))
    else:
        pytest.skip(f"The run holds neither a schema of {label(name)} nor a call that worked")
    if found:
        pytest.fail("\n  ".join([f"The schema of {label(name)} has changed:", *dict.fromkeys(found)]), False)


def incompatibilities(schema: Json, offered: list[str] | None, calls: list[Json]) -> Iterator[str]:
    """Compare today's schema with the arguments that the model was offered and the calls that worked.

    This is for a run that lacks the server's own schema.
    """
    members = schema.get("properties", {})
    used = [name for call in calls for name in call["arguments"] if not schema.get("additionalProperties")]
    yield from (
        f"{label(name)} is no longer an argument" for name in [*(offered or ()), *used] if name not in members
    )
    for name in schema.get("required", ()) if offered is not None else ():
        if name not in (offered or ()):
            yield f"{label(name)} is new, and required"
    for call in calls:
        for error in violations(schema, call["arguments"]):
            if not (isinstance(error.instance, str) and REDACTED.search(error.instance)):
                yield f"step {call['step']} no longer fits: {short_json(error.message)}"
