"""The `webhook` command, and alerts from real processes."""

import io
import json
import os
import signal
import threading

import pytest
from standardwebhooks import Webhook
from support.alerts import PROMPT, arrive, bodies, deliver, elapse, failure, unsent
from support.exports import PROTOBUF
from support.project import eventually, http

from otel_agent_replay.cli import main
from otel_agent_replay.config import limits
from otel_agent_replay.store.store import Store
from otel_agent_replay.wire import encryption
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

BUGGY = f"print({{'a': 1}}['b'], {PROMPT!r})\n"


@pytest.fixture
def cli(home, capsys):
    def run(*arguments, code=0):
        assert main(list(arguments)) == code
        return capsys.readouterr()

    return run


def test_add_test_list_and_remove(cli, store, project, world, monkeypatch):
    secret = cli("webhook", "add", f"{world.url}/json?key=hunter2").out.strip()
    assert cli("webhook", "add", f"{world.url}/slack/hunter2", "--format", "slack").out == ""
    monkeypatch.setattr("sys.stdin", io.StringIO("R0" * 16 + "\n"))
    cli("webhook", "add", f"{world.url}/pagerduty", "--format", "pagerduty", "--routing-key", "-")
    assert cli("webhook", "test").err.count("took the sample") == 3
    [sample] = world.received("/json")
    assert Webhook(secret).verify(sample.raw, sample.headers)["data"]["test"] is True
    assert [body["event_action"] for body in bodies(world, "/pagerduty")] == ["trigger", "resolve"]

    world.failures = [503, 404]
    arrive(store, failure())
    deliver(store)
    table, listed = cli("webhook", "list").out, cli("webhook", "list", "--json").out
    assert "HTTP 503" in table and "given up" in table
    assert not any(text in table + listed for text in ("hunter2", secret, "R0R0"))
    hooks = json.loads(listed)
    counts = [(each["delivered"], len(each["pending"]), len(each["failed"])) for each in hooks]
    assert counts == [(0, 1, 0), (0, 0, 1), (1, 0, 0)]
    world.failures = [500]
    assert "HTTP 500" in cli("webhook", "test", hooks[0]["id"], code=1).err
    for each in hooks:
        cli("webhook", "remove", each["id"])
    assert not store.database.rows("SELECT * FROM deliveries") and not list(project.home.glob("webhooks*"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["add", "127.0.0.1/hook"], "not a valid webhook URL"),
        (["add", "ftp://127.0.0.1/hook"], "not a valid webhook URL"),
        (["add", "http://me:secret@127.0.0.1/"], "password"),
        (["add", "http://127.0.0.1/a\r\nb: c"], "not a valid webhook URL"),
        (["add", "http://127.0.0.1:99999/"], "not a valid webhook URL"),
        (["add", "http://127.0.0.1/", "--format", "pagerduty"], "--routing-key"),
        (["add", "http://127.0.0.1/", "--routing-key", "x"], "--format pagerduty"),
        (["remove", "wh_0"], "webhook list"),
        (["test"], "webhook add"),
    ],
)
def test_mistakes_are_explained(cli, project, arguments, said):
    assert said in cli("webhook", *arguments, code=2).err
    assert not project.home.exists()


def test_a_url_is_not_added_twice_and_a_bad_public_url_is_named(cli, hook, monkeypatch):
    webhook = hook()
    assert webhook.id in cli("webhook", "add", webhook.url, code=2).err
    monkeypatch.setenv("AGENT_REPLAY_PUBLIC_URL", "replay.example")
    assert "AGENT_REPLAY_PUBLIC_URL" in cli("webhook", "list", code=2).err


