"""`copy` moves an embedded store to a bucket, and back."""

import json

from support.counting import CountingProxy
from support.exports import request
from support.recordings import Recording

from otel_agent_replay import open_store
from otel_agent_replay.backend.loader import load
from otel_agent_replay.config import limits
from otel_agent_replay.store.alerts.webhooks import Webhooks
from otel_agent_replay.store.catalog import shared_flags
from otel_agent_replay.store.layout import TOKENS_FLAG, Layout
from otel_agent_replay.store.objects import s3_client
from otel_agent_replay.store.segments import tables
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import inbox
from otel_agent_replay.wire import encryption


def described(home, cli):
    with Store(str(home)) as store:
        side = (
            Webhooks(store).all(),
            store.catalog.tombstones.all(),
            shared_flags.content(store.layout, TOKENS_FLAG),
        )
    said = [cli(*command, "--json") for command in (["token", "list"], ["hold", "--list"])]
    return side, said, [open_store(home).sql(f"from {view} order by all") for view in tables.TABLES]


def test_a_store_moves_to_a_bucket_with_a_new_key_despite_an_outage_and_back(shared, home, cli, monkeypatch):
    held, erased, _ = (Recording(home, ago=day * 86_400).chat("hi", "ho").end() for day in range(3))
    cli("hold", held.id, "--reason", "a dispute")
    cli("delete", erased.id)
    cli("token", "create", "--role", "read")
    cli("webhook", "add", "http://127.0.0.1:9/hook")
    cli("audit", "export", "-o", "before.csv")
    waiting = Recording(home).tool("look").end()
    inbox.put(Layout(str(home)), "traces", request(1))
    (home.parent / "new.key").write_text(encryption.new_key())
    command = "copy", shared.store, "--key-file", "new.key"
    assert "--catalog" in cli(*command, code=2)

    def use_the_copy(patch):
        (folder := home.parent / "next").mkdir(exist_ok=True)
        (folder / "machine.id").write_bytes((home / "machine.id").read_bytes())
        for name, value in {
            "HOME": folder,
            "KEY_FILE": "new.key",
            "STORE": shared.store,
            "CATALOG": shared.catalog,
        }.items():
            patch.setenv(f"AGENT_REPLAY_{name}", str(value))
        return folder

    monkeypatch.setattr(limits, "OBJECT_PATIENT", (20, 1))
    monkeypatch.setattr(s3_client, "_REST_SECONDS", 0)
    with CountingProxy(shared.objects.url) as proxy:
        for name, value in (shared.objects.env | {"AWS_ENDPOINT_URL": proxy.url}).items():
            monkeypatch.setenv(name, value)
        command += "--catalog", shared.catalog
        with proxy.failing(503, lambda method, path: "/steps/" in path):
            assert "cannot be reached" in cli(*command, code=2)
        with monkeypatch.context() as patch:
            use_the_copy(patch)
            assert "not finished" in cli("ls", code=2)
        arrived = shared.keys("segments/")
        with proxy.counting() as requests:
            cli(*command)
        assert "Copied 3 runs" in cli.stderr and "machine.id" in cli.stderr
        assert arrived and not [
            path for method, path in requests if method == "PUT" and path.endswith(tuple(arrived))
        ]
        assert "has been used" in cli(*command, code=2)
    monkeypatch.setenv("AWS_ENDPOINT_URL", shared.objects.url)
    cli("ls")
    before = described(home, cli)

    with monkeypatch.context() as patch:
        assert described(use_the_copy(patch), cli) == before
        assert load(held.id).trusted and load(waiting.id).trusted
        cli("audit", "verify")
        cli("audit", "export", "-o", "after.csv")
        assert (home.parent / "after.csv").read_text().startswith((home.parent / "before.csv").read_text())
        assert json.loads(shared.read("holds.json"))["holds"][0]["reason"] == "a dispute"
        assert erased.trace_id.encode() in shared.read("erased/copied.txt")
        cli("copy", "back", "--no-key")
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(back := home.parent / "back"))
    assert described(back, cli) == before and load(held.id).trusted
    cli("audit", "verify")
