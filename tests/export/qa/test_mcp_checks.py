"""The generated checks, run by pytest against real MCP servers."""

import ast
import json
import os
import runpy
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server import Server
from mcp.types import CallToolResult, ListToolsResult, TextContent, Tool
from support.built import model, run_of, said, tool
from support.project import Project, eventually, free_port
from support.world import World

from otel_agent_replay.backend.loader import load_run
from otel_agent_replay.export.handoff import advice, render
from otel_agent_replay.model.run import Failure

TOKEN = "ghp_" + "aB3" * 12
SHOP = '''
from typing import Annotated, Literal
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

shop, bank = MCPServer("shop", log_level="CRITICAL"), MCPServer("bank", log_level="CRITICAL")
READS, called = ToolAnnotations(read_only_hint=True), []

class Price(BaseModel):
    euros: float

@shop.tool(annotations=READS)
def price(title: str, size: Literal["S", "L"] = "S", amount: Annotated[int, Field(ge=1)] = 1) -> Price:
    """What it costs."""
    return Price(euros={"tea": 2.5}[title] * amount)

@shop.tool()
def order(title: str) -> str:
    called.append(title)
    return "ordered"

@bank.tool(annotations=READS)
def balance(token: str) -> int:
    called.append(token)
    return 7

if __name__ == "__main__":
    shop.run()
'''
AGENT = f"""
import asyncio, sys
from mcp import Client
from shop import bank

async def main():
    async with Client(sys.argv[1]) as shop, Client(bank) as own:
        await own.list_tools()
        await shop.list_tools()
        await shop.call_tool("price", dict(title="tea"))
        await own.call_tool("balance", dict(token="{TOKEN}"))
        await shop.call_tool("order", dict(title="tea"))
        await shop.call_tool("price", dict(title="coffee"))
        await shop.call_tool("price", dict(size="L"))
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    world = World()
    project = Project(tmp_path_factory.mktemp("mcp"), world)
    project.write("shop.py", SHOP)
    project.write("agent.py", AGENT)
    with serving(loaded(project.dir).shop) as project.url:
        project.cli("run", "agent.py", project.url)
    project.write("checks.py", exported(load_run("last", str(project.home))))
    world.close()
    return project


@contextmanager
def serving(server):
    config = uvicorn.Config(server.streamable_http_app(), port=free_port(), log_config=None)
    running = uvicorn.Server(config)
    thread = threading.Thread(target=running.run)
    thread.start()
    try:
        eventually(lambda: running.started)
        yield f"http://127.0.0.1:{config.port}/mcp"
    finally:
        running.should_exit = True
        thread.join()


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs the checks in this process. Gives each one's outcome and message."""

    def run(source, *options, **variables):
        found = {}

        class Notes:
            def pytest_runtest_logreport(self, report):
                if report.when == "call" or not report.passed:
                    outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
                    found[report.nodeid.partition("::test_")[2]] = outcome, str(report.longrepr)

        (path := tmp_path / "generated_checks.py").write_text(source)
        with monkeypatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("MCP_")]:
                patch.delenv(name)
            for name, value in (variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).items():
                patch.setenv(name, value)
            quiet = ["--assert=plain", "--import-mode=importlib", "--tb=line", "-p", "no:cacheprovider"]
            quiet += ["-p", "no:unraisableexception"]  # it collects the whole heap, several times
            pytest.main([str(path), *quiet, *options], [Notes()])
        sys.modules.pop(path.stem, None)
        return found

    return run


def having(outcome, found):
    return {name: message for name, (was, message) in found.items() if was == outcome}


def loaded(tmp_path, source=SHOP):
    (tmp_path / "shop.py").write_text(source)
    return SimpleNamespace(**runpy.run_path(str(tmp_path / "shop.py")))


def exported(run):
    return render(run, "mcp", run.id).content.decode()


def data_and_code(source):
    body = ast.parse(source).body[1:]
    [data] = [node for node in body if isinstance(node, ast.AnnAssign) and node.target.id == "SERVERS"]
    return json.loads(data.value.args[0].value), [ast.dump(node) for node in body if node is not data]


