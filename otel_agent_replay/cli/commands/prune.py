"""`agent-replay prune`"""

import argparse

from ...view.text import count

_EXAMPLES = """\
Examples:
  agent-replay prune --older-than 30d --dry-run
  agent-replay prune --older-than 7d --agent support
  AGENT_REPLAY_RETENTION_DAYS=90 agent-replay prune

Held runs stay. This cannot be undone, and the store will not take the runs in again."""

_KEPT = {
    "held": "held",
    "recording": "still being recorded",
    "needed": "needed by a run that stays",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    age = "such as 12h, 30d or 8w. By default, the windows of the settings"
    parser.add_argument("--older-than", metavar="AGE", help=age)
    parser.add_argument("--agent", metavar="NAME", help="only this agent's runs")
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and erase nothing")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin.retention.operations import prune
    from ..render.erasure_view import print_erasure

    report = prune(arguments.older_than, arguments.agent, dry_run=arguments.dry_run)
    notes = [
        f"Kept {count(kept, 'older run')}: {why}."
        for key, why in _KEPT.items()
        if (kept := report["kept"][key])
    ]
    if not report["has_window"]:
        notes.append("No window applies, so nothing expires. Give --older-than 30d, or set retention_days.")
    print_erasure(report, notes, as_json=arguments.json)
    return 0
