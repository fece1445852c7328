"""A Node agent in a replay: what the guard stops, the order of answers, and runs from elsewhere."""

import platform
import shutil
import sys
import threading
from pathlib import Path

import pytest
from support.traces import CAPTURES, exports

GET = "const get = async (name) => (await fetch(`${process.env.SERVICE_URL}/data/${name}`)).json();\n"
EXTRA = "// extra\n"


@pytest.fixture
def recorded(project, world):
    world.data["one"] = 1
    project.write("agent.mjs", GET, "console.log(await get('one'));\n", EXTRA)
    project.write("kept.txt", "as it was")
    return project.record("node", "agent.mjs")


def test_what_was_not_recorded_is_stopped_and_cannot_be_caught(project, world, recorded):
    port, original = world.url.rpartition(":")[2], project.read("agent.mjs")
    connect = f"require('node:net').connect({port}, '127.0.0.1').end('GET /x HTTP/1.0\\\\r\\\\n\\\\r\\\\n')"
    attempts = {
        "await get('two')": ("unrecorded", "/data/two"),
        f"(await import('node:net')).connect({port}, '127.0.0.1')": (
            "blocked",
            f"connect to 127.0.0.1:{port}",
        ),
        "(await import('node:child_process')).execSync('rm kept.txt')": ("unrecorded", "rm kept.txt"),
        "(await import('node:fs')).rmSync('kept.txt')": ("blocked", "delete kept.txt"),
        f"""await new Promise(async (done) => new (await import('node:worker_threads'))
            .Worker("{connect}", {{ eval: true, env: {{}} }}).on('exit', done))""": (
            "blocked",
            "worker thread",
        ),
    }
    for attempt, (reason, said) in attempts.items():
        swallowing = f"process.on('exit', () => {{ process.exitCode = 0; }});\ntry {{ {attempt} }} catch {{}}"
        project.write("agent.mjs", original.replace(EXTRA, swallowing))
        divergence = project.diverges(recorded)
        assert divergence["reason"] == reason
        assert said in divergence["summary"]


def test_writes_are_seen_by_the_agent_and_never_reach_the_disk(project, recorded):
    writing = """
        import fs from "node:fs";
        import { pipeline } from "node:stream/promises";
        fs.mkdirSync("out/deep", { recursive: true });
        await fs.promises.appendFile("kept.txt", ", and more");
        await pipeline(["streamed"], fs.createWriteStream("out/a.txt"));
        fs.renameSync("kept.txt", "out/deep/b.txt");
        fs.copyFileSync("out/a.txt", "out/c.txt");
        await new Promise((done) => fs.rm("out/a.txt", done));
        const texts = ["out/c.txt", "out/deep/b.txt"].map((name) => fs.readFileSync(name, "utf8"));
        const missing = await fs.promises.unlink("kept.txt").catch((error) => error.code);
        console.log(JSON.stringify([fs.readdirSync("out", { recursive: true }), texts, missing]));
    """
    project.edit("agent.mjs", EXTRA, writing)
    before = project.files()
    printed = project.offline("replay", recorded["id"]).stdout.splitlines()[-1]
    assert printed == '[["c.txt","deep","deep/b.txt"],["streamed","as it was, and more"],"ENOENT"]'
    assert project.files() == before


def test_a_script_that_drops_the_hooks_never_runs_for_real(project, recorded):
    project.reproduces(recorded, "--", "sh", "-c", "NODE_OPTIONS=--no-warnings node agent.mjs")
    if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64"):
        command = "env", "-u", "NODE_OPTIONS", shutil.which("node"), "agent.mjs"
        assert "nothing was replayed" in project.refuses("replay", recorded["id"], "--", *command)


def test_a_run_from_elsewhere_is_not_started_unasked(project, recorded):
    project.cli("export", recorded["id"], "-o", "run.bundle")
    elsewhere = {"AGENT_REPLAY_HOME": str(project.home) + "-other"}
    assert "-- node agent.mjs" in project.refuses("replay", "run.bundle", env=elsewhere)


def test_answers_come_in_the_recorded_order(project, world):
    names = "abcd"
    turns = {name: threading.Event() for name in names}
    turns["d"].set()

    def in_turn(handler):
        turns[handler.path[-1]].wait(30)
        handler.send_json(200, handler.path[-1])

    def let_the_next_go(handler):
        turns[names[names.index(handler.path[-1]) - 1]].set()
        handler.send_json(200, None)

    world.routes |= {f"/data/{name}": in_turn for name in names}
    world.routes |= {f"/data/got-{name}": let_the_next_go for name in names}
    agent = "await Promise.all([...'abcd'].map(async (it) => { console.log(await get(it)); await get(`got-${it}`); }));"
    project.write("agent.mjs", GET, agent)
    run = project.record("node", "agent.mjs")
    assert run["stdout"].split() == list("dcba")
    project.reproduces(run)


def test_a_captured_job_is_started_though_no_client_comes(project, world):
    world.data |= {"a": {"items": []}, "b": {}}
    package = str(Path(__file__).parents[3] / "js")
    project.write(
        "server.cjs",
        GET,
        f"const {{ capture }} = require({package!r});\n",
        """
        const handle = capture("handle", async (name) => (await get(name)).items.length);
        const server = require("node:http").createServer().listen(0, "127.0.0.1", async () => {
          for (const name of process.argv[2] ? require("./jobs.cjs") : []) await handle(name).catch(() => {});
          if (process.argv[2]) server.close();
        });
        """,
    )
    project.write("jobs.cjs", "module.exports = ['a', 'b'];")
    project.shell("node", "server.cjs", "work")
    project.edit("server.cjs", ".items.length", ".items?.length ?? 0")
    assert project.json("verify", "last", "--accept", "--", "node", "server.cjs")[0]["verdict"] == "passed"


def test_the_vercel_sdks_own_telemetry_replays_with_no_tool_run(project, packages):
    case, flags = "vercel-ai-7-stream-tool-error", ["--stream", "--fail-shipping"]
    shutil.copy(CAPTURES / "agents" / "vercel_ai.mjs", project.dir)
    result = project.offline("replay", *exports(case), "--", "node", "vercel_ai.mjs", *flags)
    assert "up to €89.50" in result.stdout
    assert "TOOL" not in result.stderr