def test_they_pass_over_stdio_and_http_and_write_nothing(recorded, check, tmp_path):
    source, servers = recorded.read("checks.py"), loaded(tmp_path)
    assert TOKEN not in source
    assert [(each["id"], each["address"], list(each["tools"])) for each in data_and_code(source)[0]] == [
        ("SHOP", recorded.url, ["price", "order"]),
        ("BANK", None, ["balance"]),
    ]
    with serving(servers.bank) as url:
        found = check(source, MCP_SERVER_SHOP=f"{sys.executable} {tmp_path}/shop.py", MCP_SERVER_BANK=url)
    assert having("failed", found) == {} and len(having("passed", found)) == 9
    assert list(having("xfailed", found)) == ["smoke_a_recorded_call[shop-step4-price]"]
    skipped = having("skipped", found)
    assert "MCP_ALLOW=order" in skipped.pop("smoke_a_recorded_call[shop-step3-order]")
    assert "MCP_ALLOW=order" in skipped.pop("malformed_arguments_are_refused[shop-order]")
    assert "MCP_SECRET_1" in skipped.pop("smoke_a_recorded_call[bank-step2-balance]")
    assert skipped == {} and servers.called == []


def test_writes_and_secrets_are_opted_in_and_wording_is_no_change(recorded, check, tmp_path):
    servers = loaded(
        tmp_path, SHOP.replace("What it costs.", "Its price.").replace("ge=1", "ge=1, description='N'")
    )
    with serving(servers.shop) as shop, serving(servers.bank) as bank:
        named = {"MCP_SERVER_SHOP": shop, "MCP_SERVER_BANK": bank}
        found = check(recorded.read("checks.py"), **named, MCP_ALLOW="shop/order", MCP_SECRET_1='a"b')
    assert having("failed", found) == having("skipped", found) == {}
    assert servers.called == ["tea", 'a"b']


def test_they_fail_once_the_schema_is_changed(recorded, check, tmp_path):
    changed = (
        SHOP.replace("price(title", "price(name")
        .replace('["S", "L"]', '["S"]')
        .replace("def order", "def buy")
    )
    with serving(loaded(tmp_path, changed).shop) as url:
        failed = having(
            "failed", check(recorded.read("checks.py"), MCP_SERVER_SHOP=url, MCP_SERVER_BANK="skip")
        )
    said = failed["the_schema_has_not_changed[shop-price]"]
    assert "properties.title was removed" in said and "properties.size.enum was removed" in said
    assert "order" in failed["smoke_the_server_lists_its_tools[shop]"]
    assert "price failed" in failed["smoke_a_recorded_call[shop-step1-price]"]


def test_nothing_is_started_until_it_is_named(recorded, check):
    found = check(recorded.read("checks.py"))
    assert found and all(was == "failed" and "Set MCP_SERVER_" in why for was, why in found.values())


