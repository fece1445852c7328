"""The flags that select runs, which `ls`, `verify` and `compact` share."""

import argparse
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...store.query.search import Conditions

_FILTERS = ("failed", "agent", "session", "user", "release", "label", "grep", "where")


def add_period(parser: argparse._ActionsContainer) -> None:
    """Add `--today`, `--since` and `--until`."""
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--today", dest="since", action="store_const", const="today", help="since local midnight"
    )
    start.add_argument("--since", metavar="T", help="started at T or later")
    parser.add_argument("--until", metavar="T", help="started before T, or on the day T at the latest")


def add_conditions(parser: argparse._ActionsContainer) -> None:
    """Add all the flags that select runs."""
    add_period(parser)
    parser.add_argument("--failed", action="store_true", help="failed runs only")
    parser.add_argument("--agent", metavar="NAME", help="of this agent")
    parser.add_argument("--session", metavar="ID", help="of this session")
    parser.add_argument("--user", metavar="ID", help="for this end user")
    parser.add_argument("--release", metavar="NAME", help="of this release")
    parser.add_argument("--label", metavar="NAME", help="with this label or root cause")
    parser.add_argument(
        "--grep", metavar="TEXT", help="with this text, in any case, in a message, tool data or error"
    )
    parser.add_argument("--where", metavar="SQL", help="a condition on the columns of the `runs` view")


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
