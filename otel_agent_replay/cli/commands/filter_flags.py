"""The flags that select runs, which `ls` shares with the commands that take many runs."""

import argparse
from datetime import datetime
from typing import TYPE_CHECKING

from ...errors import AgentReplayError

if TYPE_CHECKING:
    from ...store.query.search import Conditions

RUNS_HELP = "ids, `last`, files or folders of bundles, unless filters select the runs"
_FILTERS = ("failed", "agent", "session", "user", "release", "label", "grep", "where")


_ABOUT = """\
A run must fit every filter. A time T is an age (30m, 2h, 7d), a day (yesterday, 2026-03-01) or an ISO time,
and is local unless it names a zone."""


def add_period(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add `--today`, `--since` and `--until`, and return their group."""
    group = parser.add_argument_group("filters", _ABOUT)
    start = group.add_mutually_exclusive_group()
    start.add_argument("--today", dest="since", action="store_const", const="today", help="started today")
    start.add_argument("--since", metavar="T", help="started at T or later")
    group.add_argument("--until", metavar="T", help="started before T, or on the day T at the latest")
    return group


def add_conditions(parser: argparse.ArgumentParser) -> None:
    """Add all the flags that select runs."""
    group = add_period(parser)
    group.add_argument("--failed", action="store_true", help="failed")
    for flag, metavar, purpose in (
        ("--agent", "NAME", "of this agent"),
        ("--session", "ID", "of this session"),
        ("--user", "ID", "for this end user"),
        ("--release", "NAME", "of this release"),
        ("--label", "NAME", "with this label or root cause"),
        ("--grep", "TEXT", "with this text in a message, tool data, an error or a name, ignoring case"),
        ("--where", "SQL", "meeting this condition on the columns of the `runs` view"),
    ):
        group.add_argument(flag, metavar=metavar, help=purpose)


def has_conditions(arguments: argparse.Namespace) -> bool:
    """True if the user gave any flag that selects runs."""
    return any(getattr(arguments, name) not in (None, False) for name in ("since", "until", *_FILTERS))


def period(arguments: argparse.Namespace) -> tuple[datetime | None, datetime | None]:
    """Return the start and end that the user gave, each None if it was left out."""
    from ...backend.times import parse_time

    return (
        None if arguments.since is None else parse_time(arguments.since),
        None if arguments.until is None else parse_time(arguments.until, end=True),
    )


def conditions(arguments: argparse.Namespace) -> "Conditions":
    """Return the search conditions that the flags describe."""
    from ...store.query.search import Conditions

    return Conditions(*period(arguments), **{name: getattr(arguments, name) for name in _FILTERS})


def check_selection(arguments: argparse.Namespace) -> None:
    """Raise unless the user either named runs or gave conditions. Neither must not mean every run."""
    if bool(arguments.runs) == has_conditions(arguments):
        raise AgentReplayError(
            "Either name the runs, such as `last`, or select them with filters, such as --since 7d --failed."
        )


def selected_runs(arguments: argparse.Namespace) -> list[str]:
    """Return the runs in `arguments.runs`, with a folder's bundles, or else the stored runs that match."""
    from ...backend.selection import open_backend
    from ...verify.suite import expand_folders

    check_selection(arguments)
    if arguments.runs:
        return expand_folders(arguments.runs)
    if found := open_backend().list_runs(conditions(arguments)):
        return [each.trace_id for each in found]
    raise AgentReplayError("No run fits, so nothing was done. `agent-replay ls` takes the same filters.")
