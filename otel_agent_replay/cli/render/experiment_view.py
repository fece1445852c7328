"""Formats an experiment for the terminal: its progress, its pairs worst first, and its totals."""

import shlex
import sys
from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING

from ...model.experiment import Experiment, Outcome, Pair, Side
from ...model.run import replay_id
from ...view import experiment as wording
from ...view.text import count, dollars, local_time, one_line, shared_length
from ...wire.terminal import visible
from . import progress
from .colours import paint
from .dialogue import name_to_type
from .output import Column, print_table

if TYPE_CHECKING:
    from ...experiment.selection import SelectedRun

_STYLES = {
    Outcome.WORSE: "red",
    Outcome.INCOMPLETE: "yellow",
    Outcome.CHANGED: "yellow",
    Outcome.BETTER: "green",
}
_WIDTH = 300
_MAX_CALLS = 12  # on each side
_MAX_SAME = 10  # runs that are listed although nothing changed


class ExperimentProgress:
    """Prints what is about to be spent, and then a line for each run, with a bar at a terminal."""

    def __init__(self, max_cost: float | None) -> None:
        self._max_cost = max_cost

    def started(self, experiment: Experiment, pending: "list[SelectedRun]") -> None:
        if done := len(experiment.pairs):
            progress.say(f"agent-replay: going on with {experiment.id}, which has {count(done, 'run')} done.")
        ready = [run for run in pending if not run.problem]
        each = f", {experiment.samples:,} samples each" if experiment.samples > 1 else ""
        cost = self._cost_sentence(experiment, [run.estimate_usd for run in ready]) if ready else ""
        progress.say(f"agent-replay: trying {count(len(ready), 'run')}{each}. {cost}".rstrip())
        progress.draw(done, experiment.runs_selected)

    def finished(self, experiment: Experiment, pair: Pair) -> None:
        done, total = len(experiment.pairs), experiment.runs_selected
        progress.say(f"[{done}/{total}] {pair.outcome:<10}  {visible(pair.id)}")
        progress.draw(done, total)

    def _cost_sentence(self, experiment: Experiment, estimates: list[float | None]) -> str:
        known = [each for each in estimates if each is not None]
        total = sum(known) * experiment.samples
        amount = f"about {dollars(total)}" if total >= 0.01 else "less than $0.01"
        if not known:
            cost = "The cost is unknown, for lack of a price (see AGENT_REPLAY_PRICES) or of token counts"
        elif experiment.model is None and experiment.system is None and not experiment.settings:
            cost = f"That costs {amount} if every request has changed, and nothing where none has"
        else:
            cost = f"That costs {amount}"
        if known and (unknown := len(estimates) - len(known)):
            cost += f", plus {count(unknown, 'run')} of unknown cost"
        judge = " The judge's calls come on top." if experiment.judge else ""
        return f"{cost}.{judge}" + (f" The limit is ${self._max_cost:g}." if self._max_cost else "")


def print_experiment(experiment: Experiment, names: dict[str, str]) -> None:
    """Print the pairs and the totals. `names` has the name that loads a run, by its trace id, if known."""
    same = [pair for pair in experiment.pairs if pair.outcome == Outcome.SAME]
    for pair in experiment.worst_first():
        if pair.outcome != Outcome.SAME:
            print("\n".join(_pair_lines(pair, names.get(pair.trace_id, ""))), end="\n\n")
    for pair in same[:_MAX_SAME]:
        print(f"{_heading(pair)}  {one_line(pair.summary, _WIDTH)}")
    if same[_MAX_SAME:]:
        print(f"… and {len(same) - _MAX_SAME:,} more that are the same.")
    for note, runs in Counter(note for pair in same for note in pair.notes).most_common(_MAX_SAME):
        print(f"  note on {runs:,} of these: {one_line(note, 2 * _WIDTH)}")
    if same:
        print()
    if any(pair.after and pair.outcome != Outcome.INCOMPLETE for pair in experiment.pairs):
        columns = [Column(""), *(Column(title, right=True) for title in ("BEFORE", "AFTER", "CHANGE"))]
        print_table(columns, [[row.name, row.a, row.b, row.delta] for row in wording.total_rows(experiment)])
        print()
    for name, value in wording.change_facts(experiment):
        print(f"{name}: {one_line(value, _WIDTH)}")
    print(paint(tally_line(experiment), "bold"))


def tally_line(experiment: Experiment) -> str:
    return f"{experiment.id}: {wording.tally(experiment)}. {wording.interruption(experiment) or ''}".rstrip()


def print_experiments(experiments: list[Experiment]) -> None:
    if not experiments:
        print("No experiment is kept yet. `agent-replay experiment --help` shows how.", file=sys.stderr)
        return
    columns = [Column("ID"), Column("STARTED"), Column("RUNS", right=True), Column("TRIED", shrinks_to=20)]
    rows = [
        [
            each.id,
            local_time(datetime.fromisoformat(each.started_at)),
            f"{each.runs_selected:,}",
            _tried(each),
        ]
        for each in experiments
    ]
    print_table(columns, rows)


def _tried(experiment: Experiment) -> str:
    return "; ".join(
        f"{name}: {value}" for name, value in wording.change_facts(experiment) if name != "Spent"
    )


def _heading(pair: Pair) -> str:
    outcome = paint(pair.outcome, _STYLES.get(pair.outcome))
    return f"{outcome}  {visible(pair.id)}  {one_line(pair.agent or '', 60)}"


def _pair_lines(pair: Pair, name: str) -> list[str]:
    lines = [visible(line) for line in pair.summary.split("\n")]
    if pair.rate:
        lines.append(f"{wording.rate_line(pair.rate)}.")
    if difference := pair.first_difference:
        lines += [
            f"{wording.difference_title(difference)}: {one_line(difference.summary, _WIDTH)}",
            *(f"  {line}" for line in _difference_lines(str(difference.recorded), str(difference.actual))),
        ]
    if pair.after:
        lines += _side_lines("Before", pair.before) + _side_lines("After", pair.after)
    if pair.withheld:
        lines += [f"{wording.WITHHELD_TITLE}:", *(f"  {one_line(each, _WIDTH)}" for each in pair.withheld)]
    lines += [f"note: {one_line(note, 2 * _WIDTH)}" for note in pair.notes]
    if pair.after and pair.after.trace_id:
        command = ["agent-replay", "diff", name_to_type(name, pair.id), replay_id(pair.after.trace_id)]
        lines.append(paint(visible(shlex.join(command)), "dim"))
    return [_heading(pair), *(f"  {line}" for line in lines)]


def _difference_lines(recorded: str, actual: str) -> list[str]:
    """Return both texts on a line each, starting a little before the place where they part."""
    start = max(shared_length(recorded, actual) - _WIDTH // 2, 0)
    return [
        paint(f"{sign} {'…' if start else ''}{one_line(text[start:], _WIDTH)}", style)
        for sign, text, style in (("-", recorded, "red"), ("+", actual, "green"))
    ]


def _side_lines(title: str, side: Side) -> list[str]:
    lines = [
        one_line(wording.call_line(call), _WIDTH)
        + (f"  [{visible(mark)}]" if (mark := wording.borrowed_mark(call)) else "")
        for call in side.tool_calls[:_MAX_CALLS]
    ]
    if more := side.tool_calls[_MAX_CALLS:]:
        lines.append(f"… and {count(len(more), 'more call')}")
    lines.append(f"answer: {one_line(side.answer, _WIDTH) or '(none)'}")
    return [f"{'' if index else title + ':':<8}{line}" for index, line in enumerate(lines)]
