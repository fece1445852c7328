"""`agent-replay ls`: lists runs, or groups the failed ones into problems."""

import argparse
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from ...errors import AgentReplayError
from ...model.run import Status
from ...view.text import count
from ...wire.terminal import print_status, visible
from . import filter_flags

if TYPE_CHECKING:
    from ...store.query.search import Conditions

_DEFAULT_LIMIT = 30
_HAS_PROBLEM = f"status = '{Status.FAILED}' OR signature IS NOT NULL"

_EPILOG = """\
CALLS counts model calls, and TOOLS counts tool calls. NOTE has the run's labels and its error.

Examples:
  agent-replay ls --today --failed
  agent-replay ls --user cus_841 --grep "refund order 1182"
  agent-replay ls --where "cost_usd > 0.5 and tool_calls = 0" --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    filter_flags.add_conditions(parser)
    parser.add_argument("--all", action="store_true", help="list replays and forks too")
    parser.add_argument(
        "--group", action="store_true", help="group failed or labelled runs into problems, and count them"
    )
    limit = f"list at most N, or all with 0 (default: {_DEFAULT_LIMIT}, or all with --json)"
    parser.add_argument("--limit", metavar="N", type=int, help=limit)
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...backend.selection import open_backend
    from ...store.query.search import Conditions
    from ..render.output import write_json
    from ..render.run_table import print_runs

    if (arguments.limit or 0) < 0:
        raise AgentReplayError("--limit cannot be negative. Give a number of runs, or 0 for all.")
    conditions = replace(filter_flags.conditions(arguments), replays=arguments.all)
    if arguments.group:
        return _list_problems(conditions, arguments)
    has_default_limit = arguments.limit is None and not arguments.json
    # One run more than is shown tells whether there are others.
    limit = _DEFAULT_LIMIT + 1 if has_default_limit else arguments.limit or None
    backend = open_backend()
    runs = backend.list_runs(replace(conditions, limit=limit))
    if arguments.json:
        write_json([each.to_json(steps=False) for each in runs])
    elif runs:
        print_runs(runs[:_DEFAULT_LIMIT] if has_default_limit else runs)
        if has_default_limit and len(runs) > _DEFAULT_LIMIT:
            sys.stdout.flush()
            print(f"These are the newest {_DEFAULT_LIMIT}. `--limit 0` lists them all.", file=sys.stderr)
    elif conditions != Conditions(replays=arguments.all):
        print("No run fits. Leave out a filter, or add --all to include replays.", file=sys.stderr)
    else:
        print(
            f"There is no run in {visible(backend.location)} yet.\n"
            "  agent-replay run agent.py        records your agent\n"
            "  agent-replay import --discover   finds the logs of Claude Code, Codex and Copilot\n"
            "  agent-replay demo                records an example, with no key or network",
            file=sys.stderr,
        )
        from ...ingest import unread_spans

        if backend.has_history(for_file=False) and (seen := unread_spans.describe_stored(backend.query)):
            print(seen, file=sys.stderr)
    return 0


def _list_problems(conditions: "Conditions", arguments: argparse.Namespace) -> int:
    from ...backend.selection import open_backend
    from ...diagnose.problems import problems
    from ..render.output import write_json
    from ..render.run_table import print_problems

    if not conditions.where:  # `problems` ignores the good runs, so they need not be fetched
        conditions = replace(conditions, where=_HAS_PROBLEM)
    groups = problems(open_backend().list_runs(conditions))
    limit = _DEFAULT_LIMIT if arguments.limit is None and not arguments.json else arguments.limit or None
    if arguments.json:
        write_json([problem.to_json() for problem in groups[:limit]])
    elif groups:
        print_problems(groups[:limit])
        sys.stdout.flush()
        runs = count(sum(len(problem.runs) for problem in groups), "run")
        more = " `--limit 0` lists them all." if limit and len(groups) > limit else ""
        next_step = f"Next: agent-replay classify {groups[0].runs[0].id}"
        print_status(f"{runs}, {count(len(groups), 'problem')}.{more} {next_step}")
    else:
        print("No run that fits has failed or has a label.", file=sys.stderr)
    return 0
