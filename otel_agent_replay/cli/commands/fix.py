"""`agent-replay fix`."""

import argparse
import os
import shlex
import sys
import tempfile
from typing import TYPE_CHECKING

from ...edits.sources import SOURCE_SUFFIXES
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
    with_help = "run this shell command in a copy of the project, with the failure on its stdin"
    fixer.add_argument("--with", dest="fixer", metavar="COMMAND", help=with_help)
    parser.add_argument("--attempts", type=int, default=3, metavar="N", help="at most N (default: 3)")
    parser.add_argument("-o", "--output", metavar="PATCH", help="write the patch here, and not to stdout")
    parser.add_argument("--pr", action="store_true", help="open a pull or merge request once the gate opens")
    add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print each attempt's verdict and patch as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin import alerts
    from ...fix.job import FixJob, FixRequest

    _check_arguments(arguments)
    options = options_from(arguments)
    job = FixJob(
        FixRequest(
            arguments.run, model=arguments.model, command=arguments.fixer, pr=arguments.pr, options=options
        ),
        _warn,
        confirm,
    )
    baseline = job.verify_baseline()
    results = [baseline] if baseline.verdict.verdict == VerdictKind.PASSED else []
    try:
        if results:
            _print_status(
                f"agent-replay: today's code already passes {job.run.id}, so there is nothing to fix. "
                "If the run is wrong, say what should hold with `agent-replay expect`."
            )
            return 0
        _print_status(
            f"agent-replay: {job.run.id} with today's code: {baseline.verdict.verdict}. "
            f"{baseline.verdict.summary}"
        )
        attempts = job.attempts(baseline.verdict)
        try:
            for number in range(1, arguments.attempts + 1):
                _print_status(f"\nagent-replay: attempt {number} of {arguments.attempts}")
                results.append(attempt := next(attempts))
                if attempt.patch:
                    _print_status(attempt.redacted_patch)
                    print(render(attempt.checked, options), file=sys.stderr)
                else:
                    _print_status(attempt.verdict.summary)
                if not exit_code([attempt.verdict], arguments.accept_cleared):
                    _deliver(job, attempt, arguments)
                    return 0
        finally:
            attempts.close()
        return _report_no_fix(job, results, arguments)
    finally:
        alerts.send_waiting()
        if arguments.json and results:
            write_json([attempt.verdict.to_json() | {"patch": attempt.patch} for attempt in results])


def _check_arguments(arguments: argparse.Namespace) -> None:
    """Reject bad arguments before any attempt is paid for."""
    if arguments.attempts < 1:
        raise AgentReplayError("--attempts must be 1 or more.")
    if not (arguments.model or arguments.fixer or "").strip():
        raise AgentReplayError("Name a model with --model, or a coding agent's command with --with.")
    if (path := arguments.output) not in (None, "-"):
        exists, folder = os.path.exists(path), os.path.dirname(os.path.abspath(path))
        if not path or os.path.isdir(path) or not os.access(path if exists else folder, os.W_OK):
            raise AgentReplayError(f"The patch cannot be written to {path!r}. Choose another path for -o.")
        if exists and (
            path.endswith((*SOURCE_SUFFIXES, ".bundle"))
            or os.path.abspath(arguments.run) == os.path.abspath(path)
        ):
            raise AgentReplayError(f"-o takes the patch, which would replace {path}. Try -o fix.patch.")


def _deliver(job: "FixJob", attempt: "FixAttempt", arguments: argparse.Namespace) -> None:
    """Write the accepted patch to the -o file or to stdout, and open a pull request if asked to."""
    from ...wire.files import save_file

    patch = attempt.patch.encode(errors="surrogateescape")
    if arguments.output not in (None, "-"):
        save_file(arguments.output, [patch])
        _print_status(f"\nWrote the patch. Next: git apply {shlex.quote(arguments.output)}")
    elif not arguments.json:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    if arguments.pr:
        _print_status(f"Opened {job.publish(attempt, accept_cleared=arguments.accept_cleared)}")


def _report_no_fix(job: "FixJob", results: "list[FixAttempt]", arguments: argparse.Namespace) -> int:
    """Report that no patch passed, suggest the next command, and return the exit code."""
    pr_note = " No request was opened." if arguments.pr else ""
    _print_status(f"\nagent-replay: no patch passed in {count(len(results), 'attempt')}.{pr_note}")
    cleared = [attempt for attempt in results if attempt.verdict.verdict == VerdictKind.CLEARED]
    name = arguments.run if os.path.isfile(arguments.run) else job.run.id
    if not cleared:
        _print_status(f"Next: agent-replay history {shlex.quote(name)}")
        return 1
    with tempfile.NamedTemporaryFile(prefix=f"{job.run.id}-", suffix=".patch", delete=False) as file:
        file.write(cleared[-1].patch.encode(errors="surrogateescape"))
    agent = ["--", *arguments.after_dashes] if arguments.after_dashes else []
    verify_command = shlex.join(["agent-replay", "verify", name, "--patch", file.name, "--live", *agent])
    _print_status(
        "One patch cleared the failure, but the recording cannot show that the rest of the run is correct. "
        f"Review it, then verify it with live calls:\n  {verify_command}"
    )
    return exit_code([cleared[-1].verdict], False)


def _print_status(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def _warn(message: str) -> None:
    _print_status(f"agent-replay: {message}")
