"""Strands Agents: tools of each kind, an agent's state, session managers, swarms and graphs."""

import pytest
from support.tooling import obey, served, tool_names

pytestmark = pytest.mark.thorough

PRELUDE = """
    import json, random
    from strands import Agent, ToolContext, tool
    from strands.models.openai import OpenAIModel

    def agent(**options):
        return Agent(model=OpenAIModel(model_id="gpt-4o-mini"), **options)
    def ask(name, /, **arguments):
        return json.dumps([[name, arguments]])
    @tool
    def buy(item: str, agent):
        ran("buy"); agent.state.set("cart", [*(agent.state.get("cart") or []), item])
        return random.random()
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    pytest.importorskip("strands_tools")
    obey(world)


def test_tools_of_every_kind_are_answered(project):
    project.write(
        "weather.py",
        """
        import os
        TOOL_SPEC = {"name": "weather", "description": "w", "inputSchema": {"json": {"type": "object"}}}
        def weather(tool, **state):
            os.write(2, b"ran weather\\n")
            return {"toolUseId": tool["toolUseId"], "status": "success", "content": [{"text": "rain"}]}
        """,
    )
    run = served(
        project,
        PRELUDE,
        """
        import weather
        from pydantic import BaseModel
        from strands.session import FileSessionManager
        from strands.types._events import ToolResultEvent
        from strands.types.tools import AgentTool
        from strands_tools import current_time, stop

        @tool
        async def steps(): ran("steps"); yield "half"; yield "whole"
        @tool(context=True)
        def confirm(tool_context: ToolContext):
            ran("confirm"); tool_context.invocation_state["asked"] = True
            return tool_context.interrupt("sure")
        expert = agent()
        @tool
        def consult(question: str): ran("consult"); return str(expert(question))
        class Own(AgentTool):
            tool_name, tool_type, calls = "own", "python", 0
            tool_spec = weather.TOOL_SPEC | {"name": "own"}
            async def stream(self, tool_use, invocation_state, **kwargs):
                ran("own"); self.calls += 1
                yield ToolResultEvent({"toolUseId": tool_use["toolUseId"], "status": "success", "content": []})
        class City(BaseModel):
            name: str

        own = Own()
        helper = agent(name="helper", tools=[buy])
        main = agent(
            tools=[buy, steps, confirm, consult, own, weather, current_time, stop, helper.as_tool()],
            session_manager=FileSessionManager("s", "sessions"),
        )
        for prompt in (
            ask("buy", item="tea"), ask("steps"), ask("consult", question="Why?"), ask("own"), ask("weather"),
            ask("current_time"), ask("helper", input=ask("buy", item="jam")), ask("stop"),
        ):
            print(main(prompt).stop_reason)
        paused = main(ask("confirm"))
        main([{"interruptResponse": {"interruptId": paused.interrupts[0].id, "response": "yes"}}])
        print(main.tool.buy(item="egg")["content"])
        print(agent()(ask("City", name="Oslo"), structured_output_model=City).structured_output)
        again = agent(session_manager=FileSessionManager("s", "sessions"))
        print(again.state.get(), len(again.messages), helper.state.get(), len(expert.messages), own.calls)
        """,
    )
    assert tool_names(run) == [
        *("buy", "steps", "consult", "own", "weather", "current_time", "helper", "buy", "stop"),
        *("confirm", "confirm", "buy", "City"),
    ]


def test_swarms_and_graphs(project, world):
    run = served(
        project,
        PRELUDE,
        """
        from strands.hooks import BeforeInvocationEvent
        from strands.multiagent import GraphBuilder, Swarm

        def told(name, prompt):
            def replace(event): event.messages = [{"role": "user", "content": [{"text": prompt}]}]
            made = agent(name=name, tools=[buy], callback_handler=None)
            made.hooks.add_callback(BeforeInvocationEvent, replace)
            return made

        first = told("first", ask("handoff_to_agent", agent_name="second", message="Yours"))
        result = Swarm([first, told("second", ask("buy", item="tea"))])("Shop")
        print([node.node_id for node in result.node_history])
        graph, nodes = GraphBuilder(), [told(name, ask("buy", item=name)) for name in "abc"]
        for node in nodes:
            graph.add_node(node, node.name)
        graph.add_edge("a", "b"); graph.add_edge("a", "c")
        print(graph.build()("Shop").status, [node.state.get() for node in nodes])
        """,
    )
    assert tool_names(run) == ["handoff_to_agent", *["buy"] * 4]
