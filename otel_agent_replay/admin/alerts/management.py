"""Adds, lists, removes and tests the local store's webhooks."""

import base64
import ipaddress
import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from ... import config
from ...backend.catch_up import current_store
from ...config import kinds
from ...errors import AgentReplayError
from ...model.run import replay_id
from ...store.alerts.deliveries import (
    FAILED_RUN,
    FINISHED_VERIFY,
    AlertEvent,
    Deliveries,
    Delivery,
    new_id,
    now_ms,
)
from ...store.alerts.webhooks import Webhook, Webhooks
from ...store.store import Store
from .messages import SECRET_PREFIX
from .sender import send


@dataclass(frozen=True, slots=True)
class WebhookSummary:
    webhook: Webhook
    unsent: list[Delivery]


def add(url: str, format: str, routing_key: str | None) -> Webhook:
    if not kinds.is_url(url):
        raise AgentReplayError(
            "That is no webhook URL. Give one that starts with https:// or http://, "
            "and has no spaces, user or password in it."
        )
    if format != "pagerduty" and routing_key is not None:
        raise AgentReplayError("--routing-key is for PagerDuty. Add --format pagerduty, or leave it out.")
    if format == "pagerduty" and not re.fullmatch("[0-9A-Za-z]{32}", routing_key or ""):
        raise AgentReplayError(
            "PagerDuty needs --routing-key, with the 32 letters and digits that it shows as the "
            "Integration Key of a service's Events API v2 integration."
        )
    signing = SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode() if format == "json" else ""
    webhook = Webhook("wh_" + os.urandom(4).hex(), format, url, routing_key or signing, now_ms())
    # What waits is taken in first, as runs from before the webhook are no news to it.
    with current_store(config.home(), create=True) as store:
        webhooks = Webhooks(store)
        for other in webhooks.all():
            if (other.url, other.format) == (url, format) and routing_key in (None, other.secret):
                raise AgentReplayError(
                    f"{other.id} sends there already. To replace it: agent-replay webhook remove {other.id}"
                )
        webhooks.add(webhook)
    return webhook


def listed() -> list[WebhookSummary]:
    with Store(config.home()) as store:
        webhooks, queue = Webhooks(store), Deliveries(store)
        if store.writable:
            webhooks.warn_if_lost()
        return [WebhookSummary(webhook, queue.unsent(webhook.id)) for webhook in webhooks.all()]


def remove(name: str) -> Webhook:
    with Store(config.home()) as store:
        [webhook] = _chosen(store, name)
        Webhooks(store).remove(webhook.id)
    return webhook


def try_out(name: str | None) -> list[tuple[Webhook, str | None]]:
    """Sends each webhook a sample at once, past the queue. Gives each with what went wrong."""
    with Store(config.home()) as store:
        webhooks, layout = _chosen(store, name), store.layout
    trace_id = "0" * 32
    data = {"id": replay_id(trace_id), "trace_id": trace_id, "agent": "sample-agent", "label": "crash"}
    sample = AlertEvent(
        FAILED_RUN, trace_id, os.urandom(16).hex(), data | {"error_type": "KeyError", "test": True}
    )
    results = []
    for webhook in webhooks:
        problem = send(layout, webhook, Delivery(new_id(), sample, 1, now_ms())).problem
        if webhook.format == "pagerduty" and not problem:  # or its incident would stay open
            fixed = sample._replace(type=FINISHED_VERIFY)
            problem = send(layout, webhook, Delivery(new_id(), fixed, 1, now_ms())).problem
        results.append((webhook, problem))
    return results


def masked(url: str) -> str:
    """A Slack URL's path is its password, and others keep one in the query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}{'/***' if parts.path.strip('/') or parts.query else ''}"


def travels_in_clear(url: str) -> bool:
    parts = urlsplit(url)
    if parts.scheme == "https":
        return False
    try:
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname != "localhost"


def _chosen(store: Store, name: str | None) -> list[Webhook]:
    found = [each for each in Webhooks(store).all() if name in (None, each.id, each.url)]
    if not found and name is None:
        raise AgentReplayError("There is no webhook yet. Add one: agent-replay webhook add URL")
    if not found or (name is not None and len(found) > 1):
        how = "More than one webhook has that URL" if found else "There is no such webhook"
        raise AgentReplayError(f"{how}. Give an id from `agent-replay webhook list`.")
    return found
