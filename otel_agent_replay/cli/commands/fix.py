"""`agent-replay fix`."""

import argparse
import os
import shlex
import sys
import tempfile
from typing import TYPE_CHECKING

from ...edits.sources import CODE
from ...errors import AgentReplayError
from ...model.verdict import VerdictKind
from ...view.text import count
from ...wire.terminal import visible
from ..render.gate_view import render
from ..render.output import write_json
from .replay import confirm
from .verify import add_arguments, exit_code, options_from

if TYPE_CHECKING:
    from ...fix.job import FixAttempt, FixJob

_EPILOG = """\
Exits as `verify` does for the best candidate. Your files and git state are never changed.

Examples:
  agent-replay fix last --model gpt-4.1 -o fix.patch
  agent-replay fix last --with 'my-coding-agent --prompt-file "$AGENT_REPLAY_FAILURE"' --pr
  agent-replay fix crash.bundle --model claude-sonnet-4-5 --live -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "agent-replay fix RUN (--model M | --with COMMAND) [options] [-- COMMAND...]"
    parser.epilog = _EPILOG
    parser.set_defaults(after_dashes=[])
    parser.add_argument("run", metavar="RUN", help="an id or a prefix of one, `last`, or a bundle file")
    fixer = parser.add_mutually_exclusive_group(required=True)
    fixer.add_argument("--model", metavar="M", help="ask it at an OpenAI- or Anthropic-compatible endpoint")
    coding = "run this shell command in a copy of the project, with the failure on its stdin"
    fixer.add_argument("--with", dest="fixer", metavar="COMMAND", help=coding)
    parser.add_argument("--attempts", type=int, default=3, metavar="N", help="at most N (default: 3)")
    parser.add_argument("-o", "--output", metavar="PATCH", help="write the patch here, and not to stdout")
    parser.add_argument("--pr", action="store_true", help="open a pull or merge request once the gate opens")
    add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print each attempt's verdict and patch as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin import alerts
    from ...fix.job import FixJob, FixRequest

    _check(arguments)
    options = options_from(arguments)
    job = FixJob(
        FixRequest(arguments.run, arguments.model, arguments.fixer, arguments.pr, options), _warn, confirm
    )
    today = job.today()
    made = [today] if today.verdict.verdict == VerdictKind.PASSED else []
    try:
        if made:
            _say(
                f"agent-replay: today's code already passes {job.run.id}, so there is nothing to fix. "
                "If the run is wrong, say what should hold with `agent-replay expect`."
            )
            return 0
        _say(
            f"agent-replay: {job.run.id} with today's code: {today.verdict.verdict}. {today.verdict.summary}"
        )
        attempts = job.attempts(today.verdict)
        try:
            for number in range(1, arguments.attempts + 1):
                _say(f"\nagent-replay: attempt {number} of {arguments.attempts}")
                made.append(attempt := next(attempts))
                if attempt.patch:
                    _say(attempt.shown)
                    print(render(attempt.checked, options), file=sys.stderr)
                else:
                    _say(attempt.verdict.summary)
                if not exit_code([attempt.verdict], arguments.accept_cleared):
                    _deliver(job, attempt, arguments)
                    return 0
        finally:
            attempts.close()
        return _give_up(job, made, arguments)
    finally:
        alerts.send_waiting()
        if arguments.json and made:
            write_json([attempt.verdict.to_json() | {"patch": attempt.patch} for attempt in made])


def _check(arguments: argparse.Namespace) -> None:
    if arguments.attempts < 1:
        raise AgentReplayError("--attempts must be 1 or more.")
    if not (arguments.model or arguments.fixer or "").strip():
        raise AgentReplayError("Name a model with --model, or a coding agent's command with --with.")
    if (path := arguments.output) not in (None, "-"):
        exists, folder = os.path.exists(path), os.path.dirname(os.path.abspath(path))
        if not path or os.path.isdir(path) or not os.access(path if exists else folder, os.W_OK):
            raise AgentReplayError(f"The patch cannot be written to {path!r}. Choose another path for -o.")
        if exists and (
            path.endswith((*CODE, ".bundle")) or os.path.abspath(arguments.run) == os.path.abspath(path)
        ):
            raise AgentReplayError(f"-o takes the patch, which would replace {path}. Try -o fix.patch.")


def _deliver(job: "FixJob", attempt: "FixAttempt", arguments: argparse.Namespace) -> None:
    from ...wire.files import save_file

    patch = attempt.patch.encode(errors="surrogateescape")
    if arguments.output not in (None, "-"):
        save_file(arguments.output, [patch])
        _say(f"\nWrote the patch. Next: git apply {shlex.quote(arguments.output)}")
    elif not arguments.json:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    if arguments.pr:
        _say(f"Opened {job.publish(attempt, arguments.accept_cleared)}")


def _give_up(job: "FixJob", made: "list[FixAttempt]", arguments: argparse.Namespace) -> int:
    unopened = " No request was opened." if arguments.pr else ""
    _say(f"\nagent-replay: no patch passed in {count(len(made), 'attempt')}.{unopened}")
    cleared = [attempt for attempt in made if attempt.verdict.verdict == VerdictKind.CLEARED]
    name = arguments.run if os.path.isfile(arguments.run) else job.run.id
    if not cleared:
        _say(f"Next: agent-replay history {shlex.quote(name)}")
        return 1
    with tempfile.NamedTemporaryFile(prefix=f"{job.run.id}-", suffix=".patch", delete=False) as file:
        file.write(cleared[-1].patch.encode(errors="surrogateescape"))
    agent = ["--", *arguments.after_dashes] if arguments.after_dashes else []
    again = shlex.join(["agent-replay", "verify", name, "--patch", file.name, "--live", *agent])
    _say(f"One was cleared, which the recording cannot vouch for. Read it, and finish it live:\n  {again}")
    return exit_code([cleared[-1].verdict], False)


def _say(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def _warn(sentence: str) -> None:
    _say(f"agent-replay: {sentence}")
