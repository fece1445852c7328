"""`agent-replay prune`: erases the runs that have expired."""

import argparse

from ...view.text import count

_EPILOG = """\
Held runs stay, and an agent with a longer retention window of its own keeps it, unless --agent names it.
This cannot be undone, and the store will not take the runs in again.

Example:
  agent-replay prune --older-than 30d --dry-run"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    age = "an age such as 12h, 30d or 8w (default: the retention settings)"
    parser.add_argument("--older-than", metavar="AGE", help=age)
    parser.add_argument("--agent", metavar="NAME", help="erase only this agent's runs")
    parser.add_argument("--dry-run", action="store_true", help="only list what would be erased")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin.backend import open_admin_backend
    from ..render.erasure_view import print_erasure

    report = open_admin_backend().prune(
        older_than=arguments.older_than, agent=arguments.agent, dry_run=arguments.dry_run
    )
    kept_by_reason = {
        "held": report.kept.held,
        "still being recorded": report.kept.recording,
        "needed by a run that stays": report.kept.needed,
    }
    notes = [f"Kept {count(kept, 'older run')}: {reason}." for reason, kept in kept_by_reason.items() if kept]
    if not report.has_window:
        notes.append("No window applies, so nothing expires. Give --older-than 30d, or set retention_days.")
    print_erasure(report, notes, as_json=arguments.json)
    return 0
