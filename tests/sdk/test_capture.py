"""Recording from code, with no launcher."""

import pytest
from support.agents import ASK

CAPTURE = "from otel_agent_replay import capture\n"
WORKER = """
    import socket, time
    from dataclasses import dataclass

    MODE = os.environ["MODE"]

    @dataclass
    class Job:
        text: str

    @capture(failures_only=True)
    def handle(job, *, attempt):
        tell(MODE, job, attempt, time.time())
        assert job.text != "bad", "a bad job"

    if __name__ == "__main__":
        # the queue
        for text in "a private job", "bad", "another private job":
            try:
                handle(Job(text.replace("private", "pri" + "vy")), attempt=len(text))
            except AssertionError:
                pass
    """


def test_a_block_is_recorded_with_its_labels_and_replayed(project):
    project.write(
        "agent.py",
        ASK,
        CAPTURE,
        """
        from time import time
        with capture("support", user_id=42, session_id="s-1", release="1.2") as run:
            tell(time(), os.environ["FLAG"])
        print(run.id, file=sys.stderr)
        print("after")
        """,
    )
    bare = project.shell("python", "agent.py", env={"FLAG": "on"})
    [run] = project.json("ls", "--user", "42", "--session", "s-1", "--release", "1.2")
    assert (run["id"], run["agent"], run["status"], run["model_calls"]) == (
        bare.stderr.strip(),
        "support",
        "ok",
        1,
    )
    project.reproduces(run | {"stdout": bare.stdout})
    assert [(replay["origin"], replay["status"]) for replay in project.json("ls", "--all")[:1]] == [
        (run["trace_id"], "ok")
    ]
    assert len(project.json("ls", "--all")) == 2


def test_the_scripts_variables_are_finalized_as_without_a_recording(project):
    project.write(
        "agent.py",
        """
        from otel_agent_replay import capture, tool
        class Farewell:
            def __del__(self): print("bye")
        farewell, unclosed = Farewell(), open(__file__)
        @tool
        def look(): pass
        @capture
        def job(): look()
        job()
        """,
    )
    assert project.shell("python", "agent.py").stdout == "bye\n"


def test_concurrent_async_captures_are_isolated(project, world):
    world.jitter = 0.1
    project.write(
        "agent.py",
        CAPTURE,
        """
        import asyncio
        from openai import AsyncOpenAI
        client = AsyncOpenAI()

        async def ask(text):
            await client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": text}])

        @capture
        async def decorated(times):
            await asyncio.gather(*(ask(f"{times}") for _ in range(times)))

        async def block(times):
            async with capture("block"):
                for _ in range(times):
                    await ask(f"{times}")

        async def main():
            await asyncio.gather(decorated(1), decorated(2), block(3), ask("not recorded"))
        asyncio.run(main())
        """,
    )
    project.shell("python", "agent.py")
    runs = sorted(project.json("ls"), key=lambda run: run["model_calls"])
    assert [(run["agent"], run["model_calls"]) for run in runs] == [
        ("decorated", 1),
        ("decorated", 2),
        ("block", 3),
    ]
    assert project.json("replay", runs[1]["id"])["verdict"] == "reproduced"


@pytest.mark.parametrize(
    "queue",
    [
        "# as it was",
        "socket.create_connection(('127.0.0.1', int(os.environ['PORT'])))",
        "while True: time.sleep(5)",
        "sys.exit()",
    ],
)
def test_a_workers_failed_job_replays_whatever_its_queue_does(project, world, queue):
    project.env["PORT"] = world.url.rpartition(":")[2]
    project.write("worker.py", ASK, CAPTURE, WORKER)
    printed = project.shell("python", "worker.py", env={"MODE": "night"}).stdout.splitlines(keepends=True)
    assert b"privy" not in project.stored_bytes()
    [run] = project.json("ls")
    assert run["error"]["message"] == "a bad job"
    project.edit("worker.py", "# the queue", queue)
    project.reproduces(run | {"stdout": printed[1]})

    project.edit("worker.py", 'job.text != "bad"', "True")
    assert project.diverges(run)["recorded"] == "AssertionError: a bad job"


def test_nothing_but_counts_is_left_when_every_job_ends_well(project):
    project.write("worker.py", ASK, CAPTURE, WORKER.replace('"bad", "another', '"another'))
    project.shell("python", "worker.py", env={"MODE": "night"})
    assert [path.name for path in project.home.rglob("*") if path.is_file()] == ["discarded.jsonl"]
    assert b"worker" not in project.stored_bytes() and project.json("ls") == []


def test_a_later_block_replays_after_the_earlier_ones(project):
    project.write(
        "agent.py", ASK, CAPTURE, "for number in range(3):\n    with capture():\n        tell(number)"
    )
    recorded = project.cli("run", "agent.py").stdout
    third, second, _, process = project.json("ls")
    project.reproduces(second | {"stdout": "".join(recorded.splitlines(keepends=True)[:2])})
    project.reproduces(process | {"stdout": recorded})
    project.edit("agent.py", "range(3)", "range(2)")
    assert "without getting to" in project.diverges(third)["summary"]


def test_the_off_switch_leaves_nothing_behind(project):
    project.write(
        "agent.py", ASK, CAPTURE, "with capture() as run:\n    ask('hi')\nprint(run.id, type(sys.stdin))"
    )
    off = {"AGENT_REPLAY_DISABLED": "1"}
    for result in project.shell("python", "agent.py", env=off), project.cli("run", "agent.py", env=off):
        assert result.stdout == "None <class '_io.TextIOWrapper'>\n"
    assert not project.home.exists()


@pytest.mark.parametrize(
    ("ending", "code", "status", "recorded_code"),
    [
        ("", 0, "ok", 0),
        ("1 / 0", 1, "failed", 1),
        ("sys.exit(3)", 3, "failed", 3),
        ("raise SystemExit(4)", 4, "unknown", None),
    ],
)
def test_opentelemetry_instrument_records_the_process(project, ending, code, status, recorded_code):
    project.write("agent.py", ASK, f"import time\ntell(time.time())\n{ending}")
    quiet = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    recorded = project.shell("opentelemetry-instrument", "python", "agent.py", code=code, env=quiet)
    [run] = project.json("ls")
    assert (run["status"], run["exit_code"], run["model_calls"]) == (status, recorded_code, 1)
    project.reproduces(run | {"stdout": recorded.stdout})
