"""Builds the HTTP request of an alert for each webhook format.

Text from a trace needs no escaping here, because it was sanitised before the alert was queued.
"""

import base64
import hmac
import json
from typing import Any, NamedTuple

from ...model.run import moment
from ...store.alerts.deliveries import AlertType, Delivery
from ...store.alerts.webhooks import Webhook, WebhookFormat
from ...version import __version__

SECRET_PREFIX = "whsec_"


class WebhookRequest(NamedTuple):
    """What to post to a webhook's URL."""

    headers: dict[str, str]
    body: bytes


def request_for(webhook: Webhook, delivery: Delivery, base_url: str, now_ms: int) -> WebhookRequest | None:
    """Return the request for a delivery, or None if this format has no use for the event.

    `base_url` is the dashboard's address, for the link to the run.
    """
    event, data = delivery.event, dict(delivery.event.data)
    data["url"] = f"{base_url}/runs/{data.pop('page', data['id'])}"
    if event.type == AlertType.RUN_FAILED:
        data["count"] = delivery.runs
    data["failure"] = event.failure
    content: dict[str, Any] | None
    if webhook.format == WebhookFormat.SLACK:
        content = _slack_message(event.type, data)
    elif webhook.format == WebhookFormat.PAGERDUTY:
        content = _pagerduty_event(event.type, data, webhook.secret, timestamp(delivery.created_ms))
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
    if webhook.format == WebhookFormat.JSON:  # signed as the Standard Webhooks specification describes
        key, seconds = base64.b64decode(webhook.secret.removeprefix(SECRET_PREFIX)), str(now_ms // 1000)
        digest = hmac.digest(key, f"{delivery.id}.{seconds}.".encode() + body, "sha256")
        headers |= {
            "webhook-timestamp": seconds,
            "webhook-signature": "v1," + base64.b64encode(digest).decode(),
        }
    return WebhookRequest(headers, body)


def timestamp(time_ms: int) -> str:
    """Return the time in ISO 8601, in UTC with milliseconds."""
    return moment(time_ms * 10**6).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _headline(alert_type: AlertType, data: dict[str, Any]) -> str:
    if alert_type == AlertType.RUN_FAILED:
        text = f"{data['agent']} failed" + (f" {data['count']:,} times" if data["count"] > 1 else "")
    else:
        text = f"Verification of {data['agent']} ended as {data['verdict']}"
    if cause := ", ".join(filter(None, [data["label"], data["error_type"]])):
        text += f" ({cause})"
    return f"[Test] {text}" if data.get("test") else text


def _slack_message(alert_type: AlertType, data: dict[str, Any]) -> dict[str, Any]:
    headline = _headline(alert_type, data)
    line = f"<{data['url'].replace('&', '&amp;')}|{data['id']}>"
    line += f"  `agent-replay {'show' if alert_type == AlertType.RUN_FAILED else 'history'} {data['id']}`"
    return {
        "text": f"{headline}: {data['id']}",  # Slack shows this in notifications, in place of the blocks
        "unfurl_links": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": headline, "emoji": False}},
            {"type": "section", "text": {"type": "mrkdwn", "text": line, "verbatim": True}},
        ],
    }


def _pagerduty_event(
    alert_type: AlertType, data: dict[str, Any], routing_key: str, time: str
) -> dict[str, Any] | None:
    """Return the event that opens or resolves an incident, or None if the alert is about no failure."""
    if data["failure"] is None:
        return None
    incident = {"routing_key": routing_key, "dedup_key": f"agent-replay-{data['failure']}"}
    if alert_type != AlertType.RUN_FAILED:
        return incident | {"event_action": "resolve"}
    return incident | {
        "event_action": "trigger",
        "payload": {
            "summary": f"{_headline(alert_type, data)}: {data['id']}",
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
