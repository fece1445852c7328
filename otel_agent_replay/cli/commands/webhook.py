"""`agent-replay webhook`."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from ... import config
from ...model.run import replay_id
from ...view.text import visible

if TYPE_CHECKING:
    from ...admin.alerts.management import WebhookSummary

_EXAMPLES = """\
Examples:
  agent-replay webhook add https://example.com/hooks/agents
  agent-replay webhook add https://hooks.slack.com/services/T0/B0/KEY --format slack
  agent-replay webhook add https://events.pagerduty.com/v2/enqueue --format pagerduty --routing-key KEY
  agent-replay webhook test

A webhook hears of each failed run and each finished verification. No prompt or message is sent."""

_SHOWN = 20  # of each webhook's unsent deliveries, the newest


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    add = action("add", "add a receiver, and for JSON print its signing secret")
    add.add_argument("url", metavar="URL")
    add.add_argument("--format", choices=("json", "slack", "pagerduty"), default="json", help="default: json")
    add.add_argument("--routing-key", metavar="KEY", help="PagerDuty's integration key, or - to read stdin")
    listing = action("list", "list the webhooks, with their pending and failed deliveries")
    listing.add_argument("--json", action="store_true", help="print a JSON list")
    action("remove", "remove one, with all that waits for it").add_argument("id", metavar="ID")
    action("test", "send a sample to one, or to all; exits 1 if any fails").add_argument(
        "id", nargs="?", metavar="ID"
    )


def run(arguments: argparse.Namespace) -> int:
    from ...admin.alerts import management

    if config.server():
        _say(
            f"agent-replay: this acts on the local store, {config.home()}, not on the collector in "
            f"{config.server.origin}. For that one's alerts, run it on the collector's machine."
        )
    if arguments.action == "add":
        _add(arguments)
    elif arguments.action == "list":
        _list([_described(each) for each in management.listed()], arguments.json)
    elif arguments.action == "remove":
        _say(f"Removed {management.remove(arguments.id).id}.")
    else:
        results = management.try_out(arguments.id)
        for webhook, problem in results:
            outcome = f"failed: {problem}. Check the URL and the receiver." if problem else "took the sample."
            _say(f"{webhook.id} ({management.masked(webhook.url)}) {outcome}")
        return int(any(problem for _, problem in results))
    return 0


def _add(arguments: argparse.Namespace) -> None:
    from ...admin.alerts import management

    key = sys.stdin.readline().strip() if arguments.routing_key == "-" else arguments.routing_key
    webhook = management.add(arguments.url, arguments.format, key)
    _say(f"Added {webhook.id}. To send it a sample: agent-replay webhook test {webhook.id}")
    if management.travels_in_clear(webhook.url):
        _say("Its alerts cross the network unencrypted. Prefer an https:// URL.")
    if webhook.format == "json":
        _say("This is its signing secret, which is not shown again:")
        print(webhook.secret)


def _described(listed: "WebhookSummary") -> dict[str, Any]:
    from ...admin.alerts.management import masked
    from ...admin.alerts.messages import timestamp

    webhook = listed.webhook
    unsent: dict[str, list[dict[str, Any]]] = {"pending": [], "failed": []}
    for each in listed.unsent:
        unsent[each.state].append(
            {
                "id": each.id,
                "type": each.event.type,
                "run": replay_id(each.event.trace_id),
                "count": each.runs,
                "attempts": each.attempts,
                "next_attempt": timestamp(each.due_ms) if each.state == "pending" else None,
                "problem": each.problem,
            }
        )
    shown = {"id": webhook.id, "format": webhook.format, "url": masked(webhook.url)}
    return shown | {"created_at": timestamp(webhook.created_ms), "delivered": webhook.delivered} | unsent


def _list(webhooks: list[dict[str, Any]], as_json: bool) -> None:
    from ..render.output import Column, print_table, write_json

    if as_json:
        write_json(webhooks)
        return
    if not webhooks:
        _say("There is no webhook. Add one: agent-replay webhook add URL")
        return
    counts = [Column(title, right=True) for title in ("DELIVERED", "PENDING", "FAILED")]
    print_table(
        [Column("ID"), Column("FORMAT"), Column("URL", shrinks_to=20), *counts],
        [
            [each["id"], each["format"], each["url"]]
            + [f"{number:,}" for number in (each["delivered"], len(each["pending"]), len(each["failed"]))]
            for each in webhooks
        ],
    )
    rows = [
        [
            *(each["id"], state, one["type"], one["run"], f"{one['count']:,}", str(one["attempts"])),
            one["next_attempt"][:19] + "Z" if one["next_attempt"] else "given up",
            one["problem"] or "",
        ]
        for each in webhooks
        for state in ("pending", "failed")
        for one in each[state][-_SHOWN:]
    ]
    if rows:
        print()
        columns = [Column("WEBHOOK"), Column("STATE"), Column("EVENT", optional=True), Column("RUN")]
        columns += [Column(title, right=True, optional=True) for title in ("COUNT", "TRIES")]
        print_table([*columns, Column("NEXT TRY", optional=True), Column("PROBLEM", shrinks_to=16)], rows)


def _say(text: str) -> None:
    print(visible(text), file=sys.stderr)
