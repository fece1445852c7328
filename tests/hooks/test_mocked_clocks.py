"""Code that patches the clock or random numbers works as it does unrecorded, and its run replays."""

import time
from pathlib import Path

import pytest
from support.agents import ASK

from otel_agent_replay import open_store

READS = """
    import datetime, random, time, uuid
    from datetime import UTC, date
    from time import time as imported_time
    from unittest import mock
    from otel_agent_replay import capture, tool

    @tool
    def echo(value):
        return value

    def wall():
        now = datetime.datetime
        return (time.time(), imported_time(), time.time_ns(), now.now(), now.now(UTC), now.utcnow(), now.today(),
                date.today(), time.gmtime()[:6], time.localtime()[:6], time.strftime("%F %T"), echo(now.now()))

    def draws():
        return random.random(), random.uniform(0, 8), os.urandom(2), uuid.uuid4()
"""
# For each way to patch: what to import, the patches, and the reads that they make constant.
PATCHES = {
    "time-machine": (
        "import time_machine",
        "[time_machine.travel(datetime.datetime(3001, 2, 3, 4, 5, 6, 789012, UTC), tick=False)]",
        "wall(), time.ctime()[-4:]",
    ),
    "freezegun": (
        "import freezegun",
        "[freezegun.freeze_time('2001-02-03 04:05:06.789')]",
        "wall(), time.monotonic(), sys.modules['sched']._time()",
    ),
    "mock": (
        "",
        """[mock.patch("time.time", return_value=86400.5), mock.patch("time.time_ns", return_value=7),
        mock.patch("random.random", return_value=0.25), mock.patch("random.Random.random", return_value=0.5),
        mock.patch("os.urandom", side_effect=bytes), mock.patch("uuid.uuid1", return_value="id")]""",
        "time.time(), time.time_ns(), date.today(), draws(), uuid.uuid1(), os.urandom.call_count, ask_files()",
    ),
}


@pytest.mark.parametrize("order", ["hooks, import, patch", "import, hooks, patch", "import, patch, hooks"])
@pytest.mark.parametrize("way", PATCHES)
def test_a_patched_clock_works_as_unrecorded_and_replays(project, way, order):
    imports, patches, constant = PATCHES[way]
    steps = {
        "hooks": "stack.enter_context(capture())",
        "import": imports,
        "patch": f"for each in {patches}: patched.enter_context(each)",
    }
    project.write("a.txt", "first")
    project.write("b.txt", "second")
    project.write(
        "agent.py",
        ASK,
        READS,
        "import contextlib, pathlib, sched\nstack, patched = contextlib.ExitStack(), contextlib.ExitStack()\n",
        "ask_files = lambda: [pathlib.Path(name).read_text() for name in ('a.txt', 'b.txt')]\n",
        *(steps[step] + "\n" for step in order.split(", ")),
        f"print({constant})\npatched.close()\ntell(wall(), draws())\n",
        f"{steps['patch']}\nprint({constant})\npatched.close()\ntell(wall(), draws())\nstack.close()\n",
    )
    bare = project.shell("python", "agent.py", env={"AGENT_REPLAY_DISABLED": "1"}).stdout
    recorded = project.shell("python", "agent.py").stdout
    assert recorded.splitlines()[::2] == bare.splitlines()[::2]
    run = open_store(project.home).run("last")
    assert run["started_at"][:3] == time.strftime("%Y")[:3] and run["model_calls"] == 2
    project.reproduces(run | {"stdout": recorded})


def test_a_patched_clock_that_runs_on_replays(project):
    run = project.round_trip(
        ASK,
        READS,
        """
        import freezegun, time_machine
        with time_machine.travel(1e9):
            tell(time.time(), wall())
        with time_machine.travel(datetime.timedelta(days=1)):
            tell(wall())
        with mock.patch("time.time", wraps=time.time):
            tell(wall())
        with freezegun.freeze_time("2001-02-03", tick=True):
            tell(wall())
        """,
    )
    assert run["stdout"].startswith("(1000000000.0, ")


NODE_AGENT = """
    const { mock } = require("node:test");
    const crypto = require("node:crypto");
    const fake = () => {
      mock.timers.enable({ now: 1e12 });
      mock.method(Math, "random", () => 0.25);
      mock.method(crypto, "randomUUID", () => "the-id");
    };
    const early = process.argv[2] === "before";
    if (early) fake();
    const { capture } = require(process.env.PACKAGE);
    const reads = () => [Date.now(), new Date(), Math.random(), crypto.randomUUID()];
    const post = async (content) => {
      const body = JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }] });
      // With mock timers, fetch itself never reuses a connection, and waits for it forever.
      const options = { method: "POST", body, headers: { connection: "close" } };
      await (await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, options)).json();
    };
    (async () => {
      await capture("mocked", async () => {
        if (!early) fake();
        mock.timers.tick(5);
        await post(JSON.stringify(reads()));
        console.log(JSON.stringify(reads()), Math.random.mock.callCount());
      })();
      mock.reset();
      await capture("real", () => post(JSON.stringify(reads())))();
    })();
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_nodes_mock_timers_work_as_unrecorded_and_replay(project, when):
    project.env["PACKAGE"] = str(Path(__file__).parents[2] / "js")
    project.write("agent.cjs", NODE_AGENT)
    printed = project.shell("node", "agent.cjs", when).stdout
    assert printed == '[1000000000005,"2001-09-09T01:46:40.005Z",0.25,"the-id"] 2\n'
    runs = project.json("ls")
    assert [run["started_at"][:3] for run in runs] == [time.strftime("%Y")[:3]] * 2
    for run in runs:
        project.offline("replay", run["trace_id"], "--with-earlier")
