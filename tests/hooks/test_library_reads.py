"""The timestamps and random ids that libraries make come back in a replay."""

import json

import pytest

CHECKPOINTS = """
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    graph = StateGraph(MessagesState).add_edge(START, "left").add_edge(START, "right")
    for name in "left", "right":
        graph.add_node(name, lambda state: {"messages": [("ai", "Hello")]})
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "t"}}
    for _ in range(2):
        graph.compile(saver).invoke({"messages": [("user", "Hi")]}, thread)
    for saved in saver.list(thread):
        print(saved.checkpoint, sorted(saved.pending_writes, key=repr))
"""

STAMPS = """
    import datetime, random, secrets, time

    def stamp():
        draws = random.random(), random.Random().random(), secrets.token_hex(4)
        return time.time(), datetime.datetime.now(), time.gmtime(), draws

    def poll():
        for _ in range(12_000):
            time.time(), time.monotonic()
"""


def test_langgraphs_checkpoints_come_back(project):
    project.write("agent.py", CHECKPOINTS)
    recorded = project.cli("run", "agent.py").stdout
    assert recorded.count("channel_versions") == 6
    assert project.cli("replay", "last").stdout == recorded


@pytest.fixture
def installed(project, tmp_path):
    """The variables of two environments that have the same library in different folders."""
    for place in "image", "laptop":
        for module in "stamps", "stamps_pool":
            project.write(tmp_path / place / "site-packages" / f"{module}.py", STAMPS)
    return [{"PYTHONPATH": str(tmp_path / place / "site-packages")} for place in ("image", "laptop")]


def test_a_librarys_reads_come_back_in_another_environment_and_plumbing_is_left_alone(project, installed):
    image, laptop = installed
    project.write(
        "agent.py",
        """
        import email.utils, logging, bson, stamps, stamps_pool
        stamps.poll(), stamps_pool.stamp(), logging.warning("Starting")
        print(stamps.stamp(), bson.ObjectId(), email.utils.formatdate())
        # more
        """,
    )
    recorded = project.cli("run", "agent.py", env=image).stdout
    counts = {}
    for span in project.json("sql", "select attributes from spans where name = 'reads'"):
        attributes = span["attributes"]
        attributes = json.loads(attributes) if isinstance(attributes, str) else attributes
        for _, kind, key, _, values in json.loads(attributes["agent_replay.reads"]):
            counts[kind, key] = len(values)
    assert counts["time", "stamps.poll"] == 10_000
    assert not [
        read for read in counts if read[0] == "monotonic" or "pool" in read[1] or "logging" in read[1]
    ]

    project.edit("agent.py", "# more", "stamps.stamp()")  # the recording lacks these reads
    replay = project.cli("replay", "last", "--", "python", "agent.py", env=laptop)
    assert replay.stdout == recorded
    assert "stamps" not in replay.stderr


def test_a_futures_callback_gets_its_own_draws_whichever_finishes_first(project):
    project.write(
        "agent.py",
        """
        import os, threading, uuid
        from concurrent.futures import ThreadPoolExecutor

        ids, gates, done = {}, [threading.Event(), threading.Event()], threading.Semaphore(0)
        with ThreadPoolExecutor(2) as pool:
            for number, gate in enumerate(gates):
                pool.submit(gate.wait).add_done_callback(lambda _, n=number: (ids.update({n: uuid.uuid4()}), done.release()))
            for gate in gates:  # in this order
                gate.set(), done.acquire()
        print(sorted(ids.items()))
        """,
    )
    run = project.record("agent.py")
    project.edit("agent.py", "gates:  # in this order", "gates[::-1]:")
    project.reproduces(run)
