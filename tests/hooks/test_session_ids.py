"""A framework's own conversation id is the run's session id, unless the app names one."""

import pytest

GRAPH = """
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    graph = StateGraph(MessagesState).add_node("echo", lambda state: state).add_edge(START, "echo")
    graph.compile(InMemorySaver()).invoke({"messages": []}, {"configurable": {"thread_id": "c-41"}})
    """
AGENTS = {
    "langgraph": GRAPH,
    "openai agents": """
        import agents
        agents.set_tracing_disabled(True)
        agents.Runner.run_sync(agents.Agent(name="a"), "Hi", run_config=agents.RunConfig(group_id="c-41"))
        """,
    "pydantic ai": """
        from pydantic_ai import Agent
        Agent("test").run_sync("Hi", conversation_id="c-41")
        """,
}


@pytest.mark.parametrize("source", AGENTS.values(), ids=AGENTS)
def test_ls_lists_a_conversation_by_the_frameworks_id(project, source):
    project.write("agent.py", source)
    run = project.record("agent.py")
    assert [each["id"] for each in project.json("ls", "--session", "c-41")] == [run["id"]]


def test_the_apps_own_session_id_wins(project):
    project.write(
        "agent.py", "import otel_agent_replay\notel_agent_replay.annotate(session_id='mine')\n", GRAPH
    )
    assert project.record("agent.py")["session_id"] == "mine"
