"""Google's Agent Development Kit: tools, what they change through their context, and agents of agents."""

import pytest
from support.tooling import obey, served, tool_names

pytestmark = pytest.mark.thorough

PRELUDE = """
    import asyncio, json, random
    from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
    from google.adk.models.anthropic_llm import AnthropicLlm
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import BaseTool, FunctionTool, ToolContext, exit_loop
    from google.adk.tools.agent_tool import AgentTool
    from google.genai import types

    def agent(name, **options):
        return LlmAgent(name=name, model=AnthropicLlm(model="claude-sonnet-4-5"), **options)

    async def converse(root, *turns):
        runner = InMemoryRunner(agent=root, app_name="app")
        where = {"user_id": "u", "session_id": "s"}
        await runner.session_service.create_session(app_name="app", state={"cart": []}, **where)
        for calls in turns:
            message = types.Content(role="user", parts=[types.Part(text=json.dumps(calls))])
            async for event in runner.run_async(new_message=message, **where):
                print(event.author, event.actions.model_dump(exclude_defaults=True))
                print([each.response for each in event.get_function_responses()])
        print((await runner.session_service.get_session(app_name="app", **where)).state)
        for name in await runner.artifact_service.list_artifact_keys(app_name="app", **where):
            print(await runner.artifact_service.load_artifact(app_name="app", filename=name, **where))
        found = await runner.memory_service.search_memory(app_name="app", user_id="u", query="remember")
        print(len(found.memories), "memories")

    def add(item: str, tool_context: ToolContext):
        ran("add")
        tool_context.state["cart"].append(item)
        tool_context.state["user:last"] = random.random()
        return {"size": len(tool_context.state["cart"])}
    async def save(text: str, tool_context: ToolContext):
        ran("save")
        return await tool_context.save_artifact(text, types.Part.from_bytes(data=b"\\xff", mime_type="a/b"))
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    pytest.importorskip("google.adk")
    obey(world)


def test_what_tools_change_comes_back(project):
    run = served(
        project,
        PRELUDE,
        """
        async def remember(tool_context: ToolContext):
            ran("remember"); await tool_context.add_session_to_memory()
        def broken(): ran("broken"); raise KeyError("no")
        def delete(): ran("delete")
        class Counter(BaseTool):
            count = 0
            def _get_declaration(self): return types.FunctionDeclaration(name=self.name, description="c")
            async def run_async(self, *, args, tool_context):
                ran("count"); self.count += 1
                return {"count": self.count}

        def before(tool, args, tool_context):
            print("before", tool.name)
            return {"denied": True} if args.get("item") == "gin" else None
        counter = Counter(name="count", description="c")
        root = agent(
            "desk",
            tools=[add, save, remember, broken, counter, FunctionTool(delete, require_confirmation=True),
                   AgentTool(agent("helper", tools=[add, save]))],
            before_tool_callback=before,
            on_tool_error_callback=lambda tool, args, tool_context, error: {"error": repr(error)},
            sub_agents=[agent("billing")],
        )
        asyncio.run(converse(
            root,
            [["add", {"item": "tea"}], ["add", {"item": "jam"}], ["add", {"item": "gin"}], ["count", {}]],
            [["save", {"text": "a"}], ["remember", {}], ["broken", {}]],
            [["helper", {"request": json.dumps([["add", {"item": "egg"}], ["save", {"text": "b"}]])}]],
            [["delete", {}]],
            [["transfer_to_agent", {"agent_name": "billing"}]],
        ))
        print(counter.count)
        """,
        reruns=["remember"],
    )
    assert tool_names(run) == [
        *("add", "add", "count", "save", "remember", "broken", "helper", "add", "save"),
        "transfer_to_agent",
    ]
    assert "'cart': ['tea', 'jam', 'egg']" in run["stdout"]


def test_sequential_parallel_and_loop_agents(project):
    run = served(
        project,
        PRELUDE,
        """
        both = ParallelAgent(name="both", sub_agents=[agent(name, tools=[add]) for name in "ab"])
        asyncio.run(converse(SequentialAgent(name="all", sub_agents=[both]), [["add", {"item": "tea"}]]))
        loop = LoopAgent(name="loop", sub_agents=[agent("c", tools=[exit_loop])], max_iterations=3)
        asyncio.run(converse(loop, [["exit_loop", {}]]))
        """,
    )
    assert tool_names(run) == ["add", "add", "exit_loop"]
