"""deepagents: its built-in tools on each kind of backend, and its sub-agents."""

import pytest
from support.tooling import obey, served, tool_names

pytestmark = pytest.mark.thorough

PRELUDE = """
    import asyncio, json, random
    from deepagents import create_deep_agent
    from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
    from langchain.agents.middleware import TodoListMiddleware
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.store.memory import InMemoryStore

    def roll():
        "Rolls."
        ran("roll"); return random.random()
    def write(path): return ["write_file", {"file_path": path, "content": "one"}]
    def task(*calls): return ["task", {"description": json.dumps(calls), "subagent_type": "general-purpose"}]
    def asking(*calls): return {"messages": json.dumps(calls)}

    store, thread = InMemoryStore(), {"configurable": {"thread_id": "t"}}
    routes = {
        "/kept/": StoreBackend(namespace=lambda _: ("files",)),
        "/disk/": FilesystemBackend(root_dir=".", virtual_mode=True),
    }
    agent = create_deep_agent(
        ChatOpenAI(model="gpt-4o"),
        [roll],
        backend=CompositeBackend(StateBackend(), routes),
        middleware=[TodoListMiddleware()],
        checkpointer=InMemorySaver(),
        store=store,
    )
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    pytest.importorskip("deepagents")
    obey(world)


def test_files_and_todos_come_back(project):
    run = served(
        project,
        PRELUDE,
        """
        todos = ["write_todos", {"todos": [{"content": "shop", "status": "pending"}]}]
        edit = ["edit_file", {"file_path": "/a", "old_string": "one", "new_string": "two"}]
        agent.invoke(asking(write("/a"), write("/kept/b"), write("/disk/c"), todos, edit), thread)
        asyncio.run(agent.ainvoke(asking(edit, ["ls", {"path": "/"}]), thread))
        print(agent.invoke(asking(task(write("/d"), write("/kept/e"), ["roll", {}])), thread))
        print(store.search(("files",)))
        """,
    )
    # The first edit is refused, since it comes with a write to the same file.
    names = [*["edit_file"] * 2, "ls", "roll", "task", *["write_file"] * 5, "write_todos"]
    assert sorted(tool_names(run)) == names


def test_a_sub_agent_is_streamed_again(project):
    served(
        project,
        PRELUDE,
        """
        request = asking(task(["roll", {}]))
        for mode in "updates", "messages":
            for path, chunk in agent.stream(request, thread, stream_mode=mode, subgraphs=True):
                print(path, chunk if mode == "updates" else chunk[0])
        async def main():
            async for event in agent.astream_events(request, thread):
                print(event["event"], event["name"])
        asyncio.run(main())
        """,
    )


def test_a_memory_file_that_the_agent_edits_is_read_as_it_was(project):
    project.write("AGENTS.md", "Likes tea.")
    served(
        project,
        PRELUDE,
        """
        agent = create_deep_agent(ChatOpenAI(model="gpt-4o"), backend=routes["/disk/"], memory=["/AGENTS.md"])
        for old, new in ("tea", "jam"), ("jam", "gin"):
            edit = ["edit_file", {"file_path": "/AGENTS.md", "old_string": old, "new_string": new}]
            print(agent.invoke(asking(edit))["messages"][-2].content)
        """,
    )
