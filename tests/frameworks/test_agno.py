"""Agno: functions, toolkits, session state, teams and databases."""

import pytest
from support.tooling import obey, served, tool_names

pytestmark = pytest.mark.thorough

PRELUDE = """
    import asyncio, json, random
    from agno.agent import Agent
    from agno.db.in_memory import InMemoryDb
    from agno.db.sqlite import SqliteDb
    from agno.exceptions import StopAgentRun
    from agno.models.openai import OpenAIChat
    from agno.run import RunContext
    from agno.team import Team
    from agno.tools import Toolkit, tool
    from agno.tools.calculator import CalculatorTools

    def options(**more):
        return {"model": OpenAIChat(id="gpt-4o-mini"), "telemetry": False, "session_id": "s", **more}
    def ask(name, /, **arguments):
        return json.dumps([[name, arguments]])
    def buy(run_context: RunContext, item: str):
        ran("buy"); run_context.session_state["cart"].append(item)
        return str(random.random())
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    pytest.importorskip("agno")
    obey(world)


def test_tools_of_every_kind_are_answered(project):
    run = served(
        project,
        PRELUDE,
        """
        async def later(agent: Agent): ran("later"); agent.instructions = "Be brief."; return "set"
        def count(): ran("count"); yield "1"; yield "2"
        def halt(): ran("halt"); raise StopAgentRun("enough")
        @tool(stop_after_tool_call=True, post_hook=lambda fc: print("after", fc.result))
        def last(): ran("last"); return "bye"
        class Notes(Toolkit):
            def __init__(self):
                self.notes = []
                super().__init__(name="notes", tools=[self.note, self.marked])
            def note(self, text: str): ran("note"); self.notes.append(text); return "ok"
            @tool()
            def marked(self, text: str): ran("marked"); self.notes.append(text); return "ok"

        def around(function_name, function_call, arguments):
            print("around", function_name)
            return function_call(**arguments)
        notes = Notes()
        agent = Agent(**options(
            tools=[buy, count, halt, last, notes, CalculatorTools()], tool_hooks=[around],
            session_state={"cart": []}, db=SqliteDb(db_file="agent.db"), add_datetime_to_context=True,
            add_session_state_to_context=True, enable_agentic_state=True,
        ))
        for prompt in (
            ask("buy", item="tea"), ask("count"), ask("halt"), ask("last"), ask("note", text="a"),
            ask("marked", text="b"), ask("add", a=1, b=2),
            ask("update_session_state", session_state_updates={"mood": "good"}),
        ):
            print([each.result for each in agent.run(prompt).tools])
        print([event.event for event in agent.run(ask("buy", item="jam"), stream=True, stream_events=True)])
        print(agent.get_session_state(), notes.notes)
        other = Agent(**options(tools=[later]))
        print(asyncio.run(other.arun(ask("later"))).content, other.instructions)
        """,
    )
    assert tool_names(run) == [
        *("buy", "count", "halt", "last", "note", "marked", "add", "update_session_state", "buy", "later")
    ]
    assert "['tea', 'jam']" in run["stdout"]


def test_a_team_delegates_again_and_its_members_tools_are_answered(project):
    run = served(
        project,
        PRELUDE,
        """
        member = Agent(**options(id="shopper", name="Shopper", tools=[buy]))
        team = Team(**options(members=[member], session_state={"cart": []}, db=InMemoryDb()))
        prompt = ask("delegate_task_to_member", member_id="shopper", task=ask("buy", item="tea"))
        print([each.content for each in team.run(prompt).member_responses])
        async def stream():
            print([event.event async for event in team.arun(prompt, stream=True, stream_events=True)])
        asyncio.run(stream())
        print(team.get_session_state())
        """,
    )
    assert tool_names(run) == ["delegate_task_to_member", "buy"] * 2
