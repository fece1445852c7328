"""Formats the verdicts of `verify` for the terminal."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Sequence

from ...model.run import replay_id
from ...model.verdict import RedProof, VerdictKind
from ...verify.gate import CheckedRun
from ...verify.options import VerifyOptions
from ...view.text import count, dollars, duration, one_line
from ...wire.terminal import visible
from . import progress
from .colours import paint_status
from .dialogue import name_to_type
from .verdict_view import divergence_lines

_RED, _YELLOW = "bold red", "bold yellow"
_COLOURS: dict[str, str] = {VerdictKind.PASSED: "bold green", VerdictKind.CLEARED: _YELLOW}
_SIGN_COLOURS = {"-": "red", "+": "green"}


def _outcome(checked: CheckedRun) -> str:
    return checked.verdict.verdict if checked.verdict else "not verified"


def _display_name(checked: CheckedRun) -> str:
    verdict = checked.verdict
    return visible(name_to_type(checked.name, replay_id(verdict.trace_id)) if verdict else checked.name)


def render(checked: CheckedRun, options: VerifyOptions, printed_notes: Sequence[str] = ()) -> str:
    """Return a run's verdict as text, with its notes and advice. `printed_notes` are not repeated."""
    verdict, outcome = checked.verdict, paint_status(_outcome(checked), _COLOURS.get(_outcome(checked), _RED))
    if verdict is None:
        return f"\nagent-replay: {_display_name(checked)} {outcome}. {visible(checked.problem or '')}"
    divergence = verdict.divergence
    where = (
        f" at step {divergence.step}"
        if divergence and divergence.step and verdict.verdict == VerdictKind.DIVERGED
        else ""
    )
    lines = [f"\nagent-replay: {_display_name(checked)} {outcome}{where}. {visible(verdict.summary)}"]
    lines += divergence_lines(divergence) if divergence else []
    if verdict.changes and verdict.verdict != VerdictKind.PASSED:
        signed = (paint_status(visible(line), _SIGN_COLOURS.get(line[:1])) for line in verdict.changes)
        lines += ["", *(f"  {line}" for line in signed), ""]
    lines += [f"  {paint_status('warning:', _YELLOW)} {visible(warning)}" for warning in verdict.warnings]
    if checked.output is not None and verdict.error:  # otherwise the agent has just printed it
        lines += [f"  {visible(line)}" for line in verdict.error.splitlines()[-8:]]
    if verdict.red == RedProof.PROVED and verdict.verdict in _COLOURS:
        lines.append("  red: the old code was run too, and fails as recorded.")
    if verdict.samples:
        lines.append(
            f"  samples: {verdict.passes} of {verdict.samples} passed "
            f"({(verdict.passes or 0) / verdict.samples:.0%})."
        )
    if verdict.cost_usd is not None:
        lines.append(f"  live calls cost {dollars(verdict.cost_usd)}.")
    lines += [f"  note: {visible(note)}" for note in verdict.notes if note not in printed_notes]
    if divergence and divergence.advice:
        lines += ["", *map(visible, divergence.advice.split("\n"))]
        if checked.suggests_live:
            lines.append(_command(checked, options, "--live"))
    if verdict.may_accept and verdict.verdict != VerdictKind.PASSED:
        lines += [""] * bool(lines[-1])
        lines += ["If this is right, accept it:", _command(checked, options, "--accept")]
    return "\n".join(lines).rstrip()


def _command(checked: CheckedRun, options: VerifyOptions, flag: str) -> str:
    """Return the command that verifies this run again with one more flag.

    --allow-tool is left out, so that pasting the command repeats no side effect.
    """
    words = [_display_name(checked)]
    words += ["--patch", options.patch_path] if options.patch_path else []
    words += ["--judge", options.judge.judge] if options.judge else []
    words += ["--judge-window", str(options.judge.window)] if options.judge and options.judge.window else []
    words += ["--base", options.base] if options.base else []
    words += [word for path in options.fresh for word in ("--fresh", path)]
    words += [word for pair in options.live.variables.items() for word in ("--env", "=".join(pair))]
    words += ["--max-cost", f"{options.live.max_cost:g}"] if options.live.max_cost else []
    words += ["--timeout", f"{options.live.timeout:g}"] if options.live.timeout else []
    words += ["--with-earlier"] * options.with_earlier + ["--same-answers"] * options.same_answers
    words += ["--allow-reads"] * options.live.allow_reads + ["--unconfined"] * options.unconfined
    for name, result in options.live.stubs.items():
        words += ["--stub-tool", f"{name}={json.dumps(result)}"]
    words += [word for name in options.live.run_tools for word in ("--run-tool", name)]
    words += ["--live"] * checked.needs_live
    words += [flag, *(["--", *options.command] if options.command else [])]
    return visible(f"  agent-replay verify {shlex.join(words)}")


def tally(results: list[CheckedRun]) -> str:
    """Return one line that counts the runs by verdict."""
    words = Counter(map(_outcome, results))
    counted = (
        paint_status(f"{number} {word}", _COLOURS.get(word, _RED)) for word, number in words.most_common()
    )
    return f"\nagent-replay: {count(len(results), 'run')}: {', '.join(counted)}."


class GateProgress:
    """Prints a line for each run as it finishes and, at a terminal, a progress bar beneath them."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        progress.draw(0, total)

    def add(self, checked: CheckedRun) -> None:
        self.close()
        self._done += 1
        word, took = _outcome(checked), duration(checked.verdict.duration_ms) if checked.verdict else ""
        counter = "" if progress.has_bar() else f"[{self._done}/{self._total}] "
        print(
            f"{counter}{paint_status(word.ljust(12), _COLOURS.get(word, _RED))} "
            f"{one_line(_display_name(checked), 200)}  {took}",
            file=sys.stderr,
        )
        progress.draw(self._done, self._total)

    def close(self) -> None:
        progress.clear()
