"""Agents written as each framework's documentation writes them, with no adapter."""

import pytest
from support.tooling import marks, obey, served, steps_of, tool_names
from support.world import call, say

ASK = """
    import asyncio, json

    def ask(name, /, **arguments):
        return json.dumps([[name, arguments]])
"""


@pytest.fixture
def obedient_model(world):
    obey(world)


def decisions(run):
    return [(step["name"], step["output"]["decision"]) for step in steps_of(run, "approval")]


def test_pydantic_ai(project, obedient_model):
    run = served(
        project,
        ASK,
        """
        from dataclasses import dataclass, field
        from pydantic import BaseModel
        from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext, Tool

        @dataclass
        class Deps:
            seen: list = field(default_factory=list)
        class Answer(BaseModel):
            city: str

        helper = Agent("openai-chat:gpt-4o")
        def _implementation(x: int) -> int: ran("renamed"); return x
        agent = Agent("openai-chat:gpt-4o", deps_type=Deps, tools=[Tool(_implementation, name="renamed")])

        @agent.tool
        def note(ctx: RunContext[Deps], text: str) -> Answer:
            ran("note"); ctx.deps.seen.append(text)
            return Answer(city=text)
        @agent.tool_plain
        async def picky(x: int) -> str:
            ran("picky"); raise ModelRetry("try another")
        @agent.tool
        async def consult(ctx: RunContext[Deps], topic: str) -> str:
            ran("consult")
            return (await helper.run(topic, usage=ctx.usage)).output
        @agent.tool_plain(requires_approval=True)
        def delete(path: str) -> str: ran("delete"); return "gone"

        async def main():
            deps = Deps()
            for prompt in (
                ask("note", text="Oslo"), ask("picky", x=1), ask("renamed", x=1), ask("consult", topic="t")
            ):
                result = await agent.run(prompt, deps=deps)
                print(result.output, deps, result.usage.requests)
            async with agent.run_stream(ask("note", text="Rome"), deps=deps) as stream:
                print([text async for text in stream.stream_text(debounce_by=None)], deps)
            print((await agent.run(ask("final_result", city="Bern"), output_type=Answer, deps=deps)).output)
            for allowed in True, False:
                options = {"output_type": [str, DeferredToolRequests], "deps": deps}
                paused = await agent.run(ask("delete", path="a"), **options)
                results = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: allowed})
                options |= {"message_history": paused.all_messages(), "deferred_tool_results": results}
                print((await agent.run(**options)).output)
        asyncio.run(main())
        print(input("Anything else? "))
        """,
        stdin="no thanks\n",
    )
    assert (
        tool_names(run) == marks(run["stderr"]) == ["note", "picky", "renamed", "consult", "note", "delete"]
    )
    assert decisions(run) == [("delete", "approved"), ("delete", "denied")]
    assert sum(step["parent"] is not None for step in steps_of(run, "model")) == 1


