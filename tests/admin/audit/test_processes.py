"""Parallel writers, kills, a real agent and a real collector."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from support.project import http

from otel_agent_replay.admin import tokens
from otel_agent_replay.admin.audit import local

# One start of Python, and a process of its own for each job.
FORKING = """
import os, signal, sys
from support.recordings import Recording
from otel_agent_replay.admin import tokens
from otel_agent_replay.admin.audit import local as audit_store
from otel_agent_replay.backend.catch_up import current_store
from otel_agent_replay.store.catalog.sqlite import SqliteDatabase
from otel_agent_replay.store.maintenance import compaction
from otel_agent_replay.store.writes import manifest
from otel_agent_replay.store.audit import store_check as checking
import cryptography.hazmat.primitives.asymmetric.ed25519, cryptography.hazmat.primitives.kdf.hkdf
import cryptography.hazmat.primitives.ciphers.aead, otel_agent_replay.classify

manifest.refresh_views = lambda _: None
otel_agent_replay.classify.plugins.installed()
home = os.environ["AGENT_REPLAY_HOME"]

def start(job, *arguments):
    if not (pid := os.fork()):
        job(*arguments)
        os._exit(0)
    return pid

def ending(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""

PARALLEL = """
def write(writer):
    for turn in range(4):
        Recording(home).tool(f"tool{writer}.{turn}").end()
        tokens.create(home, "read", f"token{writer}.{turn}")
        with current_store(home) as store:
            if writer == 0:
                compaction.compact(store)
        if writer == 1:
            assert audit_store.verify(home, None, None).problems == []

assert list(map(ending, [start(write, writer) for writer in range(4)])) == [0] * 4
"""

KILLED = """
def take_in(point):
    change = SqliteDatabase.change
    def counted(self, statement, *parameters):
        nonlocal point
        done = change(self, statement, *parameters)
        if "audit" in statement or statement == "COMMIT":
            if not (point := point - 1):
                os.kill(os.getpid(), signal.SIGKILL)
        return done
    SqliteDatabase.change = counted
    with current_store(home):
        pass

for point in range(1, 30):
    home = f"{os.environ['AGENT_REPLAY_HOME']}{point}"
    Recording(home).tool("pay").end()
    if ending(start(take_in, point)) == 0:
        break
print(point - 1)
"""


def script(text):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "-c", FORKING + text], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_parallel_writers_make_one_chain(log, problems):
    script(PARALLEL)
    for event, column in ("tool_call", "tool_name"), ("token_created", "detail"):
        assert list(Counter(row[column] for row in log(event)).values()) == [1] * 16
    assert len(log("log_begun")) == 1 and problems() == ""


def test_a_kill_at_any_point_loses_no_row_and_doubles_none(home, log, problems, monkeypatch):
    kills = int(script(KILLED))
    assert 8 <= kills < 28
    for point in range(1, kills + 1):
        monkeypatch.setenv("AGENT_REPLAY_HOME", f"{home}{point}")
        assert [row["event"] for row in log()] == ["log_begun", "tool_call", "stored", "log_exported"]
        assert problems() == ""


def test_a_command_that_writes_nothing_imports_no_cryptography(record, cli):
    record().end()
    cli("ls")
    code = "import sys; from otel_agent_replay.cli import main; main(['show', 'last']); assert 'cryptography' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_verification_has_a_row(project, log, problems):
    project.write("agent.py", "import json\nprint(json.loads('null')[0])\n")
    run = project.record("agent.py", code=1)
    project.edit("agent.py", "[0]", "")
    project.cli("verify", run["id"], "--accept", env={"AGENT_REPLAY_ACTOR": "developer"})
    [row] = log("verification")
    assert (row["trace_id"], row["actor"], row["detail"][:6]) == (run["trace_id"], "developer", "passed")
    assert problems() == ""


def test_a_collector_logs_who_asked(project, home, record, cli, log, problems, catalog, monkeypatch):
    run = record().tool("pay").end()
    secrets = {
        name: tokens.create(str(home), role, name)[1] for name, role in [("ann", "read"), ("boss", "admin")]
    }
    with project.collector() as collector:

        def get(path):
            return http(collector.url + path, headers={"authorization": f"Bearer {secrets['ann']}"})[0]

        paths = [
            f"/api/v1/runs/{run.id}",
            "/api/v1/runs/private",
            f"/ui/runs/{run.id}/html",
            f"/ui/runs/{run.id}/html?format=csv",
            "/api/private",
            "/metrics",
        ]
        assert list(map(get, paths)) == [200, 404, 200, 400, 404, 200]
        monkeypatch.setenv("AGENT_REPLAY_SERVER", collector.url)
        monkeypatch.setenv("AGENT_REPLAY_HOME", str(home) + "-none")
        monkeypatch.setenv("AGENT_REPLAY_TOKEN", secrets["ann"])
        cli("export", run.id, "-o", "run.bundle")
        for action in "export", "verify", "checkpoint":
            assert "needs admin" in cli("audit", action, code=2)
        monkeypatch.setenv("AGENT_REPLAY_TOKEN", secrets["boss"])
        for command in ["hold"], ["hold", "--release"], ["delete"]:
            cli(*command, run.id)
        rows = log("read", "export", "hold", "hold_released", "deletion")
        assert [
            (row["actor"], row["event"], row["trace_id"], row["detail"], row["error_code"]) for row in rows
        ] == [
            ("ann", "read", run.trace_id, "GET /api/v1/runs/ID", ""),
            ("ann", "read", "", "GET /api/v1/runs/ID", "HTTP 404"),
            ("ann", "export", run.trace_id, "html", ""),
            ("ann", "read", "", "GET /ui/runs/ID/html", "HTTP 400"),
            *[("ann", "read", run.trace_id, "GET /api/v1/runs/ID/bundle", "")]
            * 2,  # then with what it hosted
            ("ann", "export", run.trace_id, "bundle", ""),
            ("boss", "hold", run.trace_id, "", ""),
            ("boss", "hold_released", run.trace_id, "", ""),
            ("boss", "deletion", run.trace_id, "delete", ""),
        ]
        project.write("mark", cli("audit", "checkpoint"))
        cli("audit", "export", "-o", "log.csv")
        assert (
            problems("--checkpoint", project.dir / "mark")
            == problems("log.csv", "--public-key", cli("audit", "key"))
            == ""
        )
        catalog("DELETE FROM audit_batches WHERE first_row = 3")
        assert "removed or moved" in problems()
        catalog("DELETE FROM audit_head")
        assert get("/api/v1/holds") == 503, "a read that cannot be logged is not answered"


def test_pages_of_the_api_join_up(home, record, cli, monkeypatch):
    record().tool("a").tool("b").end()
    monkeypatch.setattr(local, "_PAGE_ROWS", 1)
    asked, numbers = {}, []
    while asked is not None:
        page = local.page(str(home), **asked)
        numbers.append([link.number for link in page.rows])
        asked = page.to_json()["next"]
    assert numbers == [[1], [2, 3, 4], [5], []]
