"""Haystack's agents, on the real package."""

import pytest
from support.tooling import obey, served, steps_of

pytestmark = pytest.mark.thorough
pytest.importorskip("haystack")


def test_tools_components_and_state(project, world):
    obey(world)
    project.env["HAYSTACK_TELEMETRY_ENABLED"] = "false"
    run = served(
        project,
        """
        import asyncio, json
        from haystack import Document, Pipeline, component
        from haystack.components.agents import Agent, State
        from haystack.components.generators.chat import OpenAIChatGenerator
        from haystack.components.retrievers import InMemoryBM25Retriever
        from haystack.dataclasses import ChatMessage
        from haystack.document_stores.in_memory import InMemoryDocumentStore
        from haystack.tools import AgentTool, ComponentTool, PipelineTool, SearchableToolset, tool

        store = InMemoryDocumentStore()

        @component
        class Counter:
            def __init__(self, name): self.name, self.count = name, 0
            @component.output_types(count=int)
            def run(self, by: int):
                ran(self.name); self.count += by
                return {"count": self.count}

        @tool(inputs_from_state={"user": "user"}, outputs_to_state={"greeting": {"source": "text"}})
        def greet(user: str = ""): ran("greet"); return {"text": "Hello " + user}
        @tool
        def note(state: State, text: str): ran("note"); state.set("notes", [text]); return "noted"
        @tool
        def learn(text: str): ran("learn"); return store.write_documents([Document(content=text)])
        @tool
        def broken(): ran("broken"); raise ValueError("no stock")
        @tool
        async def later(): ran("later"); return "soon"

        counter, inner, pipeline = Counter("count"), Counter("piped"), Pipeline()
        pipeline.add_component("inner", inner)
        tools = [
            greet, note, learn, broken, later, ComponentTool(counter, name="count"),
            ComponentTool(InMemoryBM25Retriever(store), name="find", outputs_to_state={"found": {"source": "documents"}}),
            PipelineTool(pipeline, name="piped", description="Counts"),
            AgentTool(Agent(chat_generator=OpenAIChatGenerator(), tools=[broken]), name="helper", description="Helps"),
        ]
        schema = {"user": str, "greeting": str, "notes": list[str], "found": list[Document]}
        schema = {key: {"type": kind} for key, kind in schema.items()}
        agent = Agent(chat_generator=OpenAIChatGenerator(), tools=tools, state_schema=schema)

        def ask(name, /, **arguments):
            return [ChatMessage.from_user(json.dumps([[name, arguments]]))]
        def show(result):
            print(result["messages"][2].tool_call_result.result, [result.get(key) for key in schema])

        for question in (
            ask("greet"), ask("note", text="tea"), ask("learn", text="green tea"), ask("broken"), ask("count", by=2),
            ask("find", query="tea"), ask("piped", by=3), ask("helper", messages=[{"role": "user", "content": [{"text": "Hi"}]}]),
        ):
            show(agent.run(messages=question, user="Ada", streaming_callback=lambda chunk: None))
        async def main():
            for question in ask("later"), ask("note", text="milk"):
                show(await agent.run_async(messages=question))
        asyncio.run(main())
        catalog = SearchableToolset(catalog=[greet, note, learn], search_threshold=1)
        show(Agent(chat_generator=OpenAIChatGenerator(), tools=catalog).run(messages=ask("search_tools", tool_keywords="greet")))
        print(counter.count, inner.count, store.count_documents())
        """,
        reruns=["learn", "piped"],
        bare=True,
    )
    assert (
        "'Hello Ada'" in run["stdout"] and "['milk']" in run["stdout"] and run["stdout"].endswith("2 3 1\n")
    )
    assert [step["name"] for step in steps_of(run, "tool")] == [
        *(
            "greet",
            "note",
            "learn",
            "broken",
            "count",
            "find",
            "piped",
            "helper",
            "later",
            "note",
            "search_tools",
        )
    ]
