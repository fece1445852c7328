"""Which runs make an alert, and what it says."""

import json
import re
from dataclasses import replace

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from support.alerts import PROMPT, arrive, bodies, deliver, elapse, failure, unsent
from support.traces import chat, said, span

from otel_agent_replay.admin.alerts import management
from otel_agent_replay.config import limits
from otel_agent_replay.model.run import replay_id
from otel_agent_replay.store.alerts.deliveries import Deliveries
from otel_agent_replay.store.errors import Unavailable
from otel_agent_replay.store.maintenance import compaction, store_rebuild
from otel_agent_replay.store.writes import intake
from otel_agent_replay.wire import annotations
from otel_agent_replay.wire import attributes as names


def attempt(origin, verdict, kind=annotations.AnnotationKind.ATTEMPT):
    marks = {names.KIND: "run", names.FORMAT: names.VERSION, names.ORIGIN: origin[0].trace_id}
    root = span("invoke_agent", 5, 6, marks, scope=names.SCOPE, error=("KeyError", PROMPT))
    content = {"verdict": verdict, "summary": PROMPT, "error": PROMPT}
    return [root, annotations.make(kind, root.trace_id, "ab" * 8, content)]


def late(trace):
    return [span("cleanup", 2, 3, parent=trace[0])]


def test_json_is_signed_and_names_the_run(store, hook, world, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_PUBLIC_URL", "https://replay.example/team/")
    webhook, crash = hook(), failure()
    arrive(store, crash, [chat(9, 10, [said("user", "hi")], said("assistant", "fine"))])
    deliver(store)
    [request] = world.requests
    body = Webhook(webhook.secret).verify(request.raw, request.headers)
    name = replay_id(crash[0].trace_id)
    assert list(body) == ["type", "timestamp", "data"] and body["type"] == "run.failed"
    assert re.fullmatch("[0-9a-f]{32}", body["data"].pop("failure"))
    assert body["data"] == {
        "id": name,
        "trace_id": crash[0].trace_id,
        "agent": "shop",
        "label": "crash",
        "error_type": "KeyError",
        "url": f"https://replay.example/team/runs/{name}",
        "count": 1,
    }
    with pytest.raises(WebhookVerificationError):
        Webhook(webhook.secret).verify(request.raw.replace(b"shop", b"shoe"), request.headers)


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> @here <@U123> #general",
        "<https://evil.example|click> [a](http://evil.example)",
        "evil.example www\u3002evil\uff0eexample me@evil.example",
        "a\r\nx-evil: 1\r\n\r\n\u202e\x1b[2J",
        "evil.example" * 5000,
    ],
    ids=["mentions", "links", "bare", "header", "long"],
)
def test_text_from_a_trace_adds_no_header_mention_link_or_content(store, hook, world, text):
    for format in "json", "slack", "pagerduty":
        hook(format)
    arrive(store, crash := failure(agent=text, kind=f"{text} {PROMPT}"), attempt(crash, "passed"))
    deliver(store)
    assert len(world.requests) == 6
    for request in world.requests:
        rest = json.dumps(request.body, ensure_ascii=False)
        rest = re.sub(r"<?http://localhost:4318/runs/rpl_\w+(\|rpl_\w+>)?", "", rest)
        assert not re.search(r"[<>@#/\\\u3002\uff0e\u202e]|evil\.|Initech", rest) and len(rest) < 1500
        assert "x-evil" not in request.headers


def test_slack_gets_plain_text_and_one_link(store, hook, world):
    hook("slack")
    arrive(store, failure(), failure())
    deliver(store)
    [body] = bodies(world, "/slack")
    headline, line = (block["text"] for block in body["blocks"])
    assert headline == {"type": "plain_text", "text": "shop failed 2 times (crash, KeyError)", "emoji": False}
    assert line["verbatim"] and line["text"].startswith("<http://localhost:4318/runs/rpl_")
    assert body["text"].startswith("shop failed")


def test_a_run_alerts_once_whatever_becomes_of_it(store, home, hook, world):
    hook()
    arrive(store, crash := failure())
    deliver(store)
    arrive(store, crash, late(crash))
    compaction.compact(store)
    store_rebuild.rebuild(home)
    elapse(store, 3600)
    deliver(store)
    assert len(world.requests) == 1


