"""`agent-replay compact`"""

import argparse
import sys
from contextlib import ExitStack

from ... import config
from ...errors import AgentReplayError
from ...view.text import count, size, visible
from ..render import progress
from . import filter_flags

_EXAMPLES = """\
Examples:
  agent-replay compact
  AGENT_REPLAY_PRICES=prices.json agent-replay compact --rebuild
  agent-replay compact --rebuild --since 2026-03-01 --until 2026-03-31 --scheduler tcp://dask:8786

It is safe beside recorders and readers, and reading commands do it by themselves
when small files pile up."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    rebuild = "first derive runs, steps, costs, labels and a lost catalog again from the stored spans"
    parser.add_argument("--rebuild", action="store_true", help=rebuild)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="work on the workers of a Dask scheduler")
    filter_flags.add_period(parser.add_argument_group("with --rebuild, only the runs that"))


def run(arguments: argparse.Namespace) -> int:
    from ...admin.compaction import compact

    since, until = filter_flags.period(arguments)
    if (since or until) and not arguments.rebuild:
        raise AgentReplayError("A time selects the runs to rebuild. Add --rebuild, or leave it out.")
    if since and until and since >= until:
        raise AgentReplayError("--since is not before --until, so no run fits. Check both.")
    with ExitStack() as held:
        spread = None
        if arguments.scheduler is not None:
            from ...fleet.client import connected

            held.callback(progress.clear)
            fleet = held.enter_context(connected(arguments.scheduler, progress.say))
            fleet.progress, spread = progress.of_parts, fleet.spread
        done = compact(rebuild=arguments.rebuild, since=since, until=until, spread=spread)
    if done is None:
        message = f"There is no store in {config.home()} yet, so there is nothing to compact."
    else:
        message = f"{done.home} holds {size(done.size)} in {count(done.segments, 'segment')}"
        message += f", down from {done.segments_before:,}." if done.segments < done.segments_before else "."
    print(
        visible(("Rebuilt from the stored spans. " if done and arguments.rebuild else "") + message),
        file=sys.stderr,
    )
    return 0
