"""The flags that every command that replays a run takes."""

import argparse

from ...attempts.processes import Streams
from ...attempts.spec import ReplayOptions


def add_arguments(parser: argparse.ArgumentParser, *, with_earlier: bool = True) -> None:
    """Add the flags, and let a command for the agent follow `--`."""
    parser.set_defaults(after_dashes=[])
    group = parser.add_argument_group("replay flags", "A COMMAND after -- replaces the recorded one.")
    if with_earlier:
        earlier_help = "first replay the requests or jobs that the run's process handled before it"
        group.add_argument("--with-earlier", action="store_true", help=earlier_help)
    unconfined_help = "if this machine cannot confine the agent, go on without asking"
    group.add_argument("--unconfined", action="store_true", help=unconfined_help)


def options_from(arguments: argparse.Namespace, *, keep_stdout: bool = False) -> ReplayOptions:
    """Return the flags as options. With `keep_stdout`, the agent's stdout goes to stderr."""
    return ReplayOptions(
        command=arguments.after_dashes,
        with_earlier=arguments.with_earlier,
        streams=Streams(stdout=2) if keep_stdout else Streams(),
        unconfined=arguments.unconfined,
    )
