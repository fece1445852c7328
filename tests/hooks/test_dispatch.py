"""A framework's dispatch method as the place where tools are recorded, shown with a framework in miniature."""

import pytest
from support.tooling import LOOP, MARKER, marks, obey, served, steps_of, tool_names

FRAMEWORK = """
    import asyncio, inspect, sys
    import otel_agent_replay
    from otel_agent_replay.hooks.tools import dispatch

    class Tool:
        def __init__(self, function):
            self.function, self.name = function, function.__name__
        def run(self, arguments):
            return iter([self.function(**arguments)])  # a type that cannot be stored
        async def arun(self, arguments):
            return self.run(arguments)
        def stream(self, arguments):
            yield self.run(arguments)
        async def astream(self, arguments):
            yield self.run(arguments)

    def describe(tool, args, kwargs):
        level = dispatch.Captured(sys.getrecursionlimit, sys.setrecursionlimit)
        codec = dispatch.ResultCodec(lambda result: result.__reduce__()[1][0][0], lambda data: iter([data]))
        return dispatch.ToolCall(tool.name, args[0], None, tool.function, captured={"level": level}, codec=codec)

    def install():
        for method in "run", "arun", "stream", "astream":
            dispatch.hook(Tool, method, describe)

    notes = []
    def note(text): ran("note"); notes.append(text); return text.upper()
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    obey(world)


def test_each_call_is_one_step_and_its_changes_come_back(project):
    run = served(
        project,
        LOOP,
        FRAMEWORK,
        """
        install()
        @otel_agent_replay.tool
        def marked(): ran("marked"); sys.setrecursionlimit(2345); return 1
        def uncaptured(): ran("uncaptured"); dispatch.run_again(); return 2

        async def first(stream): return [item async for item in stream][0]
        tool = Tool(note)
        use("note", lambda **given: next(tool.run(given)), text="plain")
        use("note", lambda **given: next(asyncio.run(tool.arun(given))), text="async")
        use("note", lambda **given: next(list(tool.stream(given))[0]), text="stream")
        print(next(asyncio.run(first(tool.astream({"text": "unasked"})))))
        print(next(Tool(marked).run({})), next(Tool(uncaptured).run({})), notes, sys.getrecursionlimit())
        """,
        reruns=["uncaptured"],
    )
    assert tool_names(run) == ["note"] * 4 + ["marked", "uncaptured"]
    assert [step["output"] for step in steps_of(run, "tool")][:3] == ["PLAIN", "ASYNC", ["STREAM"]]
    assert run["stdout"].endswith("1 2 ['plain', 'async', 'stream', 'unasked'] 2345\n")


def test_a_recording_that_was_made_without_the_hook_is_replayed_without_it(project):
    agent = """
        if not otel_agent_replay.hooks.session.process_session().is_live:
            install()
        use("note", lambda **given: next(Tool(note).run(given)), text="old")
    """
    project.write("agent.py", MARKER, LOOP, FRAMEWORK, agent)
    run = project.record("agent.py")
    assert tool_names(run) == ["note"]
    assert marks(project.reproduces(run).stderr) == []


def test_what_a_tool_prints_past_a_stdout_of_its_own_comes_back(project):
    run = served(
        project,
        FRAMEWORK,
        """
        import contextlib, io
        def prompt():
            ran("prompt")
            with contextlib.redirect_stdout(io.StringIO()):
                print("kept"); print("Go on?", file=sys.__stdout__)
        install()
        Tool(prompt).run({})
        """,
    )
    assert run["stdout"] == "Go on?\n"


def test_tool_classes_and_the_objects_of_a_framework(project):
    run = served(
        project,
        """
        import argparse, asyncio, sched
        from otel_agent_replay.hooks.tools import dispatch

        class Base: ...
        settings, jobs, private = argparse.Namespace(log=[], level=0), sched.scheduler(), sched.scheduler()
        def describe(tool, args, kwargs):
            codec = dispatch.ResultCodec(is_last=lambda item: item == "result")
            return dispatch.ToolCall(type(tool).__name__, {}, None, tool.stream, codec=codec, uncaptured=(jobs,))
        dispatch.hook_subclasses(Base, "stream", describe)
        dispatch.follow(argparse.Namespace, "log", "level")
        dispatch.run_again_on(sched.scheduler, "enter")

        class Noting(Base):
            async def stream(self):
                ran("Noting"); settings.log.append("tool"); settings.level += 1; private.enter(0, 0, print)
                yield "result"
        class Planning(Base):
            async def stream(self):
                ran("Planning"); jobs.enter(0, 0, print)
                yield "result"

        async def main():
            for tool in Noting(), Planning():
                stream = tool.stream()
                await anext(stream)
                settings.log.append("framework")
                print(settings, len(jobs.queue))
                await stream.aclose()
        asyncio.run(main())
        """,
        reruns=["Planning"],
    )
    assert tool_names(run) == ["Noting", "Planning"]
    assert run["stdout"].endswith("Namespace(log=['tool', 'framework', 'framework'], level=1) 1\n")
