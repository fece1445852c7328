"""`agent-replay classify`: says why and where runs failed."""

import argparse
import math
import shlex
import sys
from collections import Counter
from dataclasses import replace

from ...backend.loader import load
from ...errors import AgentReplayError
from ...model.diagnosis import Diagnosis
from ...model.run import Fidelity, Run
from ...view.blame import hint, is_worth_blaming, with_blame
from ...view.text import count, one_line
from ...wire.terminal import print_status
from ..render.blocks import print_wrapped
from ..render.colours import paint
from ..render.diagnosis_view import print_findings
from ..render.dialogue import name_to_type
from ..render.output import write_json

_EPILOG = """\
Without --judge it works offline. It exits 0 whatever it finds, and stores nothing.

Examples:
  agent-replay classify session.jsonl --budget 2.50
  agent-replay classify chats/*.json --judge gpt-4.1-mini --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("runs", nargs="+", metavar="RUN", help="ids, `last` or files")
    parser.add_argument("--budget", type=float, metavar="USD", help="what one run may cost")
    parser.add_argument("--judge", metavar="MODEL", help="also send each run, redacted, to this model")
    parser.add_argument(
        "--judge-window",
        type=int,
        metavar="TOKENS",
        help="its context window (default: the listed one up to 64,000, or else 4,096)",
    )
    parser.add_argument("--json", action="store_true", help="print the diagnoses as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...classify import Thresholds
    from ...diagnose.diagnosis import diagnose_runs

    thresholds = Thresholds.configured()
    if arguments.budget is not None:
        if not 0 <= arguments.budget < math.inf:
            raise AgentReplayError("--budget must be a number of US dollars, from 0.")
        thresholds = replace(thresholds, budget_usd=arguments.budget)
    if arguments.judge == "" or (arguments.judge_window is not None and not arguments.judge):
        raise AgentReplayError("Name the model that is to judge: --judge MODEL.")
    names, diagnoses = arguments.runs, []
    results = diagnose_runs(
        names, thresholds, judge_model=arguments.judge, judge_window=arguments.judge_window
    )
    for name, (diagnosed_run, by_rules) in zip(names, results, strict=True):
        diagnosis = with_blame(by_rules, diagnosed_run)
        if arguments.budget is not None and diagnosed_run.cost_usd is None and diagnosed_run.model_calls:
            diagnosis.notes.append(
                "The run's cost is unknown, so --budget may not hold. It needs token counts, and the "
                "model's price, which AGENT_REPLAY_PRICES sets."
            )
        diagnoses.append(diagnosis)
        if not arguments.json:
            _print_diagnosis(name_to_type(name, diagnosed_run.id), diagnosed_run, diagnosis)
    if arguments.json:
        write_json([diagnosis.to_json() for diagnosis in diagnoses])
    else:
        sys.stdout.flush()
        print_status(_summary(names, diagnoses, judged=bool(arguments.judge)))
    return 0


def _print_diagnosis(name: str, run: Run, diagnosis: Diagnosis) -> None:
    details = f"({one_line(run.agent, 40)}, {run.status}, {count(len(run.steps), 'step')})"
    is_clear = not (diagnosis.labels or diagnosis.root_cause)
    print(f"{paint(one_line(name, 300), 'bold')} {details}{': no label' if is_clear else ''}")
    if run.error and not diagnosis.labels:
        where = f" at step {run.error.step}" if run.error.step else ""
        print_wrapped(f"It failed{where} with {one_line(f'{run.error.type}: {run.error.message}', 300)}")
    print_findings(diagnosis.labels, diagnosis.root_cause)
    if diagnosis.labels and not diagnosis.root_cause:
        print("  root cause: none found")
    for note in diagnosis.notes:
        print_wrapped(f"note: {note}")
    if is_worth_blaming(run):
        has_own_command = name == run.id and run.fidelity == Fidelity.EXACT and load(run.trace_id).trusted
        print_wrapped(hint(shlex.quote(name) + ("" if has_own_command else " -- COMMAND")))


def _summary(names: list[str], diagnoses: list[Diagnosis], *, judged: bool) -> str:
    """Return the closing line: a count of the labels for several runs, or the next step for one."""
    if len(diagnoses) > 1:
        tally = Counter(label for each in diagnoses for label in dict.fromkeys(f.label for f in each.labels))
        listed = ", ".join(f"{label} {number:,}" for label, number in tally.most_common())
        labelled = sum(bool(each.labels) for each in diagnoses)
        return f"\nLabelled {labelled:,} of {len(diagnoses):,} runs{f': {listed}' if listed else ''}."
    if step := next((each.step for each in [*diagnoses[0].labels, diagnoses[0].root_cause] if each), None):
        return f"\nRead the step: agent-replay show {shlex.quote(names[0])} --step {step}"
    return "\nNothing was found." if judged else "\nNo rule applies. --judge MODEL asks a model as well."