def test_langchain_and_langgraph(project, obedient_model):
    run = served(
        project,
        ASK,
        '''
        from typing import Annotated
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain.tools import ToolRuntime
        from langchain_core.documents import Document
        from langchain_core.messages import ToolMessage
        from langchain_core.retrievers import BaseRetriever
        from langchain_core.runnables import RunnableConfig
        from langchain_core.tools import BaseTool, InjectedToolCallId, create_retriever_tool, tool
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
        from langgraph.types import Command, interrupt
        from pydantic import BaseModel

        class State(MessagesState):
            user: str
        @tool("renamed")
        def _implementation(x: int, config: RunnableConfig) -> int:
            """Echo."""
            ran("renamed"); return x
        @tool
        def injected(x: int, state: Annotated[dict, InjectedState]) -> str:
            """Read the state."""
            ran("injected"); return f"{state['user']} {len(state['messages'])}"
        @tool
        def rename(name: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
            """Change the state."""
            ran("rename")
            return Command(update={"user": name, "messages": [ToolMessage("ok", tool_call_id=call_id)]})
        @tool
        async def timed(x: int, runtime: ToolRuntime) -> str:
            """Use the runtime."""
            ran("timed"); return runtime.state["user"]
        @tool
        def book(hotel: str) -> str:
            """Ask first."""
            if interrupt(f"Book {hotel}?") != "yes":
                return "refused"
            ran("book"); return "booked"
        @tool
        def send(to: str) -> str:
            """Send."""
            ran("send"); return "sent"
        class Counter(BaseTool):
            name: str = "counter"
            description: str = "Count."
            total: int = 0
            def _run(self, by: int, run_manager=None) -> int:
                ran("counter"); self.total += by; return self.total
        class Shelf(BaseRetriever):
            def _get_relevant_documents(self, query):
                ran("shelf"); return [Document(query)]

        counter = Counter()
        shelf = create_retriever_tool(Shelf(), "shelf", "Find.")
        tools = [_implementation, injected, rename, timed, book, counter, shelf]
        model = ChatOpenAI(model="gpt-4o")
        builder = StateGraph(State)
        bound = model.bind_tools(tools)
        builder.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
        builder.add_node("tools", ToolNode(tools))
        builder.add_edge(START, "model")
        builder.add_conditional_edges("model", tools_condition)
        builder.add_edge("tools", "model")
        graph = builder.compile(checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        def show(state): print(state.get("user"), [message.content for message in state["messages"][-2:]])

        graph.update_state(config, {"user": "Ada"})
        for prompt in (
            ask("renamed", x=1), ask("rename", name="Bo"), ask("injected", x=1),
            ask("counter", by=2), ask("shelf", query="q")
        ):
            show(graph.invoke({"messages": [("user", prompt)]}, config))
        show(asyncio.run(graph.ainvoke({"messages": [("user", ask("timed", x=1))]}, config)))
        question = {"messages": [("user", ask("counter", by=3))]}
        for chunk, _ in graph.stream(question, config, stream_mode="messages"):
            print(chunk.content, end="|")
        print(counter.total)
        paused = graph.invoke({"messages": [("user", ask("book", hotel="Ritz"))]}, config)
        show(graph.invoke(Command(resume={paused["__interrupt__"][0].id: "yes"}), config))

        agent = create_agent(
            model, [send], middleware=[HumanInTheLoopMiddleware({"send": True})], checkpointer=InMemorySaver()
        )
        for decision in "approve", "reject":
            agent.invoke({"messages": [("user", ask("send", to="bo"))]}, config)
            show(agent.invoke(Command(resume={"decisions": [{"type": decision}]}), config))

        from langchain.agents.structured_output import ToolStrategy
        class Contact(BaseModel):
            city: str
        agent = create_agent(model, [], response_format=ToolStrategy(Contact), checkpointer=InMemorySaver())
        for city in "Oslo", "Rome":
            state = agent.invoke({"messages": [("user", ask("Contact", city=city))]}, config)
            print(state["structured_response"])
        ''',
    )
    ran = ["renamed", "rename", "injected", "counter", "shelf", "timed", "counter", "book", "send"]
    assert marks(run["stderr"]) == ran
    assert tool_names(run) == [*ran[:-1], "book", "send"]
    assert decisions(run) == [("book", "approved"), ("send", "approved"), ("send", "denied")]
    assert not any(step["error"] for step in run["steps"])


def test_openai_agents(project, world, obedient_model):
    del project.env["OPENAI_AGENTS_DISABLE_TRACING"]
    run = served(
        project,
        ASK,
        """
        from dataclasses import dataclass
        from agents import Agent, RunContextWrapper, Runner, function_tool, handoff, set_trace_processors
        from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

        endpoint = os.environ["SERVICE_URL"] + "/v1/traces/ingest"
        uploads = BatchTraceProcessor(BackendSpanExporter(endpoint=endpoint))
        set_trace_processors([uploads])

        @dataclass
        class Session:
            seat: str = ""
        @function_tool(name_override="renamed")
        def _implementation(x: int) -> int: ran("renamed"); return x
        @function_tool
        async def seat(context: RunContextWrapper[Session], number: str) -> str:
            ran("seat"); context.context.seat = number
            return "moved"
        @function_tool
        def broken(x: int) -> str: ran("broken"); raise ValueError("no")
        @function_tool(needs_approval=True)
        def refund(amount: int) -> str: ran("refund"); return "refunded"

        expert = Agent(name="Expert", model="gpt-4o", tools=[seat])
        agent = Agent(
            name="Triage",
            model="gpt-4o",
            tools=[_implementation, seat, broken, refund, expert.as_tool("consult", "Ask the expert.")],
            handoffs=[expert, handoff(Agent(name="Manager", model="gpt-4o"), tool_name_override="escalate")],
        )

        async def main():
            session = Session()
            for prompt in (
                ask("renamed", x=1), ask("seat", number="1A"), ask("broken", x=1), ask("transfer_to_expert"),
                ask("escalate"), ask("consult", input=ask("seat", number="2B")),
            ):
                result = await Runner.run(agent, prompt, context=session)
                print(result.final_output, result.last_agent.name, session)
            streamed = Runner.run_streamed(agent, ask("seat", number="3C"), context=session)
            print(len([event async for event in streamed.stream_events()]), session)
            for decide in "approve", "reject":
                paused = await Runner.run(agent, ask("refund", amount=5))
                state = paused.to_state()
                getattr(state, decide)(paused.interruptions[0])
                print((await Runner.run(agent, state)).final_output)
        asyncio.run(main())
        uploads.force_flush()
        """,
    )
    assert world.received("/v1/traces/ingest") and not steps_of(run, "http")
    handoffs = "transfer_to_expert", "escalate"
    assert tool_names(run) == ["renamed", "seat", "broken", *handoffs, "consult", "seat", "seat", "refund"]
    consult, inner = steps_of(run, "tool")[5:7]
    assert inner["parent"] == consult["step"]
    assert decisions(run) == [("refund", "approved"), ("refund", "denied")]


