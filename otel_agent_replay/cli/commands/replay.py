"""`agent-replay replay`: runs the agent again offline, and reports whether it matches its recording."""

import argparse
import json
import os
import shlex
import sys

from ...attempts.replay import replay
from ...attempts.target import find
from ...backend.replay_notes import keep_verdict
from ...model.verdict import VerdictKind
from ..render import dialogue
from ..render.verdict_view import render
from . import replay_flags

_EPILOG = """\
It exits 0 if the run was reproduced, even as a crash, and 1 if it diverged.

Examples:
  agent-replay replay last --break-at 4
  agent-replay replay crash.bundle -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "agent-replay replay RUN [options] [-- COMMAND...]", _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    tool_help = "run this tool's code, and answer the calls that it makes from the recording"
    parser.add_argument("--run-tool", action="append", default=[], metavar="NAME", help=tool_help)
    parser.add_argument("--break-at", type=int, metavar="N", help="open pdb where your code takes step N")
    parser.add_argument("--pdb", action="store_true", help="open pdb at a crash or a divergence")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    replay_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    options = replay_flags.options_from(arguments, keep_stdout=arguments.json)
    options.run_tools = arguments.run_tool
    options.break_at, options.post_mortem = arguments.break_at, arguments.pdb
    warned = []

    def warn(warning: str) -> None:
        warned.append(warning)
        dialogue.warn(warning)

    target = find(arguments.run)
    verdict = replay(target, options, warn, dialogue.confirm)
    if options.break_at is None:  # a debugger may have changed anything
        keep_verdict(target.run, verdict, is_file=os.path.isfile(arguments.run))
    name = shlex.quote(dialogue.name_to_type(arguments.run, target.run.id))
    notes = [note for note in verdict.notes if note not in warned]
    has_pdb = target.capabilities.can_use_pdb
    print(render(verdict, name, options.command, notes, has_pdb=has_pdb), file=sys.stderr)
    if arguments.json:
        print(json.dumps(verdict.to_json(), indent=2))
    return 0 if verdict.verdict == VerdictKind.REPRODUCED else 1
