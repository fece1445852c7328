"""Retries, leases, and receivers that misbehave."""

import threading
import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook
from support.alerts import arrive, deliver, elapse, failure, unsent
from support.project import eventually, free_port

from otel_agent_replay.admin.alerts import management
from otel_agent_replay.admin.alerts.sender import AlertSender
from otel_agent_replay.config import limits
from otel_agent_replay.store.alerts.deliveries import Deliveries, now_ms
from otel_agent_replay.store.store import Store


def test_retries_back_off_with_the_same_id_and_body_and_then_give_up(store, hook, world):
    webhook, waits = hook(), []
    world.failures = [500] * 99
    arrive(store, failure())
    for _ in range(limits.ALERT_ATTEMPTS + 2):
        deliver(store)
        waits.append(unsent(store, webhook)[0].due_ms - now_ms())
        elapse(store, 8 * 3600)
    assert waits[0] < 3000 and waits[1:8] == sorted(waits[1:8])
    assert sum(waits[: limits.ALERT_ATTEMPTS - 1]) > 20 * 3_600_000
    assert len(world.requests) == limits.ALERT_ATTEMPTS
    assert len({(request.headers["webhook-id"], request.raw) for request in world.requests}) == 1
    assert Webhook(webhook.secret).verify(world.requests[-1].raw, world.requests[-1].headers)
    assert [(each.state, each.problem) for each in unsent(store, webhook)] == [("failed", "HTTP 500")]


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_pauses_the_whole_webhook(store, hook, world, is_date):
    hook()
    wait = formatdate(time.time() + 600, usegmt=True) if is_date else "600"
    world.routes["/json"] = lambda handler: handler.send_json(429, {}, {"retry-after": wait})
    arrive(store, failure("one"), failure("two"))
    deliver(store)
    elapse(store, 400)
    deliver(store)
    assert len(world.requests) == 1
    world.routes.clear()
    elapse(store, 201)
    deliver(store)
    assert len(world.requests) == 3


@pytest.mark.parametrize(("status", "tried"), [(None, 1), (429, 1), (502, 1), (503, 1), (504, 1), (500, 3)])
def test_a_receiver_that_is_down_gets_one_try_at_a_time(store, hook, world, status, tried):
    webhook = hook() if status else management.add(f"http://127.0.0.1:{free_port()}/", "json", None)
    world.failures = [status] * 3
    arrive(store, *map(failure, "abc"))
    store.database.change("UPDATE deliveries SET attempts = 9 WHERE place = 1")  # its next try is hours away
    deliver(store)
    assert sum(bool(each.problem) for each in unsent(store, webhook)) == tried
    assert Deliveries(store).retries_before(now_ms() + 60_000), "a courier stays for the others"
    elapse(store, 30)
    assert Deliveries(store).ready(now_ms()) == [webhook.id]


@pytest.mark.parametrize(
    ("format", "status", "state"),
    [
        ("json", 404, "pending"),
        ("json", 410, "failed"),
        ("slack", 403, "failed"),
        ("pagerduty", 400, "failed"),
        ("json", 307, "pending"),
    ],
)
def test_a_refusal_is_final_only_where_it_is_meant_so(store, hook, world, format, status, state):
    webhook, headers = hook(format), {"location": f"{world.url}/elsewhere", "retry-after": "soon"}
    world.routes[f"/{format}"] = lambda handler: handler.send_json(status, {}, headers)
    arrive(store, failure())
    deliver(store)
    assert [each.state for each in unsent(store, webhook)] == [state]
    assert [request.path for request in world.requests] == [f"/{format}"]


def test_an_answer_that_never_ends_is_cut_off(store, hook, world, monkeypatch):
    def drip(handler):
        handler.wfile.write(b"HTTP/1.1 ")
        while True:
            handler.wfile.write(b" ")
            time.sleep(0.02)

    monkeypatch.setattr(limits, "ALERT_SECONDS", 0.3)
    webhook, world.routes["/json"] = hook(), drip
    arrive(store, failure())
    deliver(store)
    assert unsent(store, webhook)[0].problem == "no answer within 0.3 seconds"


def test_a_stuck_or_dead_receiver_holds_up_no_other(store, home, hook, world):
    released, sender = threading.Event(), AlertSender(home)
    world.routes["/stuck"] = lambda handler: released.wait(60) and handler.send_json(200, {})
    stuck, dead = hook(path="stuck"), management.add(f"http://127.0.0.1:{free_port()}/", "json", None)
    hook()
    for count, agent in enumerate("abc", 1):
        arrive(store, failure(agent))
        eventually(lambda count=count: (sender.dispatch(), len(world.received("/json")))[1] == count)
    assert len(unsent(store, stuck)) == 3
    assert eventually(lambda: unsent(store, dead)[0].problem) == "Connection refused"
    released.set()
    eventually(lambda: (sender.dispatch(), not unsent(store, stuck))[1])  # its request may have timed out
    sender.stop(10)


def test_senders_that_share_a_store_send_each_alert_once(store, home, hook, world):
    def send():
        with Store(home) as own:
            deliver(own)

    hook()
    arrive(store, *(failure(f"agent{number}") for number in range(20)))
    threads = [threading.Thread(target=send) for _ in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert len({request.headers["webhook-id"] for request in world.requests}) == len(world.requests) == 20


def test_a_sender_that_outlives_its_lease_cannot_undo_the_next(store, hook):
    webhook, queue = hook(), Deliveries(store)
    arrive(store, failure())
    stale = queue.lease(webhook.id, now_ms())
    assert queue.lease(webhook.id, now_ms()) is None
    elapse(store, limits.ALERT_LEASE_SECONDS)
    deliver(store)
    queue.record_attempt(webhook.id, stale, now_ms(), problem="late", retry_at=1, pause_ms=0)
    assert not unsent(store, webhook)
