"""With a key set, real agents and a real collector leave nothing readable in the store or in TMPDIR."""

import json
import threading
from contextlib import suppress

import pytest
from support.exports import PROTOBUF, request
from support.project import eventually, http
from support.shop import BUG, FIX, SHOP, TURNS

from otel_agent_replay.wire import spool
from otel_agent_replay.wire.encryption import new_key

MARKER = "Run a shop"  # in the prompt, and in the source


@pytest.fixture
def key(project, tmp_path):
    """Every file is scanned over and over until the test ends."""
    key = new_key()
    (project.dir / "store.key").write_text(key)
    (temporary := tmp_path / "tmp").mkdir()
    project.env |= {"AGENT_REPLAY_KEY_FILE": "store.key", "TMPDIR": str(temporary)}
    leaks, seen, over = set(), set(), threading.Event()

    def scan():
        for folder in project.home, temporary, tmp_path / "shipping":
            with suppress(OSError):
                for path in folder.rglob("*"):
                    with suppress(OSError):
                        data = path.read_bytes()
                        seen.add(path.suffix)
                        if MARKER.encode() in data or key.encode() in data or data.startswith(b"PAR1"):
                            leaks.add(path)

    def watch():
        while not over.wait(0.05):
            scan()

    (watcher := threading.Thread(target=watch)).start()
    yield key
    over.set()
    watcher.join()
    scan()
    assert not leaks and {".jsonl", ".parquet"} <= seen


def test_a_crash_is_recorded_replayed_and_fixed(project, world, key):
    world.turns, world.data["order"] = TURNS, {"items": None}
    project.write("shop.py", SHOP)
    project.cli("run", "shop.py", code=1)
    assert project.json("replay", "last")["verdict"] == "reproduced"
    project.edit("shop.py", BUG, FIX)
    flags = "--live", "--accept", "--stub-tool", "mail=1", "--json"
    [verdict] = json.loads(project.cli("verify", "last", *flags).stdout)
    assert (verdict["verdict"], verdict["red"]) == ("passed", "proved")
    assert project.json("sql", f"select count(*) > 0 as found from messages where text like '{MARKER}%'") == [
        {"found": True}
    ]


CAPTURED = f"""
    import os
    from otel_agent_replay import capture

    with capture("job") as run:
        key = open("store.key").read()
        os.chdir("/")
        os.environ.pop("AGENT_REPLAY_KEY_FILE")
    with capture("later"):
        print("{MARKER}", run.id)
"""


def test_capture_ships_to_an_encrypted_collector_and_never_records_the_key(project, tmp_path, key):
    project.write("job.py", CAPTURED)
    with project.collector() as collector:
        assert http(f"{collector.url}/v1/traces", request(1, text=MARKER), PROTOBUF)[0] == 200
        shipping = {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_HOME": str(tmp_path / "shipping")}
        project.shell("python", "job.py", env=shipping)
        keyless = shipping | {"AGENT_REPLAY_KEY_FILE": "", "AGENT_REPLAY_HOME": str(tmp_path / "none")}
        eventually(lambda: not spool.list_files(tmp_path / "shipping"))
        eventually(lambda: len(project.json("ls", env=keyless)) == 2)
        spans = json.dumps(project.json("sql", "select * from spans", env=keyless))

        assert http(f"{collector.url}/v1/traces", request(2), PROTOBUF)[0] == 200
        eventually(lambda: not list((project.home / "inbox").iterdir()))
        (newest := max((project.home / "segments" / "spans").glob("*-*"))).write_bytes(b"PARE")
        partial = project.cli("sql", "--json", "select count(*) > 0 as rest from spans", env=keyless)
        assert json.loads(partial.stdout) == [{"rest": True}] and newest.name in partial.stderr
    assert MARKER in spans and "store.key" in spans
    assert key not in spans and "encryption.json" not in spans

    before = project.stored_bytes()
    unrecorded = project.shell(
        "python", "job.py", env={"AGENT_REPLAY_KEY_FILE": "", "AGENT_REPLAY_STRICT": ""}
    )
    assert unrecorded.stdout == f"{MARKER} None\n" and "needs its key" in unrecorded.stderr
    assert project.stored_bytes() == before
