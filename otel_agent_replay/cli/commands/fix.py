"""`agent-replay fix`: has a model or a coding agent propose patches until one verifies."""

import argparse
import os
import shlex
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from ...edits.sources import SOURCE_SUFFIXES
from ...errors import AgentReplayError
from ...fix.candidate import as_bytes, objection
from ...model.verdict import VerdictKind
from ...verify.options import VerifyOptions
from ...view.text import count
from ...wire.terminal import print_status
from ..render.dialogue import confirm, name_to_type, warn
from ..render.gate_view import render
from ..render.output import write_json
from .verify import add_arguments, exit_code, options_from

if TYPE_CHECKING:
    from ...fix.job import FixAttempt, FixJob

_EPILOG = """\
It exits as `verify` does for the patch, and never changes your files or git state.
--max-cost covers the whole command, including the calls of --model, but cannot limit a coding agent.

Examples:
  agent-replay fix last --model gpt-4.1 -o fix.patch
  agent-replay fix last --with 'my-coding-agent --prompt-file "$AGENT_REPLAY_FAILURE"' --pr"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "agent-replay fix RUN (--model M | --with COMMAND) [options] [-- COMMAND...]"
    parser.epilog = _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id, `last` or a file")
    fixer = parser.add_mutually_exclusive_group(required=True)
    fixer.add_argument("--model", metavar="M", help="ask this model, over OpenAI's or Anthropic's API")
    with_help = "run this shell command in a copy of the project, with the failure on its stdin"
    fixer.add_argument("--with", dest="fixer", metavar="COMMAND", help=with_help)
    parser.add_argument("--attempts", type=int, default=3, metavar="N", help="patches to try (default: 3)")
    parser.add_argument("-o", "--output", metavar="PATCH", help="write the patch here, and not to stdout")
    pr_help = "open a pull request with the patch and its test, if it passes or --accept-cleared is given"
    parser.add_argument("--pr", action="store_true", help=pr_help)
    add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the attempts as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin import alerts
    from ...fix.job import FixJob, FixRequest

    _check_arguments(arguments)
    options = options_from(arguments)
    job = FixJob(
        FixRequest(
            arguments.run, model=arguments.model, command=arguments.fixer, pr=arguments.pr, options=options
        ),
        warn,
        confirm,
    )
    baseline = job.verify_baseline()
    results = [baseline] if baseline.is_fix else []
    try:
        if results:
            _report_nothing_to_fix(job, baseline, arguments)
            return exit_code([baseline.verdict], arguments.accept_cleared)
        print_status(
            f"agent-replay: {job.run.id} with today's code: {baseline.verdict.verdict}. "
            f"{baseline.verdict.summary}"
        )
        with closing(job.attempts(baseline.verdict)) as attempts:
            for number in range(1, arguments.attempts + 1):
                print_status(f"\nagent-replay: attempt {number} of {arguments.attempts}")
                results.append(attempt := next(attempts))
                _print_attempt(attempt, options)
                if attempt.is_fix:
                    return _deliver(job, attempt, arguments)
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


def _print_attempt(attempt: "FixAttempt", options: VerifyOptions) -> None:
    if not attempt.patch:
        print_status(attempt.verdict.summary)
        return
    print_status(attempt.redacted_patch)
    # The commands that `verify` would suggest are left out, since they would lack the patch.
    verdict = replace(attempt.verdict, may_accept=False)
    print(render(replace(attempt.checked, verdict=verdict, suggests_live=False), options), file=sys.stderr)


def _report_nothing_to_fix(job: "FixJob", baseline: "FixAttempt", arguments: argparse.Namespace) -> None:
    if baseline.verdict.verdict == VerdictKind.PASSED:
        print_status(
            f"agent-replay: today's code already passes {job.run.id}, so there is nothing to fix. "
            "If the run is wrong, say what should hold with `agent-replay expect`."
        )
        return
    print(render(baseline.checked, options_from(arguments)), file=sys.stderr)
    print_status(
        "\nagent-replay: today's code does not fail, so there is nothing to fix. "
        "If what it does is wrong, say what should hold with `agent-replay expect`."
    )


def _deliver(job: "FixJob", attempt: "FixAttempt", arguments: argparse.Namespace) -> int:
    """Write the patch to the -o file or to stdout, open a request if one is due, and return an exit code."""
    from ...wire.files import save_file

    patch, path = as_bytes(attempt.patch), None if arguments.output == "-" else arguments.output
    if path:
        save_file(path, [patch])
        print_status(f"\nWrote the patch. Next: git apply {shlex.quote(path)}")
    elif not arguments.json:
        sys.stdout.buffer.write(patch)
        sys.stdout.flush()
    code = exit_code([attempt.verdict], arguments.accept_cleared)
    if arguments.pr and not code:
        print_status(f"Opened {job.publish(attempt)}")
    elif attempt.verdict.verdict == VerdictKind.CLEARED:
        if arguments.pr:
            print_status(
                "No pull request was opened, since nobody has accepted this outcome. "
                "Add --accept-cleared to have it reviewed there."
            )
        print_status(f"Once the patch is applied, {_next_step(job, attempt, arguments)}")
    return code


def _report_no_fix(job: "FixJob", results: "list[FixAttempt]", arguments: argparse.Namespace) -> int:
    """Report that no candidate is a fix, and return the exit code. `--accept-cleared` delivers the best."""
    cleared = [attempt for attempt in results if attempt.verdict.verdict == VerdictKind.CLEARED]
    pr_note = (
        " No pull request was opened." if arguments.pr and not (cleared and arguments.accept_cleared) else ""
    )
    print_status(f"\nagent-replay: no fix was found in {count(len(results), 'attempt')}.{pr_note}")
    if not cleared:
        print_status(f"Next: agent-replay history {shlex.quote(_run_name(job, arguments))}")
        return 1
    attempt = cleared[-1]
    if arguments.accept_cleared:
        warn(f"--accept-cleared takes a patch that ends the failure, but {objection(attempt.verdict)}.")
        return _deliver(job, attempt, arguments)
    with tempfile.NamedTemporaryFile(prefix=f"{job.run.id}-", suffix=".patch", delete=False) as file:
        file.write(as_bytes(attempt.patch))
    print_status(
        f"One patch ends the failure, but {objection(attempt.verdict)}. Read {file.name}, and "
        + _next_step(job, attempt, arguments, "--patch", file.name)
    )
    return exit_code([attempt.verdict], accept_cleared=False)


def _next_step(job: "FixJob", attempt: "FixAttempt", arguments: argparse.Namespace, *flags: str) -> str:
    """Return the end of a sentence, and the `verify` command that takes a `cleared` patch towards green."""
    if attempt.verdict.may_accept:
        advice, flags = "accept what it does if that is right", (*flags, "--accept")
    elif attempt.checked.suggests_live:
        advice, flags = "see the rest of the run with the real model", (*flags, "--live")
    else:
        advice = "see what it needs to finish"
    options = options_from(arguments)
    words = ["agent-replay", "verify", _run_name(job, arguments), *flags]
    words += ["--base", options.base] if options.base else []
    words += job.redacted_flags(options.folder)
    words += ["--max-cost", f"{options.live.max_cost:g}"] if options.live.max_cost else []
    words += ["--allow-reads"] * options.live.allow_reads + ["--unconfined"] * options.unconfined
    words += ["--", *map(job.redact, options.command)] if options.command else []
    return f"{advice}:\n  {shlex.join(words)}"


def _run_name(job: "FixJob", arguments: argparse.Namespace) -> str:
    return name_to_type(arguments.run, job.run.id)
