"""The flags that have a model judge runs, which several commands share."""

import argparse
from typing import TYPE_CHECKING

from ...errors import AgentReplayError

if TYPE_CHECKING:
    from ...diagnose.criterion import Criterion


def add_arguments(parser: argparse.ArgumentParser, *, criterion: bool = True) -> None:
    """Add the flags. `criterion` is False for a command that judges only the criteria kept with a run."""
    group = parser.add_argument_group("judge flags")
    if criterion:
        criterion_help = "a sentence that should be true of a run"
        group.add_argument("--criterion", metavar="TEXT", action="append", help=criterion_help)
    group.add_argument("--judge", metavar="MODEL", help="send runs to this model, to judge their criteria")
    group.add_argument("--judge-window", type=int, metavar="TOKENS", help="the judge's context window")


def criterion_from(arguments: argparse.Namespace) -> "Criterion | None":
    """Return what the flags ask for, or None if they name no judge. Raise if the judge has no key."""
    text, *others = getattr(arguments, "criterion", None) or [None]
    if others:
        raise AgentReplayError("--criterion was given twice. Join the sentences, or add each with `expect`.")
    if arguments.judge is None:
        for flag, given in ("--criterion", text), ("--judge-window", arguments.judge_window):
            if given is not None:
                raise AgentReplayError(f"{flag} needs a model to judge the run. Add --judge MODEL.")
        return None
    from ...diagnose.criterion import Criterion
    from ...llm.client import connect

    criterion = Criterion(text, arguments.judge, arguments.judge_window)
    connect(criterion.judge)
    return criterion
