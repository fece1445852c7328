"""`agent-replay verify`: checks today's code against recorded runs."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...admin import alerts
from ...errors import AgentReplayError
from ...model.verdict import Verdict, VerdictKind
from ...verify.gate import CheckedRun, take_offer, verify
from ...verify.options import AgentOutput, VerifyOptions
from ...wire.terminal import visible
from ..render import progress
from ..render.dialogue import can_ask, confirm, warn
from ..render.gate_view import GateProgress, render, tally
from . import criterion_flags, filter_flags, live_flags, replay_flags

_EPILOG = """\
It exits 0 if all runs passed, 1 if any failed or diverged, and otherwise 3 if any is only cleared.
The default timeout is three times the recorded run, and at least 120 seconds. With --live there is none.

Examples:
  agent-replay verify last --accept
  agent-replay verify rpl_3f9c --live --stub-tool 'send_email={"id": 1}'
  agent-replay verify tests/bundles/ --junit junit.xml -- python agent.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "agent-replay verify [RUN...] [options] [-- COMMAND...]", _EPILOG
    parser.add_argument("runs", nargs="*", metavar="RUN", help=filter_flags.RUNS_HELP)
    parser.add_argument(
        "--patch", metavar="FILE", help="try this diff (- is stdin) without changing the working tree"
    )
    parser.add_argument(
        "--accept", action="store_true", help="keep what the code does as the run's accepted outcome"
    )
    update_help = "with --live, put the new steps in the bundle file if it passes"
    parser.add_argument("--update", action="store_true", help=update_help)
    jobs_help = "verify N runs at a time (default: one for each core)"
    parser.add_argument("--jobs", type=int, metavar="N", help=jobs_help)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of a Dask scheduler")
    parser.add_argument("--junit", metavar="FILE", help="write JUnit XML")
    parser.add_argument("--summary", metavar="FILE", help="write a Markdown summary")
    parser.add_argument("--json", action="store_true", help="print the verdicts as JSON")
    add_arguments(parser)
    criterion_flags.add_arguments(parser, criterion=False)
    filter_flags.add_conditions(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `verify` shares with `fix`."""
    group = parser.add_argument_group("verification flags")
    group.add_argument("--base", metavar="REF", help="the git revision that has the bug")
    fresh_help = "read today's version of this file or folder"
    group.add_argument("--fresh", action="append", default=[], metavar="PATH", help=fresh_help)
    for flag, purpose in (
        ("--live", "call the real model where the recording has no answer"),
        ("--same-answers", "use the model's recorded answers although its instructions or tools changed"),
        ("--accept-cleared", "exit 0 for a `cleared` verdict, without accepting its outcome"),
    ):
        group.add_argument(flag, action="store_true", help=purpose)
    replay_flags.add_arguments(parser)
    live_flags.add_arguments(parser)


def options_from(arguments: argparse.Namespace) -> VerifyOptions:
    """Validate the shared flags and return them as options. `fix` has no --update."""
    options = VerifyOptions(
        command=arguments.after_dashes,
        base=arguments.base,
        fresh=arguments.fresh,
        go_live=arguments.live,
        update=getattr(arguments, "update", False),
        same_answers=arguments.same_answers,
        with_earlier=arguments.with_earlier,
        live=live_flags.live_options_from(arguments),
        output=AgentOutput.STDERR if arguments.json else AgentOutput.PASSED_THROUGH,
        unconfined=arguments.unconfined,
    )
    for flag, given in ("--update", options.update), ("--samples", options.live.samples):
        if given and not options.go_live:
            raise AgentReplayError(f"{flag} is for live calls. Add --live, or leave it out.")
    if missing := [path for path in options.fresh if not os.path.exists(path)]:
        raise AgentReplayError(f"--fresh {missing[0]} names no file or folder. Check the path.")
    return options


def exit_code(verdicts: Iterable[Verdict], accept_cleared: bool) -> int:
    """Return 1 if any run failed or diverged, else 3 if a `cleared` one is not accepted, else 0."""
    kinds = {verdict.verdict for verdict in verdicts}
    if kinds - {VerdictKind.PASSED, VerdictKind.CLEARED}:
        return 1
    return 3 if VerdictKind.CLEARED in kinds and not accept_cleared else 0


def run(arguments: argparse.Namespace) -> int:
    options = replace(options_from(arguments), accept=arguments.accept)
    if arguments.jobs is not None and arguments.jobs < 1:
        raise AgentReplayError("--jobs must be 1 or more.")
    if arguments.jobs is not None and arguments.scheduler is not None:
        raise AgentReplayError(
            "--jobs is for this machine. Leave it out: with --scheduler, each worker thread takes one run."
        )
    if arguments.judge is not None and arguments.scheduler is not None:
        raise AgentReplayError("--judge is for this machine. Leave out either it or --scheduler.")
    options.judge = criterion_flags.criterion_from(arguments)
    filter_flags.check_selection(arguments)
    for path in filter(None, [arguments.junit, arguments.summary]):
        if not os.path.isdir(os.path.dirname(os.path.abspath(path))) or os.path.isdir(path):
            raise AgentReplayError(f"{path} cannot be written. Name a file in a folder that exists.")
    if arguments.patch:
        from ...edits.patches import read_patch

        options.patch, options.patch_path = read_patch(arguments.patch), arguments.patch
    if arguments.scheduler is not None:
        results = _verify_on_fleet(arguments, options)
    elif len(arguments.runs) == 1 and not os.path.isdir(arguments.runs[0]):
        results = [_verify_one(arguments.runs[0], options)]
    else:
        results = _verify_many(arguments, options)
    alerts.send_waiting()
    if arguments.junit or arguments.summary:
        from ...verify import reports

        for path, write in (arguments.junit, reports.junit), (arguments.summary, reports.markdown):
            if path:
                with open(path, "w", encoding="utf-8") as file:
                    file.write(write(results, accept_cleared=arguments.accept_cleared))
    verdicts = [result.verdict for result in results if result.verdict]
    if arguments.json and verdicts:
        print(json.dumps([verdict.to_json() for verdict in verdicts], indent=2))
    return 2 if len(verdicts) < len(results) else exit_code(verdicts, accept_cleared=arguments.accept_cleared)


def _verify_one(name: str, options: VerifyOptions) -> CheckedRun:
    """Verify a single run in this process, and print its verdict."""
    warned = []

    def note(warning: str) -> None:
        warned.append(warning)
        warn(warning)

    asked = []

    def review(checked: CheckedRun) -> bool:
        asked.append(checked)
        return _ask(checked, options, warned)

    try:
        checked = verify(name, options, note, confirm, reviewer=review if can_ask() else None)
    except AgentReplayError as error:
        warn(str(error))
        return CheckedRun(name, problem=str(error))
    if asked:
        _print_answer(checked)
    else:
        _print_verdict(checked, options, warned)
    return checked


def _ask(checked: CheckedRun, options: VerifyOptions, printed_notes: Sequence[str] = ()) -> bool:
    """Show a verdict, and ask whether to accept its outcome."""
    assert checked.verdict
    shown = replace(checked, verdict=replace(checked.verdict, may_accept=False))  # leaves out the command
    print(render(shown, options, printed_notes), end="\n\n", file=sys.stderr)
    return confirm("Accept this outcome?")


def _print_answer(checked: CheckedRun) -> None:
    said = checked.verdict.summary if checked.verdict and checked.was_accepted else "Nothing was accepted."
    warn(checked.problem or said)


def _print_verdict(checked: CheckedRun, options: VerifyOptions, printed_notes: Sequence[str] = ()) -> None:
    """Print a verdict, and after it what was accepted, if anything was."""
    changes = checked.verdict.changes if checked.verdict and checked.was_accepted else []
    lines = [render(checked, options, printed_notes), *(f"  {visible(line)}" for line in changes)]
    print("\n".join(lines), file=sys.stderr)


def _verify_many(arguments: argparse.Namespace, options: VerifyOptions) -> list[CheckedRun]:
    """Verify several runs in worker processes on this machine."""
    from ...verify.suite import verify_all

    names = filter_flags.selected_runs(arguments)
    options = replace(options, offer=can_ask() and not options.accept)
    finished = verify_all(names, options, arguments.jobs, confirm if can_ask() else None)
    return _collect_results(finished, len(names), options)


def _verify_on_fleet(arguments: argparse.Namespace, options: VerifyOptions) -> list[CheckedRun]:
    from ...fleet import client, verification

    verification.check_options(options)
    options = replace(options, offer=options.accept or can_ask())  # a worker's bundles are only copies
    outputs = list(filter(None, [arguments.junit, arguments.summary, arguments.patch]))
    with client.connect_fleet(arguments.scheduler, lambda line: progress.say(visible(line))) as fleet:
        names = filter_flags.selected_runs(arguments)
        return _collect_results(
            verification.verify_on_fleet(fleet, names, options, outputs), len(names), options
        )


def _collect_results(
    finished: Iterator[tuple[int, CheckedRun]], total: int, options: VerifyOptions
) -> list[CheckedRun]:
    """Show progress as runs finish, report those that did not pass, and return all in their given order."""
    results, progress_view = {}, GateProgress(total)
    try:
        for index, checked in finished:
            results[index] = checked
            progress_view.add(checked)
    finally:
        progress_view.close()
    ordered = [results[index] for index in range(total)]
    for checked in ordered:
        is_asked = bool(checked.offer) and not options.accept
        if checked.offer and (options.accept or _ask(checked, options)):
            try:
                take_offer(checked)
            except AgentReplayError as error:
                checked.verdict, checked.problem = None, str(error)
        if is_asked:
            _print_answer(checked)
        elif checked.was_accepted or not checked.verdict or checked.verdict.verdict != VerdictKind.PASSED:
            _print_verdict(checked, options)
    print(tally(ordered), file=sys.stderr)
    return ordered
