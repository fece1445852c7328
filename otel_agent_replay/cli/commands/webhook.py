"""`agent-replay webhook`: adds, lists, removes and tests the receivers of alerts."""

import argparse
import sys
from typing import TYPE_CHECKING, TypedDict

from ... import config
from ...model.run import replay_id
from ...wire.terminal import print_status

if TYPE_CHECKING:
    from ...admin.alerts.management import WebhookSummary
    from ...store.alerts.deliveries import Delivery

_EPILOG = """\
A webhook is told of each failed run and each finished verification. No prompt or message is sent.
The command acts on this machine's store, even if AGENT_REPLAY_SERVER is set.

Examples:
  agent-replay webhook add https://hooks.slack.com/services/T0/B0/KEY --format slack
  agent-replay webhook test"""

_MAX_DELIVERIES_SHOWN = 20  # the table lists each webhook's newest pending and failed deliveries


class _DeliveryJson(TypedDict):
    """An unsent delivery, as `list --json` prints it."""

    id: str
    type: str
    run: str
    count: int
    attempts: int
    next_attempt: str | None
    problem: str | None


class _WebhookJson(TypedDict):
    """A webhook, as `list --json` prints it."""

    id: str
    format: str
    url: str
    created_at: str
    delivered: int
    pending: list[_DeliveryJson]
    failed: list[_DeliveryJson]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    add = action("add", "add a webhook, and for JSON print its signing secret once")
    add.add_argument("url", metavar="URL", help="where alerts are posted")
    add.add_argument(
        "--format",
        choices=("json", "slack", "pagerduty"),
        default="json",
        help="the form of an alert (default: json)",
    )
    add.add_argument("--routing-key", metavar="KEY", help="PagerDuty's integration key, or - to read stdin")
    listing = action("list", "list the webhooks, with their pending and failed deliveries")
    listing.add_argument("--json", action="store_true", help="print the list as JSON")
    action("remove", "remove a webhook and its pending deliveries").add_argument(
        "id", metavar="ID", help="an id from `webhook list`"
    )
    action("test", "send a sample alert once, and exit 1 if it fails").add_argument(
        "id", nargs="?", metavar="ID", help="an id from `webhook list` (default: every webhook)"
    )


def run(arguments: argparse.Namespace) -> int:
    from ...admin.alerts import management

    if config.server():
        print_status(
            f"agent-replay: this acts on the local store, {config.home()}, not on the collector in "
            f"{config.server.origin}. For that one's alerts, run it on the collector's machine."
        )
    if arguments.action == "add":
        _add(arguments)
    elif arguments.action == "list":
        _list([_webhook_json(each) for each in management.list_webhooks()], as_json=arguments.json)
    elif arguments.action == "remove":
        print_status(f"Removed {management.remove(arguments.id).id}.")
    else:
        results = management.send_samples(arguments.id)
        for webhook, problem in results:
            outcome = f"failed: {problem}. Check the URL and the receiver." if problem else "took the sample."
            print_status(f"{webhook.id} ({management.masked_url(webhook.url)}) {outcome}")
        return int(any(problem for _, problem in results))
    return 0


def _add(arguments: argparse.Namespace) -> None:
    from ...admin.alerts import management
    from ...store.alerts.webhooks import WebhookFormat

    key = sys.stdin.readline().strip() if arguments.routing_key == "-" else arguments.routing_key
    webhook = management.add(arguments.url, WebhookFormat(arguments.format), key)
    print_status(f"Added {webhook.id}. To send it a sample: agent-replay webhook test {webhook.id}")
    if management.is_unencrypted(webhook.url):
        print_status("Its alerts cross the network unencrypted. Prefer an https:// URL.")
    if webhook.format == WebhookFormat.JSON:
        print_status("This is its signing secret, which is not shown again:")
        print(webhook.secret)


def _webhook_json(summary: "WebhookSummary") -> _WebhookJson:
    from ...admin.alerts.management import masked_url
    from ...admin.alerts.messages import timestamp
    from ...store.alerts.deliveries import DeliveryState

    def delivery_json(delivery: "Delivery") -> _DeliveryJson:
        return _DeliveryJson(
            id=delivery.id,
            type=delivery.event.type,
            run=replay_id(delivery.event.trace_id),
            count=delivery.runs,
            attempts=delivery.attempts,
            next_attempt=timestamp(delivery.due_ms) if delivery.state == DeliveryState.PENDING else None,
            problem=delivery.problem,
        )

    webhook = summary.webhook
    return _WebhookJson(
        id=webhook.id,
        format=webhook.format,
        url=masked_url(webhook.url),
        created_at=timestamp(webhook.created_ms),
        delivered=webhook.delivered,
        pending=[delivery_json(each) for each in summary.unsent if each.state == DeliveryState.PENDING],
        failed=[delivery_json(each) for each in summary.unsent if each.state == DeliveryState.GIVEN_UP],
    )


def _list(webhooks: list[_WebhookJson], *, as_json: bool) -> None:
    from ..render.output import Column, print_table, write_json

    if as_json:
        write_json(webhooks)
        return
    if not webhooks:
        print_status("There is no webhook. Add one: agent-replay webhook add URL")
        return
    counts = [Column(title, right=True) for title in ("DELIVERED", "PENDING", "FAILED")]
    columns = [Column("ID"), Column("FORMAT"), Column("URL", shrinks_to=20), *counts]
    print_table(columns, list(map(_webhook_row, webhooks)))
    rows = [
        _delivery_row(webhook["id"], state, delivery)
        for webhook in webhooks
        for state, deliveries in [("pending", webhook["pending"]), ("failed", webhook["failed"])]
        for delivery in deliveries[-_MAX_DELIVERIES_SHOWN:]
    ]
    if rows:
        print()
        columns = [Column("WEBHOOK"), Column("STATE"), Column("EVENT", optional=True), Column("RUN")]
        columns += [Column(title, right=True, optional=True) for title in ("COUNT", "TRIES")]
        print_table([*columns, Column("NEXT TRY", optional=True), Column("PROBLEM", shrinks_to=16)], rows)


def _webhook_row(webhook: _WebhookJson) -> list[str]:
    counts = webhook["delivered"], len(webhook["pending"]), len(webhook["failed"])
    return [webhook["id"], webhook["format"], webhook["url"], *(f"{count:,}" for count in counts)]


def _delivery_row(webhook_id: str, state: str, delivery: _DeliveryJson) -> list[str]:
    next_attempt = delivery["next_attempt"]
    return [
        webhook_id,
        state,
        delivery["type"],
        delivery["run"],
        f"{delivery['count']:,}",
        str(delivery["attempts"]),
        next_attempt[:19] + "Z" if next_attempt else "given up",  # without the milliseconds
        delivery["problem"] or "",
    ]
