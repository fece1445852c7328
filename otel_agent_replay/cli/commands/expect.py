"""`agent-replay expect`: states what should hold of runs, and lists what does."""

import argparse
import math
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any

from ...errors import AgentReplayError
from ...model.diagnosis import FindingSource
from ...model.run import Status
from ...verify import expectations
from ...verify.expectation_update import ExpectationResult, expect
from ...verify.expectations import Expectation, ExpectationKind
from ...view.text import count, dollars
from ...wire.terminal import print_status, visible
from ..render.colours import paint
from ..render.dialogue import name_to_type
from ..render.output import write_json
from . import criterion_flags, filter_flags

if TYPE_CHECKING:
    from ...verify.criterion_judge import CriterionJudge

_EPILOG = """\
A run that breaks an expectation counts as failed, and `verify` passes only a fix that meets them all.
Expectations accumulate. With no flag, the command lists them.
If one of several runs cannot be checked, it is left as it was, and the command exits 2.

Examples:
  agent-replay expect last --output 'Total: 89\\.50' --tool open_ticket
  agent-replay expect --agent support --since 7d --no-tool delete_account
  agent-replay expect tests/bundles/ --criterion 'It promises no refund' --judge gpt-4.1-mini"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("runs", nargs="*", metavar="RUN", help=filter_flags.RUNS_HELP)
    for flag, metavar, purpose in (
        ("--output", "REGEX", "what the agent prints, or its last answer if it prints nothing, matches this"),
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
    parser.add_argument("--max-judge-cost", type=float, metavar="USD", help="limit what the judge may cost")
    parser.add_argument("--json", action="store_true", help="print the expectations as JSON")
    criterion_flags.add_arguments(parser)
    filter_flags.add_conditions(parser)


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
    return expectations.parse(added)


def _judge_from(arguments: argparse.Namespace) -> "CriterionJudge | None":
    criterion, limit = criterion_flags.criterion_from(arguments), arguments.max_judge_cost
    if limit is not None and not (criterion and 0 < limit < math.inf):
        raise AgentReplayError("--max-judge-cost must be a number above 0, and needs --judge MODEL.")
    if criterion is None:
        return None
    from ...attempts.budget import Budget
    from ...verify.criterion_judge import CriterionJudge

    return CriterionJudge(criterion, Budget(limit))


def run(arguments: argparse.Namespace) -> int:
    added, judge = _expectations_from(arguments), _judge_from(arguments)
    filter_flags.check_selection(arguments)
    is_single = len(arguments.runs) == 1 and not os.path.isdir(arguments.runs[0])
    try:
        return (_expect_of_one if is_single else _expect_of_many)(arguments, added, judge)
    finally:
        if judge and judge.calls:
            cost = "" if judge.spent_usd is None else f", for {dollars(judge.spent_usd)}"
            print(f"The judge answered {count(judge.calls, 'call')}{cost}.", file=sys.stderr)


def _expect_of_one(
    arguments: argparse.Namespace, added: list[Expectation], judge: "CriterionJudge | None"
) -> int:
    [name] = arguments.runs
    result = expect(name, added, clear=arguments.clear, judge=judge)
    if arguments.json:
        write_json(_entries(result))
    else:
        for line in _lines(result):
            print(line)
    sys.stdout.flush()
    print_status(_advice(_display_name(name, result), result))
    return 0


def _expect_of_many(
    arguments: argparse.Namespace, added: list[Expectation], judge: "CriterionJudge | None"
) -> int:
    """Take the runs one at a time. One that cannot be checked is reported, and left as it was."""
    names, failed, reports = filter_flags.selected_runs(arguments), 0, []
    if judge:
        print_status(f"{arguments.judge} is to judge {count(len(names), 'run')}.")
    for name in names:
        report: dict[str, Any] = {"run": name, "trace_id": None, "expectations": None, "error": None}
        reports.append(report)
        try:
            result = expect(name, added, clear=arguments.clear, judge=judge)
        except (AgentReplayError, OSError) as error:
            report["error"] = str(error)
            print_status(f"agent-replay: {name} was left as it was. {error}")
            continue
        report.update(trace_id=result.target.run.trace_id, expectations=_entries(result))
        failed += result.counts_as_failed
        if not arguments.json:
            lines = _lines(result) or ["Nothing is expected."]
            print(visible(_display_name(name, result)), *lines, sep="\n  ", flush=True)
    if arguments.json:
        write_json(reports)
    sys.stdout.flush()
    unchecked = sum(report["error"] is not None for report in reports)
    rest = f", {unchecked} not checked" if unchecked else ""
    print(f"{count(len(names), 'run')}: {failed} counted as failed{rest}.", file=sys.stderr)
    return 2 if unchecked else 0


def _entries(result: ExpectationResult) -> list[dict[str, Any]]:
    """Return each expectation and criterion as `--json` prints it."""
    steps = {breach.expectation: breach.step for breach in result.breaches}
    exact = [
        each._asdict() | {"holds": each not in steps, "step": steps.get(each)} for each in result.expectations
    ]
    return exact + [
        {"kind": "criterion", "value": each.criterion, "holds": each.holds, "step": None}
        | {"evidence": each.evidence, "source": FindingSource.MODEL, "judge": each.judge}
        for each in result.criteria
    ]


def _lines(result: ExpectationResult) -> list[str]:
    broken = {each.expectation: f"{each.expectation}, but {each.evidence}" for each in result.breaches}
    checks = [(each not in broken, broken.get(each, str(each))) for each in result.expectations]
    checks += [(each.holds, f"{each.criterion} ({each.labelled_evidence})") for each in result.criteria]
    marks = {True: f"{paint('holds', 'green')} ", False: paint("broken", "red")}
    return [f"{marks[holds]}  {visible(text)}" for holds, text in checks]


def _display_name(name: str, result: ExpectationResult) -> str:
    return shlex.quote(name_to_type(name, result.target.run.id))


def _advice(name: str, result: ExpectationResult) -> str:
    if not (result.expectations or result.criteria):
        return f"Nothing is expected of {name}. `agent-replay expect --help` has examples."
    if not result.counts_as_failed:
        return (
            f"{name} meets all of this, so it does not count as failed. `verify` checks that it still does."
        )
    is_positive = any(each.is_positive for each in result.expectations)
    if result.breaches and result.target.run.status != Status.FAILED and not is_positive:
        return f"{name} counts as failed. Add --tool or --output, so that doing nothing cannot pass."
    return f"{name} counts as failed. Check a fix with: agent-replay verify {name}"
