"""The OpenAI Agents SDK's tools that are not functions."""

import json

import pytest
from support.project import outline

from otel_agent_replay import providers
from otel_agent_replay.providers import parts, writers

pytestmark = pytest.mark.thorough
CALLS = [
    ("shell", {"commands": ["make deploy"]}),
    ("local_shell", {"type": "exec", "command": ["ls"], "env": {}}),
    ("apply_patch", {"type": "create_file", "path": "a.txt", "diff": "+a"}),
    ("computer", {"actions": [{"type": "type", "text": "hi"}]}),
    ("sql", "select 1"),
]


def test_executors_are_answered_and_not_run(project, world):
    pytest.importorskip("agents")

    def respond(handler):
        request = handler.received.body
        done = json.dumps(request["input"]).count('_call_output"')
        said = [parts.tool_call(f"call_{done}", *CALLS[done])] if done < len(CALLS) else parts.text("Done")
        written = writers.respond(
            "openai.responses", "/", request, providers.ModelReply([parts.answer(said, "stop")])
        )
        handler.send(200, b"".join(written.chunks), dict(written.headers)["content-type"])

    world.routes["/v1/responses"] = respond
    project.write(
        "agent.py",
        """
        import agents, asyncio, sys

        def ran(result):
            print("TOOL RAN", file=sys.stderr)
            return result

        async def shell(request):
            request.ctx_wrapper.context.append("deployed")
            return ran(agents.ShellResult([agents.ShellCommandOutput(stdout="ok")]))

        class Editor:
            def __init__(self):
                self.created = []

            def create_file(self, operation):
                self.created.append(operation.path)
                return ran(agents.ApplyPatchResult(output="created"))

        class Screen(agents.Computer):
            environment, dimensions = "browser", (8, 8)
            click = double_click = scroll = wait = move = keypress = drag = None

            def type(self, text):
                self.typed = ran(text)

            def screenshot(self):
                return "cGl4ZWxz"

        async def operate(is_streamed):
            editor, screen, notes = Editor(), Screen(), []
            tools = [
                agents.ShellTool(executor=shell),
                agents.LocalShellTool(executor=lambda request: ran("a.txt")),
                agents.ApplyPatchTool(editor=editor),
                agents.ComputerTool(screen),
                agents.CustomTool("sql", "Run SQL", lambda context, text: ran("1")),
            ]
            assert tools[0].executor is shell and tools[2].editor is editor
            agent = agents.Agent(name="operator", model="gpt-5.4", tools=tools)
            if is_streamed:
                result = agents.Runner.run_streamed(agent, "Go", context=notes)
                async for _ in result.stream_events():
                    pass
            else:
                result = await agents.Runner.run(agent, "Go", context=notes)
            print(result.final_output, notes, editor.created, screen.typed)

        async def main():
            await operate(False)
            await operate(True)

        agents.set_tracing_disabled(True)
        asyncio.run(main())
        """,
    )
    run = project.record("agent.py")
    assert run["stdout"] == "Done ['deployed'] ['a.txt'] hi\n" * 2
    assert [name for kind, name in outline(run) if kind == "tool"] == [name for name, _ in CALLS] * 2
    assert run["gaps"] == []
    assert "TOOL RAN" not in project.reproduces(run).stderr
