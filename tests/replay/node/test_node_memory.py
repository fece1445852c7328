"""Node's recorder holds one descriptor and little memory, however many runs are open and however large."""

import os

import pytest
from support.project import eventually

from otel_agent_replay import open_store
from otel_agent_replay.admin import tokens
from otel_agent_replay.wire import spool
from otel_agent_replay.wire.spool import reader

SECRET = "ghp_" + "Kq8vN2" * 6


@pytest.fixture
def package(project, packages):
    (project.dir / "node_modules").mkdir()
    (project.dir / "node_modules/otel-agent-replay").symlink_to(packages.parent)
    return packages.parent


def test_jobs_are_recorded_whole_while_the_app_has_no_descriptor_left(project, package):
    project.write(
        "agent.cjs",
        """
        const { capture, tool } = require("otel-agent-replay");
        const double = tool("double", async (number) => 2 * number);
        const job = capture("job", async (number) => (await double(number)) + (await double(0)));
        job(0).then(async () => {
          console.log("filling");
          try {
            for (;;) require("node:fs").openSync("/dev/null");
          } catch {}
          const results = await Promise.all(Array.from({ length: 100 }, (_, number) => job(number)));
          console.log(results.reduce((sum, each) => sum + each));
        });
        """,
    )
    assert project.shell("sh", "-c", "ulimit -n 64; exec node agent.cjs").stdout == "filling\n9900\n"
    traces = [reader.read(path) for path in spool.list_files(project.home)]
    assert [sum(span.name == "execute_tool double" for span in spans) for spans in traces].count(2) == 101
    assert all(span.end_ns for spans in traces for span in spans)


def test_large_content_is_written_ahead_and_still_ships_and_replays(project, world, package, tmp_path):
    body = (b"Words. " * 1000 + SECRET.encode() + b"\n") * 200 + b"More words. " * 400_000
    world.routes["/text"] = lambda handler: handler.send(200, body)
    project.write(
        "agent.cjs",
        """
        const fs = require("node:fs");
        const { capture, tool } = require("otel-agent-replay");
        const grow = tool("grow", (count) =>
          fs.writeFileSync("history.json", JSON.stringify(Array(count).fill("Some words. ".repeat(200)))));
        capture("job", async () => {
          const text = await (await fetch(`${process.env.SERVICE_URL}/text`)).text();
          console.log(text.split("Words").length, text.split("More").length);
          for (let count = 0; count < 50; count += 1) {
            grow(count);
            console.log(JSON.parse(fs.readFileSync("history.json", "utf8")).length);
          }
        })();
        """,
    )
    printed = project.shell("node", "agent.cjs").stdout
    assert sum(map(os.path.getsize, spool.list_files(project.home))) < len(body) + 700_000
    assert SECRET[8:].encode() not in project.stored_bytes()
    _, token = tokens.create(str(project.home), "ingest")
    with project.collector() as collector:
        env = {"AGENT_REPLAY_HOME": str(tmp_path / "own"), "AGENT_REPLAY_SERVER": collector.url}
        project.shell("node", "agent.cjs", env=env | {"AGENT_REPLAY_TOKEN": token})
        eventually(lambda: not spool.list_files(tmp_path / "own"))
    project.write("history.json", "[]")
    runs = open_store(project.home).runs()
    assert len(runs) == 2
    for run in runs:
        assert project.offline("replay", run["trace_id"], "--", "node", "agent.cjs").stdout == printed