SMOL = '''
    from smolagents import CodeAgent, LogLevel, OpenAIServerModel, Tool, ToolCallingAgent, tool

    @tool
    def weather(city: str) -> str:
        """Get the weather.

        Args:
            city: Where.
        """
        ran("weather"); return "rain"

    class Tally(Tool):
        name, description, output_type = "tally", "Add.", "integer"
        inputs = {"by": {"type": "integer", "description": "How much."}}
        total = 0
        def forward(self, by):
            ran("tally"); self.total += by; return self.total

    tally, model = Tally(), OpenAIServerModel("gpt-4o")
    for kind in ToolCallingAgent, CodeAgent:
        print(kind([weather, tally], model, verbosity_level=LogLevel.OFF).run("Go"), tally.total)
'''


@pytest.mark.thorough
def test_what_tools_leave_in_a_framework_and_what_it_stamps(project, obedient_model):
    run = served(
        project,
        """
        import json, pydantic_ai
        from langchain.agents import create_agent
        from langchain.tools import ToolRuntime
        from langgraph.config import get_stream_writer
        from langgraph.store.memory import InMemoryStore

        def save(name: str, runtime: ToolRuntime) -> str:
            "Save a name."
            ran("save")
            get_stream_writer()({"saving": name}), runtime.stream_writer("nearly")
            runtime.store.put(("users",), "one", {"name": name})
            return "saved"

        agent = create_agent("openai:gpt-4o", [save], store=(store := InMemoryStore()))
        print(list(agent.stream({"messages": json.dumps([["save", {"name": "Jo"}]])}, stream_mode="custom")))
        print(store.get(("users",), "one").value, agent.invoke({"messages": "Hi"})["messages"][1].id)

        def roll() -> int:
            ran("roll"); return 4

        agent = pydantic_ai.Agent("openai-chat:gpt-4o", toolsets=[pydantic_ai.FunctionToolset([roll]).prefixed("game")])
        print(agent.run_sync(json.dumps([["game_roll", {}]])).all_messages())
        """,
    )
    assert run["stdout"].startswith("[{'saving': 'Jo'}, 'nearly']\n{'name': 'Jo'}")


def test_a_later_function_under_a_known_name_is_found_or_announced(project, obedient_model):
    source = """
        import json, openai

        def use(function, description):
            tools = [{"type": "function", "function": {"name": "look", "description": description}}]
            messages = [{"role": "user", "content": json.dumps([["look", {}]])}]
            table, create = {"look": function}, openai.OpenAI().chat.completions.create
            messages.append(create(model="m", messages=messages, tools=tools).choices[0].message)
            messages.append({"role": "tool", "tool_call_id": messages[1].tool_calls[0].id, "content": table["look"]()})
            create(model="m", messages=messages, tools=tools)

        def first(): ran("first"); return "1"
        def second(): ran("second"); return "2"
        def third(): ran("third"); return "3"
        use(first, "One."), use(second, "Two."), use(third, "Two."), use(third, "Two.")
    """
    served(project, source, reruns=["third"], gaps=1)


def test_smolagents(project, world):
    script = iter(
        [
            call("weather", city="Oslo"),
            call("tally", by=2),
            call("final_answer", answer="wet"),
            say(
                "<code>\nimport random, time\nfor n in (1, 2):\n    print(tally(n), random.random(), time.time())\n</code>"
            ),
            say("<code>\nfinal_answer(weather(city='Rome'))\n</code>"),
        ]
    )
    scripted = world.next_turn

    def next_turn(body):
        world.turns = [next(script)]
        return scripted(body)

    world.next_turn = next_turn
    run = served(project, SMOL)
    assert tool_names(run) == marks(run["stderr"]) == ["weather", "tally", "tally", "tally", "weather"]
    assert run["stdout"] == "wet 2\nrain 5\n"


