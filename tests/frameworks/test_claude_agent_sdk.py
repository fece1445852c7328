"""The Claude Agent SDK, against a script that speaks as Claude Code does."""

import sys

import pytest
from support.project import outline

pytestmark = pytest.mark.thorough
CLAUDE_CODE = """
    import json, os, sys

    def send(**message):
        print(json.dumps({"session_id": "s1"} | message), flush=True)

    def ask(**request):
        send(type="control_request", request_id=os.urandom(4).hex(), request=request)
        return json.loads(input())["response"]["response"]

    def rpc(method, **fields):
        return ask(subtype="mcp_message", server_name="shop", message={"jsonrpc": "2.0", "method": method} | fields)

    def answer(name, /, **block):
        usage = {"input_tokens": 100, "cache_read_input_tokens": 50, "output_tokens": 1}
        send(type="assistant", message={"id": name, "model": "claude-haiku-4-5", "usage": usage, "content": [block]})

    def result(call, content):
        send(type="user", message={"content": [{"type": "tool_result", "tool_use_id": call, "content": content}]})

    send(type="control_response", response={"subtype": "success", "request_id": json.loads(input())["request_id"]})
    input()
    print("starting", file=sys.stderr, flush=True)
    client = {"name": "claude-code", "version": "1"}
    rpc("initialize", id=0, params={"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
    rpc("notifications/initialized")
    answer("m1", type="tool_use", id="t1", name="mcp__shop__buy", input={"item": "tea"})
    ask(subtype="can_use_tool", tool_name="mcp__shop__buy", input={"item": "tea"}, tool_use_id="t1")
    params = {"name": "buy", "arguments": {"item": "tea"}, "_meta": {"claudecode/toolUseId": "t1"}}
    result("t1", rpc("tools/call", id=1, params=params)["mcp_response"]["result"]["content"])
    answer("m1", type="tool_use", id="t2", name="Bash", input={"command": "ls"})
    ask(subtype="hook_callback", callback_id="hook_0", input={"tool_name": "Bash"})
    result("t2", "a.txt")
    send(type="system", subtype="task_started", task_id="a", task_type="local_agent", description="", uuid="u")
    send(type="system", subtype="task_updated", task_id="a", patch={"status": "completed"})
    answer("m2", type="text", text=(said := os.urandom(4).hex()))
    totals = {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 2, "usage": {"output_tokens": 70}}
    send(type="result", subtype="success", is_error=False, result=said, **totals)
    sys.stdin.read()
    answer("m3", type="tool_use", id="t3", name="Read", input={})  # after the SDK has stopped reading
"""


def test_a_conversation_replays_without_claude_code(project):
    pytest.importorskip("claude_agent_sdk")
    project.write("claude", f"#!{sys.executable} -I\n", CLAUDE_CODE)
    (project.dir / "claude").chmod(0o755)
    project.write(
        "agent.py",
        """
        import asyncio, sys
        import claude_agent_sdk as sdk

        basket, logged = [], []

        @sdk.tool("buy", "Buy an item", {"item": str})
        async def add(arguments):
            print("TOOL RAN", file=sys.stderr)
            basket.append(arguments["item"])
            return {"content": [{"type": "text", "text": "added"}]}

        async def permit(name, arguments, context):
            print("may", name)
            return sdk.PermissionResultAllow()

        async def before(event, call_id, context):
            print("before", event["tool_name"])
            return {}

        async def main():
            options = sdk.ClaudeAgentOptions(
                cli_path="./claude",
                mcp_servers={"shop": sdk.create_sdk_mcp_server("store", tools=[add])},
                hooks={"PreToolUse": [sdk.HookMatcher(hooks=[before])]},
                can_use_tool=permit,
                stderr=logged.append,
            )
            async with sdk.ClaudeSDKClient(options) as client:
                await client.query("Buy tea")
                messages = [message async for message in client.receive_response()]
            print(messages[-1].result, basket, logged)

        asyncio.run(main())
        """,
    )
    run = project.record("agent.py")
    model = ("model", "claude-haiku-4-5")
    tools = ("tool", "mcp__shop__buy"), ("tool", "Bash")
    assert outline(run) == [("process", "claude"), model, *tools, model, model, ("tool", "Read")]
    assert (run["input_tokens"], run["cached_tokens"], run["output_tokens"]) == (450, 150, 71)
    assert run["stdout"].endswith("['tea'] ['starting']\n") and run["gaps"] == []

    (project.dir / "claude").unlink()
    assert "TOOL RAN" not in project.reproduces(run).stderr
    assert "cannot go live" in project.refuses("fork", run["id"], "--at", "5", "--system", "Be brief")
    project.edit("agent.py", "PermissionResultAllow", "PermissionResultDeny")
    assert "deny" in str(project.diverges(run))

    project.edit("agent.py", "PermissionResultDeny", "PermissionResultAllow")
    busy = CLAUDE_CODE.replace('"completed"}', '"running"}, tool_use_id="t9", usage={"tool_uses": 2}')
    project.write("claude", f"#!{sys.executable} -I\n", busy)
    (project.dir / "claude").chmod(0o755)
    gaps = " ".join(project.record("agent.py")["gaps"])
    assert "that it did not report" in gaps and "closed while a sub-agent was at work" in gaps
