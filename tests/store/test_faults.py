"""Kills, races, damage and read-only folders."""

import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import duckdb
import pytest

from otel_agent_replay import open_store
from otel_agent_replay.backend.loader import load
from otel_agent_replay.config import limits
from otel_agent_replay.store.maintenance import compaction
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import writer

# Runs a command, and dies just before its Nth change to the store.
KILLED = """
import os, signal, sys
from otel_agent_replay.cli import main
from otel_agent_replay.store.catalog.sqlite import SqliteDatabase

left = int(sys.argv[1])

def tick():
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

def watch(event, details):
    if event in ("os.rename", "os.remove") and os.path.exists(details[0]):
        tick()

def change(self, statement, *parameters, real=SqliteDatabase.change):
    if statement == "COMMIT":
        tick()
    return real(self, statement, *parameters)

SqliteDatabase.change = change
sys.addaudithook(watch)
sys.exit(main(sys.argv[2:]))
"""

COUNTS = (
    "select (from runs select count(*)) runs, (from steps select count(*)) steps, count(*) spans from spans"
)


def only_file(home, table):
    [path] = (path for path in (home / "segments" / table).iterdir() if path.stem != "empty")
    return path


@pytest.mark.parametrize("command", ["ls", "compact"])
def test_a_kill_at_any_point_loses_nothing_and_doubles_nothing(project, tmp_path, record, store, command):
    growing = record().tool("a")
    record().tool("b").end()
    if command == "compact":
        store.runs()
    growing.tool("c").end()
    if command == "compact":
        store.runs()
    shutil.copytree(project.home, tmp_path / "before")
    for point in count(1):
        shutil.rmtree(project.home)
        shutil.copytree(tmp_path / "before", project.home)
        result = project.shell(sys.executable, "-c", KILLED, point, command, code=None, fork=True)
        assert result.returncode in (0, -9), result.stderr
        assert store.sql(COUNTS) == [{"runs": 2, "steps": 3, "spans": 7}]
        with duckdb.connect(project.home / "traces.duckdb", read_only=True) as notebook:
            assert notebook.sql(COUNTS).fetchall() == [(2, 3, 7)]
        with Store(str(project.home)) as opened:
            live = {*opened.catalog.snapshot().segments, "empty"}
        assert {path.name for path in project.home.glob("segments/*/*")} == {f"{n}.parquet" for n in live}
        assert not list(project.home.glob("spool/*")) and not list(project.home.glob("*.partial"))
        if result.returncode == 0:
            break
    assert point > 10


def test_recorders_readers_and_compactors_work_at_once(project, record, store):
    def recorder(_):
        for _ in range(4):
            run = record().tool("a")
            assert store.run(run.id)["tool_calls"] == 1
            run.tool("b").end()
            assert len(store.sql("from tool_calls where trace_id = ?", [run.trace_id])) == 2

    def other_process(arguments):
        for _ in range(3):
            result = project.cli(*arguments)
            assert "agent-replay:" not in result.stderr
            assert result.stdout in ("", "[]\n")

    doubled = ["sql", "--json", "select span_id from spans group by 1 having count(*) > 1"]
    with ThreadPoolExecutor(7) as pool:
        others = pool.map(other_process, [["compact"], ["compact"], ["compact", "--rebuild"], doubled])
        list(pool.map(recorder, range(3)))
        list(others)
    assert store.sql(COUNTS) == [{"runs": 12, "steps": 24, "spans": 48}]
    assert all(load(run["id"]).trusted for run in store.runs())


def test_a_slow_compaction_does_not_bring_back_an_old_version(home, record, store, monkeypatch):
    run = record().tool("a")
    store.runs()
    record().end()
    store.runs()

    def overtaken(opened, ending):
        monkeypatch.setattr(compaction, "new_segment", writer.new_segment)
        run.tool("b").end()
        store.runs()
        return writer.new_segment(opened, ending)

    monkeypatch.setattr(compaction, "new_segment", overtaken)
    with Store(str(home)) as opened:
        compaction.compact(opened)
    assert store.sql(COUNTS) == [{"runs": 2, "steps": 2, "spans": 6}]


