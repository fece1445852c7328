"""`agent-replay expect`: states what should hold of a run, and lists what does."""

import argparse
import math
import os
import shlex
import sys

from ...errors import AgentReplayError
from ...model.run import Status
from ...verify.expectations import Expectation, ExpectationKind
from ...verify.run_annotations import expect
from ...wire.terminal import visible
from ..render.output import paint, write_json

_EPILOG = """\
A run that breaks an expectation counts as failed, and `verify` passes only a fix that meets them all.
With no flag, it lists what is expected. Expectations accumulate, and are kept in the run's bundle.

Examples:
  agent-replay expect last --output 'Total: 89\\.50'
  agent-replay expect rpl_3f9c --no-tool delete_account --tool open_ticket
  agent-replay expect loop.bundle --no-label spin --tool search"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id or a prefix of one, `last`, or a bundle file")
    for flag, metavar, purpose in (
        ("--output", "REGEX", "what the agent prints matches this (if it prints nothing: its last answer)"),
        ("--answer", "REGEX", "the model's last answer matches this"),
        ("--tool", "NAME", "this tool is called"),
        ("--no-tool", "NAME", "this tool is not called"),
        ("--no-label", "NAME", "the rules of `classify` do not give it this label or root cause"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=purpose)
    parser.add_argument(
        "--no-write-after-denial", action="store_true", help="nothing is changed after a denied approval"
    )
    parser.add_argument("--max-steps", type=int, metavar="N", help="it takes at most N steps")
    parser.add_argument("--max-cost", type=float, metavar="USD", help="its model calls cost at most this")
    parser.add_argument("--clear", action="store_true", help="drop the earlier expectations")
    parser.add_argument("--json", action="store_true", help="print them as a JSON list")


def _expectations_from(arguments: argparse.Namespace) -> list[Expectation]:
    added = []
    for kind in ExpectationKind:  # each kind's value is the name of its flag's attribute
        given = getattr(arguments, kind)
        if kind == ExpectationKind.NO_WRITE_AFTER_DENIAL:
            added += [Expectation(kind)] if given else []
        elif not kind.is_limit:
            added += [Expectation(kind, value) for value in given]
        elif given is not None:
            if not 0 <= given < math.inf:
                raise AgentReplayError(f"--{kind.replace('_', '-')} must be a number from 0.")
            added.append(Expectation(kind, given))
    return added


def run(arguments: argparse.Namespace) -> int:
    result = expect(arguments.run, _expectations_from(arguments), clear=arguments.clear)
    broken = {breach.expectation: breach for breach in result.breaches}
    if arguments.json:
        write_json(
            [
                each._asdict()
                | {"holds": each not in broken, "step": broken[each].step if each in broken else None}
                for each in result.expectations
            ]
        )
    else:
        for each in result.expectations:
            if each in broken:
                print(f"{paint('broken', 'red')}  {visible(f'{each}, but {broken[each].evidence}')}")
            else:
                print(f"{paint('holds', 'green')}   {visible(str(each))}")
    sys.stdout.flush()
    run = result.target.run
    name = shlex.quote(arguments.run) if os.path.isfile(arguments.run) else run.id
    if not result.expectations:
        message = f"Nothing is expected of {name}. `agent-replay expect --help` has examples."
    elif not broken and run.status != Status.FAILED:
        message = (
            f"{name} meets all of this, so it does not count as failed. `verify` checks that it still does."
        )
    elif run.status != Status.FAILED and not any(each.is_positive for each in result.expectations):
        message = f"{name} counts as failed. Add --tool or --output, so that doing nothing cannot pass."
    else:
        message = f"{name} counts as failed. Check a fix with: agent-replay verify {name}"
    print(visible(message), file=sys.stderr)
    return 0
