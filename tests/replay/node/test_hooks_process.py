"""What a Node process reads, starts and leaves behind."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from support.project import outline

from otel_agent_replay.classify.symptom import Symptom
from otel_agent_replay.wire import preload


def test_the_clock_random_values_variables_and_files_come_back(project):
    project.write("notes/a.txt", "first")
    project.write(
        "agent.mjs",
        """
        import assert from "node:assert";
        import { randomBytes, randomInt, randomUUID } from "node:crypto";
        import fs from "node:fs";
        import { readFile } from "node:fs/promises";
        import { env } from "node:process";
        import { inspect, promisify } from "node:util";
        import library from "library";

        class Deadline extends Date { late() { return true; } }
        const deadline = new Deadline();
        assert(deadline instanceof Date && deadline instanceof Deadline && deadline.late() && !(new Date() instanceof Deadline));
        assert(new Date(5).constructor === Date && fs.statSync(".").mtime instanceof Date && structuredClone(deadline) instanceof Date);
        assert.deepEqual([Date.name, Date.length, Date.now.name, inspect(new Date(0))], ["Date", 7, "now", "1970-01-01T00:00:00.000Z"]);
        assert(Number.isNaN(+new Date(undefined)) && Number.isInteger(Date.now()));
        assert.throws(() => randomInt(0), { code: "ERR_OUT_OF_RANGE" });
        console.log(deadline, Date(), Date.now(), performance.now(), process.hrtime(), process.hrtime.bigint());
        console.log([1, 2].map(Math.random), randomUUID(), crypto.randomUUID(), randomBytes(4), randomInt(1e9), crypto.getRandomValues(new Uint16Array(2)));

        console.log(env.REGION_NAME, "LATER" in process.env, Object.keys(env).filter((name) => name.startsWith("TEAM")), { ...env }.TEAM_A);
        env.OWN = 5;
        assert(env.OWN === "5" && structuredClone({ env }).env.OWN === "5" && delete env.OWN && !("OWN" in env));
        library();

        console.log(fs.readFileSync("notes/a.txt", "utf8"), await readFile("notes/a.txt"), await promisify(fs.readdir)("notes"));
        console.log(fs.existsSync("later.txt"), await readFile("later.txt").catch((error) => [error.message, error.code]));
        fs.writeFileSync("out.txt", "written");
        console.log(fs.readFileSync("out.txt", "utf8"));
        process.on("exit", () => console.log(Math.random()));
        """,
    )
    project.write("node_modules/library/index.js", "module.exports = () => [Date.now(), Math.random()];")
    run = project.record("--", "node", "agent.mjs", env={"REGION_NAME": "north", "TEAM_A": "a"})
    assert "north false [ 'TEAM_A' ] a" in run["stdout"] and run["gaps"] == []
    assert b"node_modules/library" not in project.stored_bytes()
    shutil.rmtree(project.dir / "notes")
    project.write("later.txt", "new")
    assert "note" not in project.reproduces(run, env={"LATER": "1", "TEAM_B": "b"}).stderr


def test_child_processes_are_steps_that_a_replay_answers(project):
    project.write(
        "agent.cjs",
        """
        const { exec, execFileSync, execSync, spawn, spawnSync } = require("node:child_process");
        const { once } = require("node:events");
        const run = require("node:util").promisify(exec);
        async function main() {
          console.log(execSync("touch made; echo $$"), execFileSync("cat", { input: "fed", encoding: "utf8" }));
          const { status, stdout, stderr } = spawnSync("sh", ["-c", "echo $$; echo no >&2; exit 3"], { encoding: "utf8" });
          console.log(status, stdout, stderr, spawnSync("no-such-program").error.code);
          try { execSync("echo $$; exit 4"); } catch (error) { console.log(error.message, error.status, error.stdout); }
          console.log(await run("echo $$"), await run("exit 5").catch((error) => [error.code, error.message]));
          console.log((await once(spawn("no-such-program"), "error"))[0].message);
          const talker = spawn("cat");
          for (const line of ["one", "two"]) {
            talker.stdin.write(line);
            console.log(String(await once(talker.stdout, "data")));
          }
          talker.kill();
          console.log(await once(talker, "close"));
          console.log(await run(`node -e "fetch(process.env.SERVICE_URL).then((r) => console.log(r.status))"`));
          throw new RangeError("out of tides");
        }
        main().catch((error) => { console.error(error); process.exit(2); });
        """,
    )
    run = project.record("--", "node", "agent.cjs", code=2)
    names = [
        "touch",
        "cat",
        "sh",
        "no-such-program",
        "echo",
        "echo",
        "exit",
        "no-such-program",
        "cat",
        "node",
    ]
    assert outline(run)[:-1] == [("process", name) for name in names]
    assert (run["error"]["type"], run["exit_code"]) == ("RangeError", 2)
    assert "[ null, 'SIGTERM' ]" in run["stdout"]
    (project.dir / "made").unlink()
    project.reproduces(run)
    project.edit("agent.cjs", '"two"', '"owt"')
    assert project.diverges(run)["step"] == 9


@pytest.mark.parametrize(
    ("name", "source", "kind"),
    [
        ("a.mjs", "import 'no-such-package';", "Error"),
        ("a.cjs", "process.on('exit', () => { throw new URIError('at exit'); });", "URIError"),
        ("a.cjs", "require('fs').readFileSync('missing.txt');", "Error"),
        (
            "a.cjs",
            "process.on('uncaughtException', () => setTimeout(process.exit, 20, 7)); throw 1;",
            "ExitCode",
        ),
    ],
)
def test_a_crash_prints_and_exits_as_it_does_alone(project, name, source, kind):
    project.write(name, source)
    alone = project.shell("node", name, code=None)
    run = project.record("--", "node", name, code=alone.returncode)

    def shown(text):
        return [
            line for line in text.partition("agent-replay:")[0].strip().splitlines() if "pid:" not in line
        ]

    quoted = 4 if "Sync('" in source else 0  # the line of Node's own source, which it leaves out
    assert shown(run["stderr"]) == shown(alone.stderr)[quoted:]
    assert run["error"]["type"] == kind


def test_a_crash_on_bad_data_is_traced_to_its_step_and_line(project, world):
    world.data["tides"] = {"findings": None}
    project.write(
        "agent.mjs",
        """
        const count = (report) => report.findings.length;
        [await (await fetch(`${process.env.SERVICE_URL}/data/tides`)).json()].map(count);
        """,
    )
    run = project.record("--", "node", "agent.mjs", code=1)
    assert (run["root_cause"]["label"], run["error"]["type"]) == ("data_issue", "TypeError")
    symptom = Symptom("crash", 1, None, "", run["error"]["traceback"])
    assert symptom.frame == ("agent.mjs", "1", "count")


def test_what_is_missed_is_a_gap_and_a_killed_agent_keeps_its_finished_steps(project, world):
    project.write("node_modules/dice/index.js", "for (let n = 0; n < 1e7; n++) Math.random();")
    project.write(
        "agent.mjs",
        """
        import { once } from "node:events";
        import { connect } from "node:net";
        import { Worker } from "node:worker_threads";
        import "dice";
        const url = process.env.SERVICE_URL;
        await once(connect(new URL(url).port, "127.0.0.1").end("GET / HTTP/1.0\\r\\n\\r\\n").resume(), "close");
        new Worker("", { eval: true, workerData: process.env });
        const tools = [{ type: "function", function: { name: "lookup" } }];
        const messages = [{ role: "assistant", tool_calls: tools }, { role: "tool", content: "ebb" }];
        const body = JSON.stringify({ model: "gpt-4o", messages, tools });
        await (await fetch(`${url}/v1/chat/completions`, { method: "POST", body })).json();
        globalThis[Symbol.for("otel-agent-replay.shared")].session.learnHeader = null;
        console.log(await (await fetch(`${url}/data/tides`, { headers: { a: "b" } })).text());
        process.kill(process.pid, "SIGKILL");
        """,
    )
    run = project.record(
        "--", "node", "agent.mjs", code=128 + signal.SIGKILL, env={"AGENT_REPLAY_STRICT": ""}
    )
    assert "ebb" in run["stdout"] and "Hello" in json.dumps(run["steps"][0]["output"])
    for said in (
        "20,000 times",
        world.url[7:],
        "worker thread",
        'tool("lookup", ...)',
        "failed while describing",
    ):
        assert any(said in gap for gap in run["gaps"]), said
    assert project.diverges(run)["reason"] == "blocked"


def test_node_under_a_python_agent_is_one_step(project):
    project.write("helper.cjs", "console.log(process.env.NODE_OPTIONS, process.env.SERVICE_URL.length > 0);")
    run = project.round_trip(
        "import subprocess\nprint(subprocess.check_output(['node', 'helper.cjs'], text=True))",
        env={"NODE_OPTIONS": "--no-warnings"},
    )
    assert (outline(run), run["stdout"].strip()) == ([("process", "node")], "--no-warnings true")


def test_the_preload_is_found_under_any_folder_name_and_is_given_once(tmp_path, monkeypatch):
    package = tmp_path / 'a "b" \\ c' / "otel_agent_replay"
    (package / "node").mkdir(parents=True)
    (package / "node" / "preload.js").write_text("console.log('loaded')")
    monkeypatch.setattr(preload, "FOLDER", str(package))
    options = preload.with_preload("--no-warnings")
    assert preload.with_preload(options) == options
    environment = {"PATH": os.environ["PATH"], "NODE_OPTIONS": options}
    assert subprocess.check_output(["node", "-e", ""], env=environment) == b"loaded\n"


def test_changes_to_files_and_read_streams_end_as_they_did(project):
    for name in "inbox/a.txt", "inbox/b.txt", "old.txt":
        project.write(name, f"text of {name}")
    project.write(
        "agent.mjs",
        """
        import fs from "node:fs";
        import { text } from "node:stream/consumers";
        import { promisify } from "node:util";
        const failure = (error) => [error.code, error.message, error.dest];
        const part = fs.createReadStream("inbox/a.txt", { start: 2, end: 9, highWaterMark: 3, encoding: "utf8" });
        console.log(await part.toArray(), await text(fs.createReadStream("done/a.txt")).catch(failure));
        console.log(await fs.promises.rename("inbox/a.txt", "done/a.txt").catch(failure));
        fs.mkdirSync("done");
        const scratch = await fs.promises.mkdtemp("done/scratch-");
        fs.writeFileSync(`${scratch}/name`, scratch);
        console.log(fs.readFileSync(`${scratch}/name`, "utf8"));
        fs.rmSync(scratch, { recursive: true });
        fs.writeFileSync("done/lock", "", { flag: "wx" });
        fs.renameSync("inbox/a.txt", "done/a.txt");
        await fs.promises.copyFile("inbox/b.txt", "done/b.txt");
        await promisify(fs.unlink)("old.txt");
        fs.rmSync("inbox", { recursive: true });
        console.log(fs.readFileSync("done/a.txt", "utf8"), await text(fs.createReadStream("done/b.txt")));
        """,
    )
    run = project.record("node", "agent.mjs")
    assert "[ 'xt ', 'of ', 'in' ]" in run["stdout"] and "text of inbox/b.txt" in run["stdout"]
    project.write("done/b.txt", "today's")
    project.reproduces(run)


@pytest.mark.parametrize(
    ("reading", "is_recorded"),
    [
        ("require('fs').readFileSync(0, 'utf8')", True),
        ("await require('stream/consumers').text(process.stdin)", True),
        ("require('child_process').execSync('true') + (await process.stdin.toArray())", False),
    ],
)
def test_input_that_comes_before_the_first_step_is_recorded(project, reading, is_recorded):
    project.write("agent.cjs", f"(async () => console.log({reading}))();")
    run = project.record("node", "agent.cjs", stdin="tides\npassword=hunter2hunter2")
    assert "tides" in run["stdout"] and b"hunter2" not in project.stored_bytes()
    assert any("standard input" in gap for gap in run["gaps"]) != is_recorded
    if is_recorded:
        assert "tides\npassword=__REDACTED_" in project.offline("replay", run["id"]).stdout
