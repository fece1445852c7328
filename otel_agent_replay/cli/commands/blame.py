"""`agent-replay blame`: finds the step that decided a failure, by forking the run."""

import argparse

from ...blame.costs import DEFAULT_MAX_COST, Limits
from ...blame.run_blame import BlameOptions, blame_run
from ...blame.search import DEFAULT_MAX_FORKS
from ...errors import AgentReplayError
from ..render.blame_view import blame_lines
from ..render.dialogue import confirm, warn
from ..render.output import write_json
from . import criterion_flags, live_flags, replay_flags

_EPILOG = f"""\
It calls models for real, for up to about ${DEFAULT_MAX_COST:g} by default, and exits 0 whatever it finds.
After Ctrl-C or an inconclusive search, the same command goes on without paying twice.

Example:
  agent-replay blame last --criterion 'It cancels the order.' --judge gpt-4.1 --max-cost 2"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "agent-replay blame RUN [options] [-- COMMAND...]", _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    parser.add_argument(
        "--max-forks",
        type=int,
        default=DEFAULT_MAX_FORKS,
        metavar="N",
        help=f"stop after this many forks (default: {DEFAULT_MAX_FORKS})",
    )
    parser.add_argument("--json", action="store_true", help="print the finding as JSON")
    replay_flags.add_arguments(parser)
    live_flags.add_arguments(parser, samples=False)
    criterion_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.max_forks < 1:
        raise AgentReplayError("--max-forks must be a number above 0.")
    live = live_flags.live_options_from(arguments)
    options = BlameOptions(
        live=live,
        replay=replay_flags.options_from(arguments),
        limits=Limits(live.max_cost, arguments.max_forks),
        criterion=criterion_flags.criterion_from(arguments),
    )
    try:
        blame, blamed_run = blame_run(arguments.run, options, warn, confirm)
    except KeyboardInterrupt:
        warn("Interrupted. The same command goes on from here, without paying twice.")
        raise
    if arguments.json:
        write_json(blame.to_json())
    else:
        print("\n" + "\n".join(blame_lines(blame, blamed_run, arguments.run)))
    return 0