def test_compaction_keeps_segments_within_their_size(home, record, store, cli, monkeypatch):
    monkeypatch.setattr(limits, "SEGMENT_BYTES", 100_000)
    for _ in range(7):
        record().tool("t", result=os.urandom(7000).hex()).end()
        load("last")
    cli("compact")
    with Store(str(home)) as opened:
        sizes = opened.catalog.segments("live").values()
    assert len(sizes) == 3 and max(sizes) <= 100_000
    assert len(store.runs()) == 7


def test_a_read_only_store_gives_what_it_has(project, record, store):
    kept = record().tool("a").end()
    store.runs()
    record().end()
    # Root ignores permissions until it gives that power up.
    user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if user and not (shutil.which("setpriv") and project.shell(*user, "true", code=None).returncode == 0):
        pytest.skip("root cannot be made to respect permissions here")
    project.shell("chmod", "-R", "a-w", project.home)
    try:
        for command in ["ls"], ["show", "last"]:
            result = project.shell(*user, "agent-replay", *command)
            assert kept.id in result.stdout and "read-only" in result.stderr
        assert "read-only" in project.shell(*user, "agent-replay", "compact", code=2).stderr
    finally:
        project.shell("chmod", "-R", "u+w", project.home)


def test_a_full_disk_leaves_the_spool_waiting(project, record, store):
    kept = record().end()
    store.runs()
    record().tool("big", result=os.urandom(400_000).hex()).end()
    result = project.shell("sh", "-c", "ulimit -f 400 && agent-replay ls")
    assert kept.id in result.stdout and "left out" in result.stderr
    assert len(store.runs()) == 2


def test_a_newer_store_is_refused(home, record, store, cli):
    record().end()
    store.runs()
    with closing(sqlite3.connect(home / "catalog.sqlite")) as catalog, catalog:
        catalog.execute("insert into migrations values (99)")
    for command in ["ls"], ["show", "last"], ["compact", "--rebuild"]:
        assert "newer release" in cli(*command, code=2)


def test_a_file_in_place_of_the_store_is_refused(home, cli):
    home.write_text("")
    assert "not a folder" in cli("ls", code=2)


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_lost_catalog_is_rebuilt_without_trust(home, record, store, cli, content):
    run = record().tool("a")
    record().end()
    store.runs()
    run.tool("b").end()
    before = store.runs()
    (home / "catalog.sqlite").unlink()
    if content is not None:
        (home / "catalog.sqlite").write_bytes(content)
    assert "compact --rebuild" in cli("ls", code=2)
    cli("compact", "--rebuild")
    assert store.runs() == before
    assert not load(run.id).trusted


def test_an_old_catalog_does_not_erase_newer_segments(home, record, store, cli, caplog):
    first = record().end()
    store.runs()
    backup = (home / "catalog.sqlite").read_bytes()
    record().end()
    store.runs()
    (home / "catalog.sqlite").write_bytes(backup)
    assert len(store.runs()) == 1 and "compact --rebuild" in caplog.text
    cli("compact", "--rebuild")
    assert len(store.runs()) == 2 and load(first.id).trusted


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:4] + bytes(60) + data[64:]])
def test_a_damaged_derived_file_is_named_and_made_again(home, record, store, cli, damage):
    run = record().chat("a", "b").end()
    store.runs()
    path = only_file(home, "runs")
    path.write_bytes(damage(path.read_bytes()))
    assert str(path) in cli("ls", code=2)
    assert run.id in cli("show", "last")
    cli("compact", "--rebuild")
    assert run.id in cli("ls") and load(run.id).trusted


def test_a_flipped_bit_in_spans_is_named_and_spares_other_runs(home, record, store, cli):
    hurt = record().tool("t", result=os.urandom(50_000).hex()).end()
    store.runs()
    path = only_file(home, "spans")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    spared = record().end()
    assert str(path) in cli("show", hurt.id, code=2)
    assert spared.id in cli("show", spared.id)
    path.unlink()
    cli("compact", "--rebuild")
    assert [run["id"] for run in open_store().runs()] == [spared.id]
