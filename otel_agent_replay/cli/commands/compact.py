"""`agent-replay compact`: merges the store's small files, and can rebuild it from its spans."""

import argparse
from contextlib import ExitStack

from ... import config
from ...errors import AgentReplayError
from ...view.text import count, size
from ...wire.terminal import print_status
from ..render import progress
from . import filter_flags

_EPILOG = """\
It is safe beside recorders and readers, and commands that read do it by themselves when small files pile up.
The filters select the runs that --rebuild derives again.

Example:
  AGENT_REPLAY_PRICES=prices.json agent-replay compact --rebuild --since 30d"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    rebuild = "first derive runs, steps, costs, labels and a lost catalog again from the stored spans"
    parser.add_argument("--rebuild", action="store_true", help=rebuild)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of a Dask scheduler")
    filter_flags.add_period(parser)


def run(arguments: argparse.Namespace) -> int:
    from ...admin.compaction import compact

    since, until = filter_flags.period(arguments)
    if (since or until) and not arguments.rebuild:
        raise AgentReplayError("A time selects the runs to rebuild. Add --rebuild, or leave it out.")
    if since and until and since >= until:
        raise AgentReplayError("--since is not before --until, so no run fits. Check both.")
    with ExitStack() as cleanup:
        spread = None
        if arguments.scheduler is not None:
            from ...fleet.client import connect_fleet

            cleanup.callback(progress.clear)
            fleet = cleanup.enter_context(connect_fleet(arguments.scheduler, progress.say))
            fleet.progress, spread = progress.report_parts, fleet.spread
        result = compact(rebuild=arguments.rebuild, since=since, until=until, spread=spread)
    if result is None:
        message = f"There is no store in {config.home()} yet, so there is nothing to compact."
    else:
        message = f"{result.location} holds {size(result.size)} in {count(result.segments, 'segment')}"
        message += (
            f", down from {result.segments_before:,}." if result.segments < result.segments_before else "."
        )
        if arguments.rebuild:
            message = f"Rebuilt from the stored spans. {message}"
    print_status(message)
    return 0
