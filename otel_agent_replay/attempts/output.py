"""Compares what a replayed process, request or job printed with what the recorded one did."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from ..config.limits import PRINTED_CHARACTERS
from ..redact import Bindings, has_placeholder
from ..redact.placeholders import lowest_placeholder
from ..wire import attributes as names
from ..wire.output import BOX, Line, Output, comparable_lines

_MAX_SHOWN_LINES = 200
_MAX_PAIRED_LINES = 200  # of those with a secret, each of which is tried against every unmatched line
# A recording with no `agent_replay.output` does not say which of its lines were log records.
_LOG_LINE = re.compile(
    r"\b(?:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL)\b|^\W?[\d/T ,-]*\d\d:\d\d:\d\d|^\{\"level\":"
)
_NUMBER = re.compile(r"\d+")
_REDRAW = re.compile(r"\r(?!\n)")


class OutputDifference(NamedTuple):
    """The lines that differ. Both texts are None if the difference lies before the part that is kept."""

    recorded: str | None
    actual: str | None
    has_other_screen: bool  # stdout was a terminal on one side only, or had another width


@dataclass(frozen=True, slots=True)
class OutputComparison:
    """How the outputs of one attempt are compared."""

    folders: Collection[str]  # where the project was, and where it is
    is_concurrent: bool  # the recording has steps on several threads or tasks
    is_interrupted: bool  # something outside stopped the run, at a point that a replay only comes close to
    first_placeholder: int  # the lowest number that the attempt's own redaction gave
    prompts: Collection[str]  # of the approvals that were asked inside tools

    def difference(self, recorded: Mapping[str, Any], actual: Mapping[str, Any]) -> OutputDifference | None:
        """Compare two sets of attributes, which hold `agent_replay.printed` and `agent_replay.output`."""
        new = _output_in(actual)
        if names.OUTPUT in recorded:
            old = _output_in(recorded)
            return self._compare(old, new, self._lines(old["text"]), self._lines(new["text"]))
        return self._compare_with_printed(str(recorded.get(names.PRINTED, "")), actual, new)

    def notes(self, recorded: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
        """For two outputs that have no `difference`, say in what a reader would still see them differ."""
        if names.OUTPUT not in recorded:
            return []
        old, new, notes = _output_in(recorded), _output_in(actual), []
        if has_placeholder(new["text"]) and lowest_placeholder(new["text"]) < self.first_placeholder:
            notes.append("It printed a placeholder where the recorded run printed a value that was redacted.")
        if self.is_interrupted or any(each.get("is_cut") or each.get("starts_late") for each in (old, new)):
            return notes
        if old.get("is_mixed") or new.get("is_mixed"):
            old_lines, new_lines = self._lines(old["text"]), self._lines(new["text"])
            if any(
                _unmatched(old_lines, _with_secrets_matched(old_lines, new_lines, self.first_placeholder))
            ):
                notes.append(
                    "It printed the recorded characters, but in other lines, as when threads or tasks print "
                    "at once. Their order was not compared."
                )
        is_on_terminal = old.get("is_terminal") or new.get("is_terminal")  # where no earlier state is left
        if not is_on_terminal and len(_REDRAW.findall(old["text"])) != len(_REDRAW.findall(new["text"])):
            notes.append(
                "It drew a spinner or a progress bar another number of times. Only its last state counts."
            )
        return notes

    def _lines(self, text: str) -> list[Line]:
        return comparable_lines(text, self.folders)

    def _compare_with_printed(
        self, printed: str, actual: Mapping[str, Any], new: Output
    ) -> OutputDifference | None:
        """Compare with a recording that has only the end of the text that was given to `sys.stdout`."""
        printed_now = str(actual.get(names.PRINTED) or "")
        for prompt in self.prompts:  # an answered tool prints its prompts, which the recording did not see
            printed, printed_now = printed.replace(prompt, ""), printed_now.replace(prompt, "")
        old_lines, new_lines = self._lines(printed), self._lines(printed_now)
        logged = {line.key for line in new_lines} - {line.key for line in self._lines(new["text"])}
        formats = {_NUMBER.sub("0", key) for key in logged}
        old_lines, new_lines = (
            [
                line
                for line in lines
                if not (_NUMBER.sub("0", line.key) in formats or _LOG_LINE.search(line.key))
            ]
            for lines in (old_lines, new_lines)
        )
        is_cut = bool(new.get("is_cut")) or max(len(printed), len(printed_now)) > PRINTED_CHARACTERS * 0.9
        # The terminal is unknown, except that control codes show that there was one.
        old = Output(
            text=printed, is_cut=is_cut, is_terminal="\x1b" in printed or "\r" in printed, columns=-1
        )
        return self._compare(old, new | {"text": printed_now}, old_lines, new_lines)

    def _compare(
        self, old: Output, new: Output, old_lines: list[Line], new_lines: list[Line]
    ) -> OutputDifference | None:
        has_other_terminal = bool(old.get("is_terminal")) != bool(new.get("is_terminal"))
        has_other_screen = has_other_terminal or old.get("columns") != new.get("columns")
        has_frames = any(re.search(BOX, each["text"]) for each in (old, new))
        is_concurrent = self.is_concurrent or bool(old.get("is_concurrent") or new.get("is_concurrent"))
        # Where a table's columns wrap at other places, their text is mixed as that of two threads is.
        is_mixed = bool(old.get("is_mixed") or new.get("is_mixed")) or (has_other_screen and has_frames)
        is_cut = bool(old.get("is_cut") or new.get("is_cut"))
        may_wrap = has_other_screen or has_frames

        if old.get("starts_late"):  # so all that can be asked is that the recorded lines come back
            missing = _unmatched(
                old_lines, _with_secrets_matched(old_lines, new_lines, self.first_placeholder)
            )
            is_known = missing[0] and not (is_cut or is_mixed or has_other_screen or self.is_interrupted)
            return OutputDifference(*missing, has_other_screen) if is_known else None
        if self.is_interrupted:
            if is_cut:
                return None
            count = max(min(len(old_lines), len(new_lines)) - 1, 0)
            old_lines, new_lines = old_lines[:count], new_lines[:count]
        elif is_cut and "digests" in old and "digests" in new:
            first, second = old["digests"], new["digests"]
            if (
                first["in_order"] == second["in_order"]
                or (is_concurrent and first["any_order"] == second["any_order"])
                or ((is_mixed or may_wrap) and first["characters"] == second["characters"])
            ):
                return None
        if is_cut:  # the two ends start at different lines
            count = min(len(old_lines), len(new_lines))
            old_lines, new_lines = old_lines[len(old_lines) - count :], new_lines[len(new_lines) - count :]

        new_lines = _with_secrets_matched(old_lines, new_lines, self.first_placeholder)
        whole = old_lines, new_lines
        if has_other_terminal:  # a progress bar is drawn only on a terminal
            if old.get("is_terminal"):
                old_lines = _without_redrawn(old_lines, new_lines)
            else:
                new_lines = _without_redrawn(new_lines, old_lines)
        old_keys, new_keys = ([line.key for line in lines] for lines in (old_lines, new_lines))
        is_same = (
            old_keys == new_keys
            or (is_concurrent and Counter(old_keys) == Counter(new_keys))
            or any(
                _is_same_but_for_layout(*pair, is_mixed=is_mixed)
                for pair in (whole, (old_lines, new_lines))
                if may_wrap or is_mixed
            )
        )
        has_digests = "digests" in old or "digests" in new
        is_known_screen = old.get("columns") != -1
        if is_same:
            differs_earlier = is_cut and is_known_screen and has_digests
            return OutputDifference(None, None, has_other_screen) if differs_earlier else None
        if is_cut and is_concurrent and not is_known_screen:  # another order gives the end other lines
            return None
        shown = (
            _unmatched(old_lines, new_lines) if is_concurrent else _from_first_change(old_lines, new_lines)
        )
        return OutputDifference(*shown, has_other_screen and is_known_screen)


def _output_in(attributes: Mapping[str, Any]) -> Output:
    output = json.loads(attributes[names.OUTPUT])
    return cast(Output, {"text": str(attributes.get(names.PRINTED) or "")} | output)


def _with_secrets_matched(old: Sequence[Line], new: Sequence[Line], first_new: int) -> list[Line]:
    """Give the recorded form to each new line that differs from it only in what one side has redacted.

    A placeholder that the recording gave the agent, in place of a value that it printed, is a difference.
    """
    old_keys, new_keys = {line.key for line in old}, {line.key for line in new}
    unmatched, bindings = [line for line in old if line.key not in new_keys][:_MAX_PAIRED_LINES], Bindings()
    redacted = [line for line in unmatched if has_placeholder(line.shown)]

    def recorded_form(line: Line) -> Line:
        forms = [each for each in redacted if bindings.matches(each.shown, line.shown)]
        if not forms and lowest_placeholder(line.shown) >= first_new:
            forms = [each for each in unmatched if Bindings().matches(line.shown, each.shown)]
        return forms[0] if forms else line

    return [line if line.key in old_keys else recorded_form(line) for line in new]


def _without_redrawn(on_terminal: list[Line], other: list[Line]) -> list[Line]:
    keys = {line.key for line in other}
    return [line for line in on_terminal if not line.is_redrawn or line.key in keys]


def _is_same_but_for_layout(old: list[Line], new: list[Line], *, is_mixed: bool) -> bool:
    first, second = ("".join("".join(line.key.split()) for line in lines) for lines in (old, new))
    return Counter(first) == Counter(second) if is_mixed else first == second


def _from_first_change(old: list[Line], new: list[Line]) -> tuple[str, str]:
    """Return both texts from the line before their first difference. Lines that match are shown alike."""
    pairs = enumerate(zip(old, new, strict=False))
    first = next((at for at, (one, other) in pairs if one.key != other.key), min(len(old), len(new)))
    start, shown = max(first - 1, 0), {line.key: line.shown for line in old}
    recorded, actual = (
        "\n".join(shown.get(line.key, line.shown) for line in lines[start : start + _MAX_SHOWN_LINES])
        for lines in (old, new)
    )
    return recorded, actual


def _unmatched(old: list[Line], new: list[Line]) -> tuple[str, str]:
    """Return the lines that only one side has."""
    shown = {line.key: line.shown for line in (*new, *old)}
    old_keys, new_keys = (Counter(line.key for line in lines) for lines in (old, new))
    recorded, actual = (
        "\n".join([shown[key] for key in extra.elements()][:_MAX_SHOWN_LINES])
        for extra in (old_keys - new_keys, new_keys - old_keys)
    )
    return recorded, actual
