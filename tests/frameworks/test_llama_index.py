"""LlamaIndex's agents, on the real package."""

import pytest
from support.tooling import obey, served, steps_of, tool_names
from support.world import say

pytestmark = pytest.mark.thorough
pytest.importorskip("workflows")
pytest.importorskip("llama_index.llms.openai")

START = """
    import asyncio, json
    from llama_index.core import Document, MockEmbedding, PromptTemplate, Settings
    from llama_index.core import SummaryIndex, VectorStoreIndex
    from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool
    from llama_index.core.workflow import Context, Event, HumanResponseEvent, InputRequiredEvent
    from llama_index.llms.openai import OpenAI

    Settings.llm = llm = OpenAI(model="gpt-4o-mini", api_base=os.environ["OPENAI_BASE_URL"])
    Settings.embed_model = MockEmbedding(embed_dim=4)

    def ask(name, /, **arguments):
        return json.dumps([[name, arguments]])
"""


def test_state_events_and_hand_offs(project, world):
    obey(world)
    run = served(
        project,
        START,
        """
        class Bare(PromptTemplate):  # the model reads its orders from the start of the message
            def __init__(self): super().__init__("{state}{msg}")
            def format(self, msg, **_): return msg
        class Progress(Event):
            text: str

        async def put(ctx: Context, key: str):
            ran("put"); await ctx.store.set(key, [key]); return "put"
        async def edit(ctx: Context):
            ran("edit")
            async with ctx.store.edit_state() as state:
                state["state"]["count"] += 1
        async def append(ctx: Context):
            ran("append"); (await ctx.store.get("cart")).append("tea")
        async def report(ctx: Context):
            ran("report"); ctx.write_event_to_stream(Progress(text="half way"))
        async def confirm(ctx: Context):
            ran("confirm")
            return (await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent())).response
        async def unannounced():
            ran("unannounced"); await Context.get_step_context().store.set("late", True)
        def broken():
            ran("broken"); raise ValueError("no stock")

        tools = [put, edit, append, report, confirm, unannounced, broken]
        desk = FunctionAgent(name="desk", description="Desk", tools=tools)
        billing = FunctionAgent(name="billing", description="Bills")
        flow = AgentWorkflow([desk, billing], root_agent="desk", initial_state={"count": 0}, state_prompt=Bare())

        async def main():
            ctx, cart, memory = Context(flow), [], ChatMemoryBuffer.from_defaults()
            await ctx.store.set("cart", cart)
            both = json.dumps([["put", {"key": "a"}], ["put", {"key": "b"}]])
            questions = [both, *map(ask, ["append", "edit", "edit", "report", "confirm", "unannounced", "broken"])]
            for question in [*questions, ask("handoff", to_agent="billing", reason="money")]:
                handler = flow.run(question, ctx=ctx, memory=memory)
                async for event in handler.stream_events():
                    if isinstance(event, Progress):
                        print(event.text)
                    elif isinstance(event, InputRequiredEvent):
                        handler.ctx.send_event(HumanResponseEvent(response="yes"))
                answer = await handler
                print(answer.current_agent_name, sorted(repr(call.tool_output) for call in answer.tool_calls))
            print(cart, len(memory.get_all()), [await ctx.store.get(key) for key in ("a", "b", "state", "late")])
        asyncio.run(main())
        """,
        reruns=["report", "confirm", "confirm", "unannounced"],
        bare=True,
    )
    assert "[['a'], ['b'], {'count': 2}, True]" in run["stdout"] and "\nbilling " in run["stdout"]
    assert tool_names(run)[:5] == ["put", "put", "append", "edit", "edit"]
    assert tool_names(run)[-1] == "handoff"
    assert (run["steps"][1]["output"], list(run["steps"][1]["input"])) == ("put", ["key"])


def test_tools_that_ship_with_it_and_indexes(project, world):
    obey(world)
    run = served(
        project,
        START,
        """
        index = VectorStoreIndex.from_documents([Document(text="Tea is green.")])

        def learn(text: str):
            ran("learn"); index.insert(Document(text=text))
        def skim(text: str):
            ran("skim"); return len(SummaryIndex.from_documents([Document(text=text)]).docstore.docs)
        async def delegate():
            ran("delegate"); return str(await FunctionAgent(tools=[skim]).run(ask("skim", text="x")))
        def shout(text: str):
            ran("shout"); return text

        loud = FunctionTool.from_defaults(shout, callback=str.upper)
        engine = QueryEngineTool.from_defaults(index.as_query_engine(), name="engine")
        agent = FunctionAgent(
            tools=[learn, skim, delegate, loud, engine, RetrieverTool.from_defaults(index.as_retriever(), name="find")]
        )

        async def main():
            for name in "learn", "skim", "shout":
                print((await agent.run(ask(name, text="Milk is white."))).tool_calls[0].tool_output)
            for question in ask("engine", input="Tea?"), ask("find", input="Tea?"), ask("delegate"):
                print(repr((await agent.run(question)).tool_calls[0].tool_output))
        asyncio.run(main())
        print(llm.predict_and_call([loud], ask("shout", text="hi")), sorted(index.docstore.docs))
        """,
        reruns=["learn"],
    )
    names = [step["name"] for step in steps_of(run, "tool") if not step["parent"]]
    assert names == ["learn", "skim", "shout", "engine", "find", "delegate", "shout"]


def test_a_call_in_plain_text_and_an_edit_of_its_tool(project, world):
    world.turns = [
        say('Thought: I must write.\nAction: send\nAction Input: {"body": "hello"}'),
        say("Thought: That is all.\nAnswer: Sent {nonce}"),
    ]
    run = served(
        project,
        START,
        """
        def send(body: str):
            ran("send"); return "sent"
        async def main():
            print(await ReActAgent(tools=[send]).run("Say hello"))
        asyncio.run(main())
        """,
    )
    assert [(step["input"], step["output"]) for step in steps_of(run, "tool")] == [
        ({"body": "hello"}, "sent")
    ]
    project.edit("agent.py", '"sent"', '"lost"')
    assert project.json("verify", run["trace_id"], code=1)[0]["verdict"] == "diverged"
