"""CrewAI's crews and flows, on the real package."""

import pytest
from support.tooling import served, steps_of, tool_names
from support.world import call, say

pytestmark = pytest.mark.thorough
pytest.importorskip("crewai")

START = """
    from crewai import LLM, Agent, Crew, Task
    from crewai.flow.flow import Flow, listen, start
    from crewai.flow.persistence import persist
    from crewai.tools import BaseTool, tool
    from pydantic import BaseModel, field_validator

    def agent(role, *tools, **options):
        return Agent(role=role, goal="Help", backstory="Kind", tools=list(tools), inject_date=True, **options)

    class Amount(BaseModel):
        by: int
        @field_validator("by")
        def scaled(cls, by): return by * 1

    class Tally(BaseTool):
        name: str = "Tally Up"
        description: str = "Counts"
        total: int = 0
        def _run(self, by: int):
            ran("tally"); self.total += by
            return f"now {self.total}"
"""


@pytest.fixture(autouse=True)
def no_telemetry(project):
    project.env |= {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_DISABLE_VERSION_CHECK": "true"}
    project.env |= {"CREWAI_TRACING_ENABLED": "false"}


def test_a_flow_whose_crew_delegates_and_caches(project, world):
    world.turns = [
        call("tally_up", by=2),
        call("tally_up", by=2),  # the cache answers this one
        call("add_item", item="tea") + call("tally_up", by=3),
        call("add_item", item="milk"),  # over its limit
        call("delegate_work_to_coworker", task="Count", context="None", coworker="clerk"),
        call("tally_up", by=10),
        say("Counted {nonce}"),
        say("Done {nonce}"),
    ]
    run = served(
        project,
        START,
        """
        class Cart(BaseModel):
            items: list[str] = []

        @persist()
        class Shop(Flow[Cart]):
            @start()
            def shop(self):
                @tool("Add Item", max_usage_count=1)
                def add(item: str):
                    '''Adds an item.'''
                    ran("add"); self.state.items.append(item)
                    return "added"

                mine, theirs = Tally(), Tally()
                boss, clerk = agent("boss", mine, add, allow_delegation=True), agent("clerk", theirs)
                task = Task(description="Shop", expected_output="A list", agent=boss, output_file="out/list.txt")
                result = Crew(agents=[boss, clerk], tasks=[task], cache=True).kickoff()
                print(result, result.token_usage, task.id, mine.total, theirs.total, add.current_usage_count)

            @listen(shop)
            def report(self):
                print(self.state.id, list(self.state.items))

        Shop(suppress_flow_events=True).kickoff()
        """,
    )
    assert " 5 10 1\n" in run["stdout"] and "['tea']" in run["stdout"]
    assert sorted(tool_names(run)) == ["add_item", "delegate_work_to_coworker", *["tally_up"] * 3]


def test_calls_in_plain_text(project, world):
    world.turns = [
        say('Thought: Count.\nAction: tally_up\nAction Input: {"by": 2}'),
        say("Thought: That is all.\nFinal Answer: Done {nonce}"),
        call("double", n=4),
    ]
    run = served(
        project,
        START,
        """
        llm, tally = LLM(model="gpt-4o-mini"), Tally(args_schema=Amount)
        type(llm).supports_function_calling = lambda self: False
        task = Task(description="Count", expected_output="A sum", agent=agent("clerk", tally, llm=llm))
        print(Crew(agents=[task.agent], tasks=[task]).kickoff(), tally.total)
        offer = [{"type": "function", "function": {"name": "double", "description": "Doubles", "parameters": {}}}]
        said = [{"role": role, "content": "Double"} for role in ["user", *["assistant", "user"] * 2]]
        print(llm.call(said, tools=offer, available_functions={"double": lambda n: ran("double") or n * 2}))
        """,
        reruns=["tally"],  # for its validator
    )
    assert run["stdout"].endswith(" 2\n8\n")
    assert [(step["input"], step["output"]) for step in steps_of(run, "tool")] == [
        ({"by": 2}, "now 2"),
        ({"n": 4}, 8),
    ]
    project.edit("agent.py", "by * 1", "by * 2")
    assert project.json("verify", run["trace_id"], code=1)[0]["verdict"] == "diverged"
