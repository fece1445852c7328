"""AutoGen: tools, workbenches, hand-offs, agents and teams as tools, and code executors."""

import pytest
from support.tooling import obey, served, tool_names

pytestmark = pytest.mark.thorough

PRELUDE = """
    import asyncio, json, random
    from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
    from autogen_agentchat.conditions import MaxMessageTermination
    from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
    from autogen_agentchat.tools import AgentTool, TeamTool
    from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, ToolOverride
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model="gpt-4o")

    def agent(name, **options):
        return AssistantAgent(name, client, **options)

    async def ask(runner, *calls):
        async for event in runner.run_stream(task=json.dumps(calls)):
            print(repr(event))

    CART = []
    def add(item: str) -> float:
        ran("add"); CART.append(item)
        return random.random()
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    pytest.importorskip("autogen_agentchat")
    obey(world)


def test_tools_and_code_are_answered_and_their_changes_come_back(project):
    run = served(
        project,
        PRELUDE,
        """
        from autogen_core.memory import ListMemory, MemoryContent
        from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
        from autogen_ext.tools.code_execution import PythonCodeExecutionTool
        from pydantic import BaseModel

        memory = ListMemory()
        async def remember(text: str) -> None:
            ran("remember"); await memory.add(MemoryContent(content=text, mime_type="text/plain"))
        def broken() -> str: ran("broken"); raise KeyError("no")
        class Step(BaseModel):
            by: int
        class Counter(BaseTool):
            count = 0
            async def run(self, args, cancellation_token):
                ran("count"); self.count += args.by
                return Step(by=self.count)

        async def main():
            counter, executor = Counter(Step, Step, "count", "Counts."), LocalCommandLineCodeExecutor()
            code = "import random; print(random.random())"
            tools = [add, remember, broken, counter, PythonCodeExecutionTool(executor)]
            await ask(
                agent("a", tools=tools),
                *(["add", {"item": "tea"}], ["remember", {"text": "x"}], ["broken", {}]),
                *(["count", {"by": 2}], ["CodeExecutor", {"code": code}]),
            )
            bench = StaticWorkbench([FunctionTool(add, "Adds.")], {"add": ToolOverride(name="put")})
            await ask(agent("b", workbench=bench), ["put", {"item": "jam"}])
            print(await CodeExecutorAgent("c", executor).run(task=f"```python\\n{code}\\n```"))
            print(CART, memory.content, counter.count)
        asyncio.run(main())
        """,
    )
    names = ["CodeExecutor", "add", "broken", "count", "execute_code_blocks", "put", "remember"]
    assert sorted(tool_names(run)) == names


def test_agents_that_tools_run_remember_it(project):
    run = served(
        project,
        PRELUDE,
        """
        expert = agent("expert")
        async def consult(question: str) -> str:
            ran("consult")
            return (await expert.run(task=question)).messages[-1].content

        async def main():
            inner = agent("inner", tools=[add])
            team = RoundRobinGroupChat([agent("member", tools=[add])], max_turns=1)
            outer = agent("outer", tools=[AgentTool(inner), TeamTool(team, "team", "A team."), consult])
            for name in "inner", "team":
                await ask(outer, [name, {"task": json.dumps([["add", {"item": name}]])}])
            await ask(outer, ["consult", {"question": "why"}])
            members = [agent("first", handoffs=["second"]), agent("second")]
            await ask(Swarm(members, termination_condition=MaxMessageTermination(3)), ["transfer_to_second", {}])
            print(CART, client.total_usage(), [await each.save_state() for each in (inner, team, expert)])
        asyncio.run(main())
        """,
    )
    assert tool_names(run) == ["inner", "add", "team", "add", "consult", "transfer_to_second"]
