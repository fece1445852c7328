"""MCP tools over every transport. A replay starts no server and opens no connection."""

import subprocess

import pytest
from support.project import BIN, eventually, free_port, http
from support.tooling import MARKER, marks, obey, steps_of, tool_names

SERVER = """
    import secrets, sys
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    async def order(item: str, context: Context) -> str:
        ran("order")
        await context.report_progress(1, 2)
        await context.notify_tools_changed()
        return f"{item} {secrets.token_hex(4)}"

    @server.tool()
    def broken() -> str:
        ran("broken"); raise ValueError("out of stock")

    @server.resource("shop://hours")
    def hours() -> str:
        return secrets.token_hex(4)

    if __name__ == "__main__":
        ran("server")
        if sys.argv[1:]:
            server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
        else:
            server.run()
"""


@pytest.fixture
def round_trip(project, world):
    """Records with an HTTP server at MCP_URL, and replays once that has stopped."""
    obey(world)
    world.routes["/down"] = lambda handler: setattr(handler, "close_connection", True)
    project.write("shop.py", MARKER, SERVER)
    port = free_port()
    project.env |= {"MCP_URL": f"http://127.0.0.1:{port}/mcp", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    server = subprocess.Popen([BIN / "python", "shop.py", str(port)], cwd=project.dir, env=project.env)

    def record_and_replay(source):
        project.write("agent.py", source)
        eventually(lambda: http(f"http://127.0.0.1:{port}/")[0])
        run = project.record("agent.py")
        server.kill()
        server.wait()
        assert run["gaps"] == []
        assert marks(project.reproduces(run).stderr) == []
        return run

    yield record_and_replay
    server.kill()
    server.wait()


def test_the_client_over_every_transport(project, round_trip):
    run = round_trip(
        """
        import asyncio, os, sys
        from mcp import Client, ClientSession, MCPError, StdioServerParameters, stdio_client
        from shop import server

        STDIO = StdioServerParameters(command=sys.executable, args=["shop.py"])

        async def visit(client):
            print([tool.name for tool in (await client.list_tools()).tools])
            orders = await asyncio.gather(*(client.call_tool("order", {"item": "tea"}) for _ in range(2)))
            print([order.content[0].text for order in orders])
            print((await client.call_tool("broken", {})).is_error)
            print((await client.read_resource("shop://hours")).contents[0].text)
            try:
                await client.read_resource("shop://none")
            except MCPError as error:
                print(error.code, error)

        async def main():
            async with stdio_client(STDIO) as streams, ClientSession(*streams) as session:
                await session.initialize()
                await visit(session)
            for client in Client(os.environ["MCP_URL"]), Client(server), Client(server, mode="legacy"):
                async with client:
                    await visit(client)
            down = os.environ["SERVICE_URL"] + "/down"
            for missing in StdioServerParameters(command="./no-such-server"), down:
                try:
                    async with Client(missing):
                        pass
                except Exception as error:
                    print(repr(error))
        asyncio.run(main())
        """
    )
    assert [step["name"] for step in run["steps"]] == ["order", "order", "broken"] * 4
    assert [bool(step["error"]) for step in run["steps"]] == [False, False, True] * 4
    assert "--run-tool cannot run order" in project.reproduces(run, "--run-tool", "order").stderr
    project.json("expect", run["id"], "--output", "coffee")
    [verdict] = project.json("verify", run["id"], code=1)
    assert any("a change to their server has no effect" in note for note in verdict["notes"])


def test_notifications_come_again_and_servers_are_told_apart(project):
    project.write("shop.py", MARKER, SERVER.replace("sys.argv[1:]", "False"))
    project.write("agent.py", """
        import asyncio, subprocess, sys
        from mcp import Client, StdioServerParameters
        from shop import server

        def shop(name):
            return Client(StdioServerParameters(command=sys.executable, args=["shop.py", name]))

        async def order(client):
            shown = asyncio.Event()
            async def show(done, total, message):
                print(subprocess.check_output(["echo", f"{done} of {total}"], text=True))
                shown.set()
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("order", {"item": "tea"}, progress_callback=show)
                await shown.wait()
                print(await anext(changes))

        async def main():
            async with shop("north") as north, shop("south") as south, Client(server) as local:
                await order(north)
                await order(local)
        asyncio.run(main())
    """)  # fmt: skip
    run = project.record("agent.py")
    assert [step["name"] for step in run["steps"]] == ["order", "echo"] * 2
    printed = project.reproduces(run).stdout
    assert (printed.count("1.0 of 2.0") + printed.count("1 of 2"), printed.count("ToolsListChanged")) == (
        2,
        2,
    )
    project.edit("agent.py", "order(north)", "order(south)")
    divergence = project.json("replay", run["id"], code=1)["divergence"]
    assert (divergence["path"], divergence["actual"]) == ("server", ["shop.py", "south"])


@pytest.mark.thorough
def test_through_pydantic_ai_and_openai_agents(round_trip):
    run = round_trip(
        """
        import asyncio, json, os, sys
        import agents, agents.mcp, pydantic_ai, pydantic_ai.mcp
        from fastmcp.client.transports import StdioTransport

        URL, ASK = os.environ["MCP_URL"], json.dumps([["order", {"item": "tea"}]])
        STDIO = {"command": sys.executable, "args": ["shop.py"]}

        async def main():
            for source in URL, StdioTransport(sys.executable, ["shop.py"], keep_alive=False):
                toolset = pydantic_ai.mcp.MCPToolset(source, init_timeout=60)
                agent = pydantic_ai.Agent("openai-chat:gpt-4o", toolsets=[toolset])
                print((await agent.run(ASK)).all_messages()[2].parts[0].content)
            for server in (
                agents.mcp.MCPServerStreamableHttp({"url": URL}),
                agents.mcp.MCPServerStdio(STDIO, client_session_timeout_seconds=60),
            ):
                async with server:
                    agent = agents.Agent(name="Buyer", model="gpt-4o", mcp_servers=[server])
                    print((await agents.Runner.run(agent, ASK)).new_items[1].output)
        asyncio.run(main())
        """
    )
    assert tool_names(run) == ["order"] * 4
    assert [step["kind"] for step in run["steps"]] == ["model", "tool", "model"] * 4
    assert all(step["call_id"] for step in steps_of(run, "tool"))
