"""Runs the detectors that users install. A broken one loses its findings and affects nothing else."""

import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cache
from itertools import islice
from typing import Any

from ..model.diagnosis import Finding, FindingSource
from ..model.run import Run
from .text import quote

GROUP = "otel_agent_replay.detectors"
_MAX_FINDINGS, _MAX_TEXT_CHARACTERS = 100, 2000
_VALID_LABEL = re.compile(r"[a-z][a-z0-9_]{0,63}")
_STDOUT_LOCK = threading.RLock()  # redirecting stdout is not safe across threads

Detector = Callable[[Run], Iterable[Finding] | None]


def findings(run: Run, notes: list[str]) -> list[Finding]:
    """Return the findings of every installed detector, and add a note to `notes` for each that failed."""
    detectors, problems = installed()
    notes += problems
    found: list[Finding] = []
    for name, detector in detectors:
        try:
            # Each detector gets a deep copy, so that it cannot alter what is stored or shown.
            copy = pickle.loads(pickle.dumps(run))
            with _STDOUT_LOCK, redirect_stdout(sys.stderr):
                found += [_validated(item, run) for item in islice(detector(copy) or (), _MAX_FINDINGS)]
        except (Exception, SystemExit) as error:
            notes.append(failure_note(name, error))
    return found


@cache
def releases() -> list[tuple[str, str]]:
    """Return each detector's entry point with the version of its package."""
    from importlib.metadata import entry_points

    try:
        return sorted(
            (each.value, each.dist.version if each.dist else "") for each in entry_points(group=GROUP)
        )
    except Exception:  # `installed` reports the problem
        return []


@cache
def installed() -> tuple[list[tuple[str, Detector]], list[str]]:
    """Return the installed detectors with their names, and a note for each that could not be loaded."""
    from importlib.metadata import entry_points

    detectors, problems = [], []
    try:
        entries = sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value))
    except Exception as error:  # any installed package's metadata can be malformed
        return [], [f"Installed detectors could not be listed: {quote(repr(error))}."]
    for entry in entries:
        try:
            with _STDOUT_LOCK, redirect_stdout(sys.stderr):
                detectors.append((entry.name, entry.load()))
        except (Exception, SystemExit) as error:
            problems.append(failure_note(entry.name, error))
    return detectors, problems


def failure_note(name: str, error: BaseException) -> str:
    """Return the note that tells the user that a detector was skipped."""
    return (
        f"The detector {name} was skipped, because it raised {quote(repr(error))}. Report that to its author."
    )


def _validated(item: Any, run: Run) -> Finding:
    """Return a clean copy of a detector's finding. Raise TypeError or ValueError if it is invalid."""
    if not isinstance(item, Finding):
        raise TypeError(f"a detector must yield Finding, not {type(item).__name__}")
    if not (isinstance(item.label, str) and _VALID_LABEL.fullmatch(item.label)):
        raise ValueError("a label is up to 64 lower-case letters, digits and underscores")
    if item.step is not None and not (type(item.step) is int and 1 <= item.step <= len(run.steps)):
        raise ValueError(f"the run has no step {item.step!r}")
    if not 0 <= item.confidence <= 1:
        raise ValueError("a confidence is from 0 to 1")
    source = FindingSource.MODEL if item.source == FindingSource.MODEL else FindingSource.RULE
    return Finding(
        item.label,
        item.step,
        float(item.confidence),
        _storable_text(item.evidence),
        _storable_text(item.action),
        source,
    )


def _storable_text(value: Any) -> str:
    return str(value)[:_MAX_TEXT_CHARACTERS].encode(errors="backslashreplace").decode()
