"""Failures as a collector gets them, and their alerts sent in this process."""

from otel_agent_replay.admin.alerts.sender import send_next
from otel_agent_replay.store.alerts.deliveries import Deliveries
from otel_agent_replay.store.alerts.webhooks import Webhooks
from otel_agent_replay.store.writes import inbox, intake
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf
from support.traces import chat, said, span

PROMPT = "the merger with Initech"


def failure(agent="shop", kind="KeyError", message=PROMPT):
    """The spans of a run that crashed after one model call. The root is first."""
    named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
    stack = f'Traceback (most recent call last):\n  File "shop.py", line 3, in main\n{kind}: {message}'
    root = span("invoke_agent", 0, 3, named, error=(kind, message, stack))
    return [root, chat(1, 2, [said("user", PROMPT)], said("assistant", PROMPT), parent=root)]


def arrive(store, *traces):
    inbox.put(store.layout, "traces", otlp_protobuf.encode([each for trace in traces for each in trace]))
    intake.drain_inbox(store, lambda: None)


def deliver(store):
    for webhook in Webhooks(store).all():
        while send_next(store, webhook):
            pass


def unsent(store, webhook):
    return Deliveries(store).unsent(webhook.id)


def elapse(store, seconds):
    """Moves the queue's times into the past."""
    step = seconds * 1000
    store.database.change("UPDATE deliveries SET due_ms = due_ms - ?, opens_ms = opens_ms - ?", step, step)
    store.database.change("UPDATE webhooks SET paused_until_ms = paused_until_ms - ?", step)


def bodies(world, path="/json"):
    return [request.body for request in world.received(path)]
