"""An encrypted store in this process: refusals, damage, bundles and copies."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.exports import request
from support.recordings import Recording

from otel_agent_replay import open_store
from otel_agent_replay.store import temporary
from otel_agent_replay.store.errors import DamagedSegment
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.segments import parquet
from otel_agent_replay.store.writes import inbox
from otel_agent_replay.wire import bundle
from otel_agent_replay.wire.encryption import new_key

KEY, OTHER, SECRET = new_key(), new_key(), "Marmalade-4417"


@pytest.fixture(autouse=True)
def use(home, monkeypatch):
    """Switches to another key, or none, and perhaps another store."""

    def switch(key, folder=home):
        monkeypatch.setenv("AGENT_REPLAY_KEY", key or "")
        monkeypatch.setenv("AGENT_REPLAY_HOME", str(folder))

    switch(KEY)
    return switch


def ended(home, text=SECRET):
    run = Recording(home).chat(text, "Yes")
    run.end()
    return run


def content(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    Path(path).write_bytes(data)


def ids(home):
    return {run["id"] for run in open_store(home).runs()}


@pytest.mark.parametrize(
    ("made_with", "given", "said"),
    [(KEY, None, "needs its key"), (KEY, OTHER, "another key"), (None, KEY, "is not encrypted")],
    ids=["missing", "wrong", "needless"],
)
def test_a_key_that_does_not_fit_is_refused_and_nothing_is_written(home, cli, use, made_with, given, said):
    use(made_with)
    run = ended(home)
    cli("export", run.id, "--format", "otlp", "-o", "run.json")
    before = content(home)
    use(given)
    for command in (
        ["ls"],
        ["show", run.id],
        ["replay", run.id],
        ["import", "run.json"],
        ["run", "touch", "x"],
    ):
        assert said in cli(*command, code=2)
    assert said in cli("compact", "--rebuild", code=2)
    with pytest.raises(OSError, match=said):
        Recording(home)
    assert content(home) == before and not os.path.exists("x")


def test_a_bad_key_is_named_and_never_quoted(cli, use, monkeypatch):
    use(KEY[:-1])
    assert "AGENT_REPLAY_KEY does not hold a key" in cli("ls", code=2) and KEY[7:-1] not in cli.stderr
    monkeypatch.setenv("AGENT_REPLAY_KEY_FILE", KEY)
    assert "both set" in cli("ls", code=2)
    use(None)
    assert "Put it in a file" in cli("ls", code=2) and KEY not in cli.stderr
    monkeypatch.setenv("AGENT_REPLAY_KEY_FILE", "nowhere.key")
    assert "nowhere.key cannot be read" in cli("ls", code=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_may_come_from_any_editor(home, cli, use, monkeypatch, encoding):
    run = ended(home)
    Path("store.key").write_text(KEY + "\r\n", encoding)
    use(None)
    monkeypatch.setenv("AGENT_REPLAY_KEY_FILE", "store.key")
    assert run.id in cli("ls")


def test_a_lost_marker_does_not_make_the_store_a_clear_one(home, cli, use):
    ended(home)
    cli("ls")
    (home / "encryption.json").unlink()
    use(None)
    assert "encryption.json, which names its key, is missing" in cli("run", "true", code=2)


def test_recordings_that_are_not_this_stores_stay_in_the_spool(home, use, tmp_path, caplog):
    ours, renamed = ended(home), ended(home)
    os.rename(renamed.path, home / "spool" / "renamed.jsonl")
    for name, key in ("clear", None), ("other", OTHER):
        use(key, tmp_path / name)
        shutil.copy(ended(tmp_path / name).path, home / "spool")
    use(KEY)
    assert ids(home) == {ours.id}
    assert len(list((home / "spool").iterdir())) == 3
    assert all(said in caplog.text for said in ("another key", "without this store's key", "was renamed"))


@pytest.mark.parametrize("key", [KEY, None], ids=["encrypted", "clear"])
def test_a_damaged_segment_is_named_while_the_others_stay_readable(home, cli, use, caplog, key):
    use(key)
    ended(home)
    cli("ls")
    [damaged] = (home / "segments" / "runs").glob("*-*")
    sound = ended(home)
    flip(damaged, -1 if key is None else 60)
    assert ids(home) == {sound.id} and str(damaged) in caplog.text
    assert open_store(home).sql("select count(*) as n from runs") == [{"n": 1}]
    assert SECRET in cli("show", sound.id, "--json")
    cli("compact", "--rebuild")
    assert len(ids(home)) == 2


def test_no_flipped_bit_changes_what_a_segment_says(home, cli):
    ended(home)
    cli("ls")
    layout = Layout(str(home))
    [name] = layout.segments_on_disk()
    path, expected, noticed = layout.file("spans", name), parquet.read(layout, "spans", name), 0
    places = range(0, os.path.getsize(path), 23)
    for at in places:
        flip(path, at)
        try:
            assert parquet.read(layout, "spans", name) == expected
        except DamagedSegment as error:
            noticed += path in str(error)
        flip(path, at)
    assert noticed > len(places) * 0.8  # the rest are parts that nothing reads


def test_a_flipped_bit_in_the_spool_or_inbox_is_reported_with_its_file(home, store, caplog):
    run = Recording(home).chat("One", "Yes").chat(SECRET, "No")
    at = os.path.getsize(run.path) - 40
    run.end()
    inbox.put(Layout(str(home)), "traces", request(1, text=SECRET))
    [delivery] = inbox.waiting(Layout(str(home)))
    assert not any(SECRET.encode() in data for data in content(home).values())
    flip(run.path, at)
    flip(delivery.path, -30)
    [found] = store.runs()
    assert found["model_calls"] == 1 and "damaged on disk" in found["gaps"][0]
    assert run.path in caplog.text and delivery.path in caplog.text


def test_an_encrypted_bundle_opens_only_with_its_key_and_stays_encrypted(home, cli, use, tmp_path):
    run = ended(home)
    assert "Only a bundle" in cli("export", run.id, "--encrypt", "-o", "run.html", code=2)
    cli("export", run.id, "--encrypt", "-o", "run.bundle")
    cli("expect", "run.bundle", "--max-steps", "5")
    assert bundle.read("run.bundle").key
    for key, said in (None, "needs its key"), (OTHER, "another key"):
        use(key, tmp_path / "elsewhere")
        assert said in cli("show", "run.bundle", code=2)
    use(None, tmp_path / "elsewhere")
    assert "needs a key" in cli("export", "last", "--encrypt", "-o", "other.bundle", code=2)
    use(KEY, tmp_path / "elsewhere")
    cli("import", "run.bundle")
    assert SECRET in cli("show", run.id, "--json")
    flip("run.bundle", 100)
    assert "run.bundle is damaged" in cli("show", "run.bundle", code=2)


def test_temporary_files_go_to_memory_or_to_the_chosen_folder(monkeypatch, tmp_path):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", temporary.parent_folder()], text=True)
    assert kind == "tmpfs\n"
    monkeypatch.setenv("AGENT_REPLAY_TEMPORARY_FOLDER", str(tmp_path))
    assert temporary.parent_folder() == str(tmp_path)


def table(home, name):
    with closing(sqlite3.connect(home / "catalog.sqlite")) as catalog:
        return sorted(catalog.execute(f"select * from {name}"))


@pytest.mark.parametrize(
    ("old", "new"), [(None, KEY), (KEY, OTHER), (KEY, None)], ids=["on", "changed", "off"]
)
def test_a_copy_has_everything_but_what_was_erased(home, cli, use, tmp_path, old, new):
    use(old)
    held, erased = ended(home), ended(home, "Erase me")
    cli("hold", held.id)
    cli("token", "create", "--role", "read")
    with closing(sqlite3.connect(home / "catalog.sqlite")) as catalog, catalog:  # a deletion that was killed
        for statement in (
            "insert into superseded select segment, trace_id from traces where trace_id = ?",
            "insert into tombstones values (?, 1, 0)",
            "delete from traces where trace_id = ?",
            "delete from names where trace_id = ?",
        ):
            catalog.execute(statement, [erased.trace_id])
    waiting = ended(home)
    inbox.put(Layout(str(home)), "traces", request(7, text=SECRET))
    Path("new.key").write_text(new or "")
    before, copy = content(home), tmp_path / "copy"
    cli("copy", copy, *(["--key-file", "new.key"] if new else ["--no-key"]))
    assert "Copied 2 runs" in cli.stderr and "left out" not in cli.stderr
    assert content(home) == before

    use(new, copy)
    layout = Layout(str(copy))
    stored = set().union(*(parquet.trace_ids(layout, name) for name in layout.segments_on_disk()))
    assert stored == {held.trace_id, waiting.trace_id, f"{7:032x}"}
    assert {row[0] for row in table(copy, "traces") if row[6]} == {held.trace_id, waiting.trace_id}
    assert all(table(copy, name) == table(home, name) != [] for name in ("tokens", "holds"))
    assert [row[0] for row in table(copy, "tombstones")] == [erased.trace_id]
    assert (copy / "tokens.required").exists()
    assert SECRET in cli("show", held.id, "--json")
    assert {path.read_bytes()[:4] for path in copy.rglob("*.parquet")} == {b"PARE" if new else b"PAR1"}


def test_a_copy_needs_a_store_and_an_empty_folder_outside_it(home, cli):
    assert "There is no store" in cli("copy", "new", code=2)
    ended(home)
    assert "overlaps" in cli("copy", home / "inside", code=2)
    os.makedirs("used/thing")
    assert "not empty" in cli("copy", "used", code=2)


KILLED_AT_A_RENAME = """
import itertools, os, sys
from otel_agent_replay.cli import main
renames = itertools.count(1)
sys.addaudithook(lambda event, _: event == "os.rename" and next(renames) == int(sys.argv[1]) and os.kill(os.getpid(), 9))
main(sys.argv[2:])
"""


@pytest.mark.parametrize("rename", [1, 4, 9])
def test_a_killed_copy_is_refused_until_the_same_command_finishes_it(home, cli, use, tmp_path, rename):
    use(None)
    runs = {ended(home).id}
    cli("ls")
    runs.add(ended(home).id)
    use(KEY)
    copy = tmp_path / "copy"
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, str(rename), "copy", copy])
    assert killed.returncode == -signal.SIGKILL
    assert not any(SECRET.encode() in data for data in content(copy).values())
    done = {path: path.stat().st_mtime_ns for path in copy.rglob("*.parquet") if rename == 4}
    if rename > 1:
        assert "another key" in cli("copy", copy, "--no-key", code=2)
        use(KEY, copy)
        assert "not finished" in cli("ls", code=2)
        use(KEY)
    cli("copy", copy)
    assert ids(copy) == runs
    assert done == {path: path.stat().st_mtime_ns for path in done}
