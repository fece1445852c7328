"""The tool runner and the memory tool of Anthropic's SDK."""

import pytest
from support.project import outline
from support.world import call, say

pytestmark = pytest.mark.thorough


def test_the_runners_tools_are_answered(project, world):
    pytest.importorskip("anthropic")
    note = {"command": "create", "path": "/memories/tea.md", "file_text": "Likes tea"}
    world.turns = [
        call("buy", item="tea") + call("fail"),
        call("memory", **note),
        call("steer"),
        say("{nonce}"),
    ]
    # The runner keeps its conversation in a thread at the provider, so the turn is found by counting.
    spoken, next_turn = [{"role": "assistant"}, {"role": "user"}], world.next_turn
    world.next_turn = lambda _: next_turn({"messages": spoken * ((len(world.requests) - 1) % 4)})
    project.write(
        "agent.py",
        """
        import anthropic, asyncio, pathlib, sys
        from anthropic.lib.tools import BetaAbstractMemoryTool
        from anthropic.tools.memory import BetaAsyncLocalFilesystemMemoryTool, BetaLocalFilesystemMemoryTool

        basket = []

        def add(item: str):
            print("TOOL RAN", file=sys.stderr)
            basket.append(item)
            return "added"

        def fail():
            print("TOOL RAN", file=sys.stderr)
            raise anthropic.lib.tools.ToolError("closed")

        def steer():
            runner.remove_tools("fail")
            return "ok"

        def as_async(function, name):
            async def run(**arguments):
                return function(**arguments)
            return anthropic.beta_async_tool(run, name=name, input_schema={"type": "object"})

        class Notes(BetaAbstractMemoryTool):
            view = str_replace = insert = delete = rename = None

            def create(self, command):
                print("TOOL RAN", file=sys.stderr)
                self.text = command.file_text
                return "created"

        asked = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": [{"role": "user", "content": "Go"}]}
        asked["max_iterations"] = 6
        functions = {"buy": add, "fail": fail, "steer": steer}
        notes = Notes()
        for stream, memory in (False, notes), (True, BetaLocalFilesystemMemoryTool("sync")):
            tools = [anthropic.beta_tool(each, name=name) for name, each in functions.items()]
            runner = anthropic.Anthropic().beta.messages.tool_runner(tools=[*tools, memory], stream=stream, **asked)
            print(runner.until_done().content[0].text)

        async def main():
            global runner
            tools = [as_async(each, name) for name, each in functions.items()]
            tools.append(BetaAsyncLocalFilesystemMemoryTool("async"))
            runner = anthropic.AsyncAnthropic().beta.messages.tool_runner(tools=tools, stream=True, **asked)
            print((await runner.until_done()).content[0].text)

        asyncio.run(main())
        print(basket, notes.text, pathlib.Path("sync/memories/tea.md").read_text())
        """,
    )
    run = project.record("agent.py")
    assert run["stdout"].endswith("['tea', 'tea', 'tea'] Likes tea Likes tea\n")
    assert [name for kind, name in outline(run) if kind == "tool"] == ["buy", "fail", "memory", "steer"] * 3
    assert run["gaps"] == []
    assert "TOOL RAN" not in project.reproduces(run).stderr
    project.shell("rm", "-r", "sync", "async")
    project.reproduces(run)
