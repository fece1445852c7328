"""The request for each kind of receiver. Text from a trace was made inert before it was queued."""

import base64
import hmac
import json
from typing import Any

from ...model.run import moment
from ...store.alerts.deliveries import FAILED_RUN, Delivery
from ...store.alerts.webhooks import Webhook
from ...version import __version__

SECRET_PREFIX = "whsec_"


def request_for(
    webhook: Webhook, delivery: Delivery, base: str, now: int
) -> tuple[dict[str, str], bytes] | None:
    """Its headers and body. None for an event that means nothing to this kind of receiver."""
    event, data = delivery.event, dict(delivery.event.data)
    data["url"] = f"{base}/runs/{data.pop('page', data['id'])}"
    if event.type == FAILED_RUN:
        data["count"] = delivery.runs
    data["failure"] = event.failure
    content: dict[str, Any] | None
    if webhook.format == "slack":
        content = _slack(event.type, data)
    elif webhook.format == "pagerduty":
        content = _pagerduty(event.type, data, webhook.secret, timestamp(delivery.created_ms))
    else:
        content = {"type": event.type, "timestamp": timestamp(delivery.created_ms), "data": data}
    if content is None:
        return None
    body = json.dumps(content, separators=(",", ":")).encode()
    headers = {
        "content-type": "application/json",
        "user-agent": f"agent-replay/{__version__}",
        "webhook-id": delivery.id,
    }
    if webhook.format == "json":
        key, seconds = base64.b64decode(webhook.secret.removeprefix(SECRET_PREFIX)), str(now // 1000)
        digest = hmac.digest(key, f"{delivery.id}.{seconds}.".encode() + body, "sha256")
        headers |= {
            "webhook-timestamp": seconds,
            "webhook-signature": "v1," + base64.b64encode(digest).decode(),
        }
    return headers, body


def timestamp(time_ms: int) -> str:
    return moment(time_ms * 10**6).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _headline(kind: str, data: dict[str, Any]) -> str:
    if kind == FAILED_RUN:
        text = f"{data['agent']} failed" + (f" {data['count']:,} times" if data["count"] > 1 else "")
    else:
        text = f"Verification of {data['agent']} ended as {data['verdict']}"
    why = ", ".join(filter(None, [data["label"], data["error_type"]]))
    return f"{'[Test] ' if data.get('test') else ''}{text}{why and f' ({why})'}"


def _slack(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    headline = _headline(kind, data)
    line = f"<{data['url'].replace('&', '&amp;')}|{data['id']}>"
    line += f"  `agent-replay {'show' if kind == FAILED_RUN else 'history'} {data['id']}`"
    return {
        "text": f"{headline}: {data['id']}",  # for notifications
        "unfurl_links": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": headline, "emoji": False}},
            {"type": "section", "text": {"type": "mrkdwn", "text": line, "verbatim": True}},
        ],
    }


def _pagerduty(kind: str, data: dict[str, Any], routing_key: str, time: str) -> dict[str, Any] | None:
    if data["failure"] is None:
        return None
    address = {"routing_key": routing_key, "dedup_key": f"agent-replay-{data['failure']}"}
    if kind != FAILED_RUN:
        return address | {"event_action": "resolve"}
    return address | {
        "event_action": "trigger",
        "payload": {
            "summary": f"{_headline(kind, data)}: {data['id']}",
            "source": data["agent"],
            "severity": "info" if data.get("test") else "error",
            "timestamp": time,
            "class": data["label"] or "failed",
            "custom_details": data,
        },
        "client": "agent-replay",
        "client_url": data["url"],
        "links": [{"href": data["url"], "text": data["id"]}],
    }