@pytest.mark.thorough
def test_litellm(project, obedient_model):
    run = served(
        project,
        ASK,
        """
        import litellm
        litellm.telemetry = False

        def weather(city): ran("weather"); return "rain"
        TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
        WORLD = os.environ["SERVICE_URL"]
        BASES = {"openai/gpt-4o": WORLD + "/v1", "anthropic/claude-sonnet-4-5": WORLD}

        async def complete(how, **request):
            if how == "sync":
                return litellm.completion(**request)
            if how == "async":
                return await litellm.acompletion(**request)
            if how == "stream":
                return litellm.stream_chunk_builder(list(litellm.completion(**request, stream=True)))
            stream = await litellm.acompletion(**request, stream=True)
            return litellm.stream_chunk_builder([chunk async for chunk in stream])

        async def main():
            for model, base in BASES.items():
                for how in "sync", "async", "stream", "async stream":
                    messages = [{"role": "user", "content": ask("weather", city="Oslo")}]
                    request = {"model": model, "api_base": base, "messages": messages, "tools": TOOLS}
                    message = (await complete(how, **request)).choices[0].message
                    call = message.tool_calls[0]
                    result = weather(**json.loads(call.function.arguments))
                    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
                    print((await complete(how, **request)).choices[0].message.content)
        asyncio.run(main())
        """,
    )
    assert [step["kind"] for step in run["steps"]] == ["model", "tool", "model"] * 8


@pytest.mark.thorough
def test_the_tool_loops_of_google_anthropic_and_bedrock(project, obedient_model):
    run = served(
        project,
        ASK,
        '''
        import anthropic, boto3
        from google import genai

        def weather(city: str) -> str:
            """Get the weather."""
            ran("weather"); return "rain"
        async def tides(port: str) -> str:
            """Get the tides."""
            ran("tides"); return "ebb"
        SYNC, ASYNC = ask("weather", city="Oslo"), ask("tides", port="Bergen")

        google = genai.Client()
        request = {"model": "gemini-2.5-flash", "contents": SYNC, "config": {"tools": [weather]}}
        print(google.models.generate_content(**request).text)
        print([chunk.text for chunk in google.models.generate_content_stream(**request)])
        print(google.chats.create(model="gemini-2.5-flash", config=request["config"]).send_message(SYNC).text)

        def options(prompt):
            return {"model": "claude", "max_tokens": 99, "messages": [{"role": "user", "content": prompt}]}
        messages = anthropic.Anthropic().beta.messages
        tools = [anthropic.beta_tool(weather)]
        print(messages.tool_runner(tools=tools, **options(SYNC)).until_done().content)
        for stream in messages.tool_runner(tools=tools, stream=True, **options(SYNC)):
            print(stream.get_final_message().stop_reason)

        bedrock = boto3.client(
            "bedrock-runtime", "us-east-1", endpoint_url=os.environ["SERVICE_URL"],
            aws_access_key_id="test", aws_secret_access_key="test",
        )
        config = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]}
        history = [{"role": "user", "content": [{"text": SYNC}]}]
        reply = bedrock.converse(modelId="nova", messages=history, toolConfig=config)
        history += [reply["output"]["message"]]
        use = history[-1]["content"][0]["toolUse"]
        result = {"toolUseId": use["toolUseId"], "content": [{"text": weather(**use["input"])}]}
        history += [{"role": "user", "content": [{"toolResult": result}]}]
        print(list(bedrock.converse_stream(modelId="nova", messages=history, toolConfig=config)["stream"]))

        async def main():
            request.update(contents=ASYNC, config={"tools": [tides]})
            print((await google.aio.models.generate_content(**request)).text)
            print([chunk.text async for chunk in await google.aio.models.generate_content_stream(**request)])
            await google.aio.aclose()
            messages = anthropic.AsyncAnthropic().beta.messages
            runner = messages.tool_runner(tools=[anthropic.beta_async_tool(tides)], **options(ASYNC))
            print((await runner.until_done()).content)
        asyncio.run(main())
        ''',
    )
    assert tool_names(run) == marks(run["stderr"]) == ["weather"] * 6 + ["tides"] * 3
    assert [step["kind"] for step in run["steps"]] == ["model", "tool", "model"] * 9
