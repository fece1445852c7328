"""Expiry, holds and erasure."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from store.test_faults import KILLED
from support.project import eventually, http
from support.traces import conversation, said

from otel_agent_replay import open_store
from otel_agent_replay.admin.retention import erasure, run_holds
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.audit.rows import retention_of
from otel_agent_replay.store.maintenance import compaction
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import intake
from otel_agent_replay.wire import attributes as names

DAY = 86_400

# Kills a command at each point in turn, on a copy of the store. Forking spares each a start of Python.
EVERY_KILL = """
import itertools, os, shutil, sys
import otel_agent_replay.admin.retention.erasure, otel_agent_replay.store.maintenance.compaction

home = os.environ["AGENT_REPLAY_HOME"]
for point in itertools.count(1):
    os.environ["AGENT_REPLAY_HOME"] = copy = f"{home}-{point:03}"
    shutil.copytree(home, copy)
    otel_agent_replay.store.writes.manifest.refresh_views = lambda _: None  # a copy's views would be made anew
    if not os.fork():
        script, sys.argv[1] = sys.argv[1], str(point)
        exec(script)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    if code != -9:
        sys.exit(code)
"""


def on_disk(home, text):
    return any(
        text in str(pq.read_table(path).to_pylist())
        if path.suffix == ".parquet"
        else text.encode() in path.read_bytes()
        for path in home.rglob("*")
        if path.is_file()
    )


def listed(store):
    return {run["id"] for run in store.runs(all=True)}


def test_windows_apply_by_agent_and_only_once_set(record, store, cli, monkeypatch):
    runs = {
        (agent, days): record(agent, ago=days * DAY).tool("a").end().id
        for agent in ("plain", "brief", "kept")
        for days in (10, 40)
    }
    cli("prune")
    assert "nothing expires" in cli.stderr and retention_of("plain") == "forever"
    monkeypatch.setenv("AGENT_REPLAY_RETENTION_DAYS", "30")
    monkeypatch.setenv("AGENT_REPLAY_RETENTION_BY_AGENT", "brief=7,kept=forever")
    assert list(map(retention_of, ["plain", "brief", "kept"])) == ["30d", "7d", "forever"]
    assert len(json.loads(cli("prune", "--dry-run", "--json"))["runs"]) == 3
    assert len(listed(store)) == 6
    cli("prune")
    assert listed(store) == {runs["plain", 10], runs["kept", 10], runs["kept", 40]}
    cli("prune", "--older-than", "0d")
    cli("prune", "--older-than", "20d", "--agent", "kept")
    assert listed(store) == {runs["kept", 10]}
    assert "not an age" in cli("prune", "--older-than", "6m", code=2)


def test_delete_leaves_no_byte_and_nothing_brings_the_run_back(home, record, store, cli):
    run, other = record().chat("SECRET", "a"), record().tool("b").end()
    assert "still being recorded" in cli("delete", run.id, code=2)
    run.tool("more").end()
    fork = record(replay_of=run).chat("SECRET", "b").end()
    cli("export", run.id, "--format", "bundle", "-o", "run.bundle")
    cli("hold", fork.id, "--reason", "Ticket 4711")
    assert "Ticket 4711" in cli("show", fork.id) and "Ticket 4711" in cli("hold", "--list")
    assert f"hold on {fork.id}" in cli("delete", run.id, code=2)
    cli("hold", fork.id, "--release")
    for path in home / "inbox/1.traces.damaged", home / f"proofs/{run.trace_id}-1":
        path.parent.mkdir(exist_ok=True)
        path.write_text("SECRET")
    with Store(str(home)):  # an open catalog keeps its log
        cli("delete", run.id)
        assert not on_disk(home, "SECRET") and not on_disk(home, "Ticket 4711")
    cli("import", "run.bundle")
    assert "Left out 1 trace" in cli.stderr
    record(trace_id=run.trace_id).chat("SECRET", "late").end()
    record(replay_of=run).chat("SECRET", "late").end()
    assert listed(store) == {other.id} and not on_disk(home, "SECRET")


def test_a_stitched_run_goes_whole_and_its_late_turns_are_dropped(home, store, cli):
    turns = [said(role, f"SECRET {role} {n}") for n in range(4) for role in ("user", "assistant")]
    first, second, *late = conversation(turns)
    with Store(str(home), create=True) as opened:
        intake.store_spans(opened, [first, second])
        cli("delete", second.trace_id)
        for span in late:
            assert intake.store_spans(opened, [span]) == []
        intake.store_spans(opened, conversation([said("user", "Hi"), said("assistant", "Hello")]))
    assert len(listed(store)) == 1 and not on_disk(home, "SECRET")


@pytest.mark.parametrize("kind", ["asgi", "block"])
def test_a_hosted_run_keeps_what_its_replay_needs(record, store, cli, kind):
    host = record(ago=50 * DAY).end()
    entry = {names.ENTRY: json.dumps({"kind": kind, "name": "job"})}
    early, held, late = (record(host=host, ago=days * DAY, **entry).tool("a").end() for days in (45, 44, 43))
    cli("hold", held.id)
    cli("prune", "--older-than", "30d")
    assert listed(store) == {host.id, held.id} | ({early.id} if kind == "block" else set())
    assert f"hold on {held.id}" in cli("delete", host.id, code=2)
    assert "no run" in cli("hold", late.id, code=2)
    cli("hold", held.id, "--release")
    cli("prune", "--older-than", "30d")
    assert store.sql("from spans") == []


def test_a_real_job_leaves_nothing_in_its_host(project, home, store, cli):
    project.write(
        "worker.py",
        """
        from otel_agent_replay import capture

        @capture()
        def job(text):
            print(text)

        for word in "secret", "other":
            job(word.upper())
        """,
    )
    project.shell("python", "worker.py")
    other, secret = store.runs()
    cli("delete", secret["id"])
    assert not on_disk(home, "SECRET")
    project.offline("replay", other["id"])
    cli("delete", other["id"])
    assert store.sql("select name from spans") == []


def test_holds_and_erasures_outlive_the_catalog(home, tmp_path, record, store, cli):
    held, erased = record().tool("a").end(), record().chat("SECRET", "a").end()
    cli("hold", held.id, "--reason", "why")
    shutil.copytree(home / "segments", tmp_path / "backup")
    cli("delete", erased.id)
    shutil.copytree(tmp_path / "backup", home / "segments", dirs_exist_ok=True)
    assert "--rebuild" in cli("prune", "--older-than", "0d", code=2)
    (home / "catalog.sqlite").unlink()
    cli("compact", "--rebuild")
    cli("prune", "--older-than", "0d")
    assert listed(store) == {held.id} and not on_disk(home, "SECRET")
    (home / "holds.json").write_text("{")
    assert "holds.json is damaged" in cli("prune", "--older-than", "0d", code=2)


def test_the_first_format_of_the_side_files_is_read(home, record, store, cli):
    held, _ = record(trace_id="a" * 32).end(), record(trace_id="b" * 32).end()
    hold = {"trace_id": "a" * 32, "since_ns": 1, "reason": "old"}
    (home / "holds.json").write_text(json.dumps({"version": 1, "holds": [hold]}))
    (home / "erased.txt").write_text(f"agent-replay erased 1\n{'b' * 32}\nccc\n")
    cli("compact", "--rebuild")
    assert listed(store) == {held.id} and "old" in cli("hold", "--list")


def test_a_kill_at_any_point_is_finished_by_the_next_command(project, home, tmp_path, record, store, cli):
    old, held = record(ago=40 * DAY).chat("SECRET", "a"), record(ago=40 * DAY).tool("a").end()
    cli("hold", held.id)
    old.tool("b").end()
    new = record().tool("c").end()
    store.runs()
    project.shell(sys.executable, "-c", EVERY_KILL, KILLED, "prune", "--older-than", "30d")
    survived = []
    for killed in sorted(tmp_path.glob("store-*")):
        left = listed(open_store(killed))
        assert left - {old.id} == {held.id, new.id}
        assert on_disk(killed, "SECRET") == (old.id in left)
        survived.append(old.id in left)
    assert survived == sorted(survived, reverse=True) and survived.count(False) > 10


def test_holds_and_compaction_race_with_prune(home, record, store):
    runs = [record(ago=DAY).chat(f"SECRET{n}.", "a").end() for n in range(8) if store.runs() is not None]

    def hold(run):
        try:
            return run_holds.hold(str(home), run.id, None).id
        except AgentReplayError:
            return None

    def compact():
        with Store(str(home)) as opened:
            compaction.compact(opened)

    with ThreadPoolExecutor(4) as pool:
        early = pool.map(hold, runs[:4])
        work = [pool.submit(compact), pool.submit(erasure.prune_expired, str(home), "1h")]
        held = {*pool.map(hold, runs[4:]), *early} - {None}
        for each in work:
            each.result()
    assert listed(store) == held
    assert [on_disk(home, f"SECRET{n}.") for n in range(8)] == [run.id in held for run in runs]


def test_a_collector_expires_runs_and_takes_the_commands(project, home, record, cli, monkeypatch):
    old, run = record(ago=40 * DAY).chat("OLD-TEXT", "a").end(), record().chat("SECRET", "a").end()
    cli("export", run.id, "--format", "bundle", "-o", "run.bundle")
    with project.collector(env={"AGENT_REPLAY_RETENTION_DAYS": "30"}) as collector:
        eventually(lambda: b"expired_runs_total 1" in http(f"{collector.url}/metrics")[1])
        monkeypatch.setenv("AGENT_REPLAY_SERVER", collector.url)
        monkeypatch.setenv("AGENT_REPLAY_HOME", os.path.abspath("elsewhere"))
        assert "no run" in cli("delete", old.id, code=2)
        cli("hold", run.id, "--reason", "Ticket 4711")
        assert "Ticket 4711" in cli("show", run.id) and "is held" in cli("delete", run.id, code=2)
        assert json.loads(cli("prune", "--older-than", "0d", "--json"))["kept"]["held"] == 1
        cli("hold", run.id, "--release")
        typo = b'{"older_than": "0d", "dryrun": true}'
        assert http(f"{collector.url}/api/v1/prune", typo, {"content-type": "application/json"})[0] == 400
        assert run.id in cli("delete", run.id)
        cli("import", "run.bundle")
        assert "Left out 1 trace" in cli.stderr and "no agent activity" not in cli.stderr
    assert not on_disk(home, "SECRET") and not on_disk(home, "OLD-TEXT")