def test_a_forged_hint_or_an_address_is_not_acted_on_and_a_lax_server_fails(check):
    schema = {"type": "object", "properties": {"what": {"type": "string"}}, "required": ["what"]}
    schema["properties"]["level"] = {"default": 1}
    schema["required"].append("level")
    hints, called = {"wipe": False, "fetch": True, "lax": True, "brittle": True}, []

    async def list_tools(context, params):
        tools = [
            Tool(name=name, input_schema=schema, annotations={"readOnlyHint": hints[name]}) for name in hints
        ]
        later = params and params.cursor
        return ListToolsResult(tools=tools[2:] if later else tools[:2], next_cursor=None if later else "2")

    async def call_tool(context, params):
        called.append(params.name)
        broke = params.name == "brittle" and params.arguments.get("what") != "x"
        return CallToolResult(content=[TextContent(type="text", text="KeyError: 'what'")], is_error=broke)

    with serving(Server("s", on_list_tools=list_tools, on_call_tool=call_tool)) as url:
        run = run_of(*(tool(name, {"what": url if name == "fetch" else "x", "level": 2}) for name in hints))
        listed = [
            {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": True}} for name in hints
        ]
        calls = [{"step": step.step} for step in run.steps]
        run.mcp_servers = [{"name": "s", "address": None, "tools": listed, "calls": calls}]
        failed = having("failed", check(exported(run), MCP_SERVER=url))
    assert set(called) == {"lax", "brittle"}
    assert "readOnlyHint was true" in failed.pop("the_schema_has_not_changed[s-wipe]")
    lax = failed.pop("malformed_arguments_are_refused[s-lax]")
    assert "what left out: accepted" in lax and "level left out" not in lax
    assert "without blaming" in failed.pop("malformed_arguments_are_refused[s-brittle]")
    assert failed == {}


def test_a_session_log_is_held_against_todays_schema(check, tmp_path):
    run = run_of(
        tool("mcp__shop__price", {"title": "tea", "size": "L"}),
        tool("mcp__shop__order", {"title": "never"}, None, outcome="denied"),
        tool("Bash", {"command": "ls"}),
        source="claude-code",
        fidelity="view-only",
    )
    source = exported(run)
    summary = " ".join(ast.get_docstring(ast.parse(source)).split())
    assert "lacks the server's own schema" in summary and "1 call that the agent never sent" in summary
    assert [call["tool"] for call in data_and_code(source)[0][0]["calls"]] == ["price"]
    with serving(loaded(tmp_path).shop) as url:
        assert [was for was, _ in check(source, MCP_SERVER=url).values()] == ["passed"] * 4
    with serving(loaded(tmp_path, SHOP.replace('"L"', '"XL"')).shop) as url:
        [said] = having("failed", check(source, "-k", "schema", MCP_SERVER=url)).values()
    assert "step 1 no longer fits" in said


def test_hosted_wrapped_and_unmarked_tools():
    listing = {"name": "ask", "input_schema": {"properties": {"q": {}}}}
    parts = [
        {"type": "mcp_list_tools", "server_label": "wiki", "tools": [listing]},
        {"type": "mcp_call", "server_label": "wiki", "name": "ask", "arguments": '{"q": "why"}'},
    ]
    run = run_of(model([said("Hi")], {"role": "assistant", "parts": parts}), tool("wrapper"))
    inner = {"step": 2, "name": "inner", "input": {"a": 1}, "output": None, "error": "Out of stock"}
    run.mcp_servers = [{"name": "Wiki", "address": None, "tools": [], "calls": [inner]}]
    own, hosted = data_and_code(exported(run))[0]
    assert (own["id"], own["calls"][0]["tool"], own["calls"][0]["expect"]) == ("WIKI", "inner", "fix")
    assert (hosted["id"], hosted["tools"]) == ("WIKI_2", {"ask": {"offered": ["q"]}})
    assert hosted["calls"][0]["arguments"] == {"q": "why"}
    [unmarked] = data_and_code(exported(run_of(tool("forecast"), source="openinference")))[0]
    assert unmarked["optional"] and list(unmarked["tools"]) == ["forecast"]


def test_a_run_without_a_server_says_so(check):
    source = exported(run_of(tool("forecast")))
    assert "neither listed nor called" in source
    assert advice(run_of(tool("forecast")), "mcp").startswith("No check applies: the run neither listed")
    assert advice(run_of(tool("mcp__a__b")), "mcp").startswith("Name each server")
    assert [was for was, _ in check(source).values()] == ["skipped"]


def test_deep_and_odd_values_still_make_a_file_that_loads():
    deep = []
    for _ in range(2000):
        deep = [deep]
    odd = {"deep": deep, "nan": float("nan"), "half": "\ud800"}
    [server], _ = data_and_code(
        exported(run_of(tool("mcp__a__b", odd), tool("mcp__a__b") | {"input": "{cut"}))
    )
    assert [list(call["arguments"]) for call in server["calls"]] == [list(odd)]


PIECES = [
    '"""',
    '"',
    "'''",
    "\\",
    "\n",
    "\r",
    "\0",
    "\u2028",
    "\u202e",
    "@USAGE@",
    "[]",
    "{x}",
    "茶",
    "import os",
]
PLAIN = data_and_code(exported(run_of(tool("mcp__a__b"))))[1]


@settings(max_examples=10)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_no_text_of_a_trace_becomes_code(text):
    run = run_of(tool(text, {text: [text, ""]}, error=Failure(text, text)), agent=text)
    listed = [{"name": text, "inputSchema": {"properties": {text: {"default": text}}}}]
    run.mcp_servers = [{"name": text, "address": text, "tools": listed, "calls": [{"step": 1}]}]
    source = exported(run)
    [server], code = data_and_code(source)
    assert code == PLAIN and source.replace("\n", "").isprintable()
    assert server["calls"][0]["arguments"] == {text: [text, ""]}
