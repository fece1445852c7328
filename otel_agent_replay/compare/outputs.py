"""Selects what counts of a run's stdout and files in a comparison."""

from typing import Any

from ..model.run import ChangedFile, Run, RunOutput
from ..wire.output import comparable_lines

STDOUT, FILES = "stdout", "files"


def output_facts(run: Run, other: Run, answered_tools: set[str]) -> dict[str, Any]:
    """Return what `run` printed and wrote, as far as both runs show it.

    A file that one of the `answered_tools` wrote does not count, since that tool did not run in a replay.
    """
    own, others = run.output, other.output
    if own is None or others is None:
        return {}
    is_concurrent = own["is_concurrent"] or others["is_concurrent"]
    facts: dict[str, Any] = {STDOUT: _differing_stdout(own, others, is_concurrent=is_concurrent)}
    if own["files"] is not None and others["files"] is not None:
        unwritten = {
            each["path"] for each in own["files"] + others["files"] if answered_tools & set(each["tools"])
        }
        facts[FILES] = {
            each["path"]: _described(each, is_concurrent=is_concurrent)
            for each in own["files"]
            if each["path"] not in unwritten
        }
    return facts


def _differing_stdout(own: RunOutput, other: RunOutput, *, is_concurrent: bool) -> str | None:
    """Return the stdout of `own`, or None if it differs from the other's only in layout or durations."""
    if own["stdout"] is None or other["stdout"] is None:
        return None
    lines, other_lines = comparable_lines(own["stdout"], ()), comparable_lines(other["stdout"], ())
    shown = "\n".join(line.shown for line in lines)
    if own["whole_stdout"] is not None and other["whole_stdout"] is not None:
        if own["whole_stdout"] != other["whole_stdout"]:
            return f"(the end of an output whose checksum is {own['whole_stdout'] % 10**8})\n{shown}"
        if is_concurrent:
            return None
        count = max(min(len(lines), len(other_lines)) - 1, 0)  # the two ends start at different places
        lines, other_lines = lines[len(lines) - count :], other_lines[len(other_lines) - count :]
    first, second = ([word for line in side for word in line.key.split()] for side in (lines, other_lines))
    is_same = "".join(first) == "".join(second) or (is_concurrent and sorted(first) == sorted(second))
    return None if is_same else shown or None


def _described(file: ChangedFile, *, is_concurrent: bool) -> str:
    digest = (is_concurrent and file["any_order"]) or file["in_order"]
    return f"{file['change']}, checksum {digest}" if digest else file["change"]