def test_run_and_verify_alert_with_no_collector(project, hook, world):
    hook(), hook("pagerduty")
    world.routes["/json"] = lambda handler: handler.send_json(503 if len(bodies(world)) == 1 else 200, {})
    project.write("agent.py", BUGGY)
    project.cli("run", "--capture", "agent.py", code=1)
    eventually(lambda: len(bodies(world)) == 2)  # the retry outlives the command
    project.edit("agent.py", "'b'", "'a'")
    project.cli("verify", "last", "--accept")
    eventually(lambda: len(world.requests) == 5)
    failed, retried, verified = bodies(world)
    assert failed == retried and failed["data"]["error_type"] == "KeyError"
    assert verified["type"] == "verify.finished" and verified["data"]["verdict"] == "passed"
    assert all(verified["data"][key] == failed["data"][key] for key in ("id", "label", "url", "failure"))
    assert [body["event_action"] for body in bodies(world, "/pagerduty")] == ["trigger", "resolve"]
    assert not any(b"Initech" in request.raw for request in world.requests)


def test_a_job_that_fails_alerts_while_its_worker_goes_on(project, hook, world):
    hook()
    source = """
        import contextlib, time
        import otel_agent_replay as agent_replay

        @agent_replay.capture()
        def work():
            raise KeyError("b")

        with contextlib.suppress(KeyError):
            work()
        time.sleep(600)
        """
    project.write("worker.py", source)
    with project.background("run", "--capture", "worker.py", until=lambda: bodies(world)):
        assert bodies(world)[0]["data"]["error_type"] == "KeyError"


def test_a_collector_alerts_across_a_kill_and_for_its_clients(project, store, hook, world, tmp_path):
    webhook, released = hook(), threading.Event()
    world.routes["/json"] = lambda handler: released.wait(60) and handler.send_json(200, {})
    with project.collector() as collector:
        assert http(f"{collector.url}/v1/traces", otlp_protobuf.encode(failure()), PROTOBUF)[0] == 200
        [first] = eventually(lambda: world.received("/json"))
        os.killpg(collector.pid, signal.SIGKILL)
    assert first.body["data"]["url"] == f"{collector.url}/runs/{first.body['data']['id']}"
    released.set()
    elapse(store, limits.ALERT_LEASE_SECONDS)
    with project.collector() as collector:
        eventually(lambda: not unsent(store, webhook))
        assert [each.headers["webhook-id"] for each in world.requests] == [first.headers["webhook-id"]] * 2

        client = {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_HOME": str(tmp_path / "client")}
        assert "local store" in project.cli("webhook", "add", f"{world.url}/client", env=client).stderr
        (project.dir / "old.pb").write_bytes(otlp_protobuf.encode(failure("history")))
        project.cli("import", "old.pb", env=client)
        project.write("agent.py", BUGGY)
        project.cli("run", "agent.py", code=1, env=client)
        project.cli("verify", "last", "--", "python", "agent.py", code=1, env=client)
        eventually(lambda: len(world.requests) >= 4 and not unsent(store, webhook))
    told = [(body["type"], body["data"]["agent"]) for body in bodies(world)[2:]]
    assert told == [("run.failed", "agent"), ("verify.finished", "agent")] and not world.received("/client")


def test_an_encrypted_copy_keeps_webhooks_sealed_and_repeats_nothing(
    cli, store, hook, world, tmp_path, monkeypatch
):
    webhook = hook(path="json/hunter2")
    arrive(store, told := failure("told"))
    deliver(store)
    arrive(store, failure("waiting"))
    key, copy = tmp_path / "key", tmp_path / "copy"
    key.write_text(encryption.new_key())
    cli("copy", str(copy), "--key-file", str(key))
    on_disk = b"".join(path.read_bytes() for path in copy.rglob("*") if path.is_file())
    assert not any(text.encode() in on_disk for text in ("hunter2", webhook.secret, '"waiting"'))
    monkeypatch.setenv("AGENT_REPLAY_KEY_FILE", str(key))
    with Store(str(copy)) as copied:
        arrive(copied, told)
        deliver(copied)
    assert [body["data"]["agent"] for body in bodies(world)] == ["told", "waiting"]
    assert Webhook(webhook.secret).verify(world.requests[1].raw, world.requests[1].headers)


def test_deleting_a_run_drops_its_alert(cli, store, hook):
    webhook = hook()
    arrive(store, gone := failure("gone"), failure("kept"))
    cli("delete", gone[0].trace_id)
    assert [each.event.data["agent"] for each in unsent(store, webhook)] == ["kept"]
    assert len(store.database.rows("SELECT * FROM announced")) == 1
