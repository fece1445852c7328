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
from ...store.alerts.deliveries import AlertEvent, AlertType, Deliveries, Delivery, new_delivery_id, now_ms
from ...store.alerts.webhooks import Webhook, WebhookFormat, Webhooks
from ...store.store import Store
from .messages import SECRET_PREFIX
from .sender import send


@dataclass(frozen=True, slots=True)
class WebhookSummary:
    """A webhook, with its deliveries that are pending or were given up."""

    webhook: Webhook
    unsent: list[Delivery]


def add(url: str, format: WebhookFormat, routing_key: str | None) -> Webhook:
    """Add a webhook. For the JSON format, the result holds a new signing secret."""
    if not kinds.is_url(url):
        raise AgentReplayError(
            "That is not a valid webhook URL. Give one that starts with https:// or http://, "
            "and has no spaces, user or password in it."
        )
    if format != WebhookFormat.PAGERDUTY and routing_key is not None:
        raise AgentReplayError("--routing-key is for PagerDuty. Add --format pagerduty, or leave it out.")
    if format == WebhookFormat.PAGERDUTY and not re.fullmatch("[0-9A-Za-z]{32}", routing_key or ""):
        raise AgentReplayError(
            "PagerDuty needs --routing-key, with the 32 letters and digits that it shows as the "
            "Integration Key of a service's Events API v2 integration."
        )
    signing_secret = (
        SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode() if format == WebhookFormat.JSON else ""
    )
    webhook = Webhook("wh_" + os.urandom(4).hex(), format, url, routing_key or signing_secret, now_ms())
    # Catch up first, so that runs which failed before the webhook existed do not trigger it.
    with current_store(config.home(), create=True) as store:
        webhooks = Webhooks(store)
        for other in webhooks.all():
            if (other.url, other.format) == (url, format) and routing_key in (None, other.secret):
                raise AgentReplayError(
                    f"{other.id} sends there already. To replace it: agent-replay webhook remove {other.id}"
                )
        webhooks.add(webhook)
    return webhook


def list_webhooks() -> list[WebhookSummary]:
    """Return every webhook with its unsent deliveries."""
    with Store(config.home()) as store:
        webhooks, queue = Webhooks(store), Deliveries(store)
        if store.writable:
            webhooks.warn_if_lost()
        return [WebhookSummary(webhook, queue.unsent(webhook.id)) for webhook in webhooks.all()]


def remove(name: str) -> Webhook:
    """Remove the webhook with this id or URL, and return it."""
    with Store(config.home()) as store:
        [webhook] = _matching_webhooks(store, name)
        Webhooks(store).remove(webhook.id)
    return webhook


def send_samples(name: str | None) -> list[tuple[Webhook, str | None]]:
    """Send a sample alert to one webhook or to all, bypassing the queue.

    Returns each webhook with what went wrong, or with None if it accepted the sample.
    """
    with Store(config.home()) as store:
        webhooks, layout = _matching_webhooks(store, name), store.layout
    trace_id = "0" * 32
    data = {"id": replay_id(trace_id), "trace_id": trace_id, "agent": "sample-agent", "label": "crash"}
    sample = AlertEvent(
        AlertType.RUN_FAILED, trace_id, os.urandom(16).hex(), data | {"error_type": "KeyError", "test": True}
    )
    results = []
    for webhook in webhooks:
        problem = send(layout, webhook, Delivery(new_delivery_id(), sample, 1, now_ms())).problem
        if webhook.format == WebhookFormat.PAGERDUTY and not problem:  # resolve the sample incident
            resolution = sample._replace(type=AlertType.VERIFY_FINISHED)
            problem = send(layout, webhook, Delivery(new_delivery_id(), resolution, 1, now_ms())).problem
        results.append((webhook, problem))
    return results


def masked_url(url: str) -> str:
    """Return the URL without its path and query.

    A Slack URL's path is a secret, and so are others' queries.
    """
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}{'/***' if parts.path.strip('/') or parts.query else ''}"


def is_unencrypted(url: str) -> bool:
    """True if requests to this URL would leave the machine without TLS."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        return False
    try:
        return not ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname != "localhost"


def _matching_webhooks(store: Store, name: str | None) -> list[Webhook]:
    """Return the one webhook with this id or URL, or all of them if `name` is None."""
    matches = [each for each in Webhooks(store).all() if name in (None, each.id, each.url)]
    if not matches and name is None:
        raise AgentReplayError("There is no webhook yet. Add one: agent-replay webhook add URL")
    if not matches or (name is not None and len(matches) > 1):
        problem = "More than one webhook has that URL" if matches else "There is no such webhook"
        raise AgentReplayError(f"{problem}. Give an id from `agent-replay webhook list`.")
    return matches