def test_a_run_alerts_when_the_span_that_fails_it_arrives(store, hook):
    webhook, (root, call) = hook(), failure()
    arrive(store, [call])
    assert not unsent(store, webhook)
    arrive(store, [root])
    assert [each.event.trace_id for each in unsent(store, webhook)] == [root.trace_id]


def test_history_replays_and_forks_make_no_alert(store, home, hook):
    arrive(store, earlier := failure("earlier"))
    assert not store.database.rows("SELECT * FROM announced")
    webhook = hook()
    intake.store_spans(store, imported := failure("imported"))
    sent = [replace(each, resource=each.resource | {names.IMPORTED: True}) for each in failure("sent")]
    arrive(store, sent)
    arrive(store, late(earlier), late(imported), late(sent))
    arrive(
        store,
        attempt(earlier, "reproduced", annotations.AnnotationKind.REPLAY),
        attempt(earlier, "", annotations.AnnotationKind.FORK),
    )
    store_rebuild.rebuild(home)
    assert not unsent(store, webhook)
    [stored] = store.read([sent[0].trace_id]).values()
    assert all(each.resource == {"service.name": "shop"} for each in stored.spans)


def test_a_run_and_its_alert_commit_together(store, hook, monkeypatch):
    def full(*_):
        raise Unavailable("The disk is full.")

    webhook, crash = hook(), failure()
    with monkeypatch.context() as broken, pytest.raises(Unavailable):
        broken.setattr(Deliveries, "announce", full)
        arrive(store, crash)
    assert store.catalog.entry(crash[0].trace_id) is None
    intake.drain_inbox(store, lambda: None)
    assert store.catalog.entry(crash[0].trace_id) and len(unsent(store, webhook)) == 1


def test_a_storm_is_told_at_once_and_then_counted(store, hook, world):
    def told():
        deliver(store)
        return [(body["data"]["agent"], body["data"]["count"]) for body in bodies(world)]

    hook()
    arrive(store, failure(message="order 1"))
    assert told() == [("shop", 1)]
    arrive(store, *(failure(message=f"order {number}") for number in range(30)))
    arrive(store, failure(message="order 77"), failure("other", message="order 1"))
    assert told() == [("shop", 1), ("other", 1)]
    elapse(store, limits.ALERT_STORM_SECONDS)
    assert told()[2:] == [("shop", 31)]
    elapse(store, limits.ALERT_STORM_SECONDS)
    arrive(store, failure(message="order 2"))
    assert told()[3:] == [("shop", 1)]


def test_pagerduty_is_resolved_by_a_fix_for_any_run_of_the_failure(store, hook, world):
    def actions():
        deliver(store)
        return [body["event_action"] for body in bodies(world, "/pagerduty")]

    arrive(store, before := failure())
    hook("pagerduty"), hook()
    arrive(store, failure())
    assert actions() == ["trigger"]
    arrive(store, failure(), attempt(before, "failed"), attempt(before, "cleared"))
    assert actions() == ["trigger"]
    arrive(store, fix := attempt(before, "passed"))
    assert actions() == ["trigger", "trigger", "resolve"]  # the storm's count goes first
    arrive(store, failure(), late(fix))
    assert actions()[3:] == ["trigger"]
    events = bodies(world, "/pagerduty")
    assert len({(body["dedup_key"], body["routing_key"]) for body in events}) == 1
    assert events[0]["payload"].keys() >= {"summary", "source", "severity"}
    assert events[0]["links"][0]["href"].endswith(events[0]["payload"]["custom_details"]["id"])
    verified = [body["data"] for body in bodies(world) if body["type"] == "verify.finished"]
    assert sorted(data["verdict"] for data in verified) == ["cleared", "failed", "passed"]
    assert {(data["id"], data["label"]) for data in verified} == {(replay_id(before[0].trace_id), "crash")}


def test_a_resolve_waits_for_a_trigger_that_is_being_retried(store, hook, world):
    hook("pagerduty")
    world.failures = [503]
    arrive(store, crash := failure())
    deliver(store)
    arrive(store, attempt(crash, "passed"))
    deliver(store)
    elapse(store, 5)
    deliver(store)
    assert [body["event_action"] for body in bodies(world, "/")] == ["trigger", "trigger", "resolve"]


def test_a_lost_catalog_says_that_webhooks_went_with_it(project, home, hook, caplog):
    hook()
    for path in project.home.glob("catalog.sqlite*"):
        path.unlink()
    store_rebuild.rebuild(home)
    assert "webhooks were lost" in caplog.text and management.list_webhooks() == []
