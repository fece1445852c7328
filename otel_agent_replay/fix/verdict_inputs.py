"""Detects changes to a verdict's inputs while a candidate is being made, so that a fixer cannot cheat."""

import os

from ..attempts.target import find
from ..backend.loader import is_file
from ..errors import AgentReplayError
from ..model.terms import Term
from ..verify import run_annotations
from ..wire.annotations import AnnotationKind, acceptances
from ..wire.files import save_file
from .candidate import read_file


class _RunInput(Term):
    """The inputs that are stored with the run. Each value is its name in an error message."""

    SPANS = "The run"
    EXPECTATIONS = "What is expected of the run"
    ACCEPTANCE = "The run's accepted outcome"
    CONTINUATION = "The run's stored continuation"


class VerdictInputs:
    """A snapshot of what a verdict depends on: the run, its annotations and its source files."""

    def __init__(self, name: str, paths: list[str]) -> None:
        self._name, self._paths = name, paths
        self._target = find(name)
        self._bundle_backup = (read_file(name) or b"", os.stat(name).st_mode) if is_file(name) else None
        self._before = self._snapshot()

    def check(self, *, went_live: bool = False, restore: bool = False) -> None:
        """Raise if anything has changed since the snapshot.

        With `restore`, a changed bundle file or changed expectations are put back first, so that they cannot
        mislead a later check.
        """
        current = self._snapshot()
        changed = [name for name, value in self._before.items() if current.get(name) != value]
        if went_live:  # a live verification stores a continuation itself
            changed = [name for name in changed if name != _RunInput.CONTINUATION]
        if changed:
            undone = " It was put back." if restore and self._restore(changed) else ""
            if not undone and _RunInput.ACCEPTANCE in changed:  # a stored acceptance cannot be taken back
                undone = " `agent-replay history` shows what was accepted, and --accept replaces it."
            raise AgentReplayError(
                f"{changed[0]} changed while a candidate was being made, so that candidate does not count."
                f"{undone} A coding agent must change only its own copy of the project."
            )

    def _snapshot(self) -> dict[str, object]:
        """Return the current state of each input, by its name or path."""
        state: dict[str, object] = {}
        try:
            target = find(self._name)
            spans = target.loaded.spans + target.loaded.host
            state[_RunInput.SPANS] = {span.span_id: ascii(sorted(span.attributes.items())) for span in spans}
            state[_RunInput.EXPECTATIONS] = run_annotations.annotation_contents(
                target.annotations, AnnotationKind.EXPECTATIONS
            )[:1]
            state[_RunInput.ACCEPTANCE] = [span.span_id for span in acceptances(target.annotations)]
            state[_RunInput.CONTINUATION] = run_annotations.annotation_contents(
                target.annotations, AnnotationKind.CONTINUATION
            )
        except AgentReplayError:
            state[_RunInput.SPANS] = None
        return state | {path: read_file(path) for path in self._paths}

    def _restore(self, changed: list[str]) -> bool:
        """Undo the first change if that is possible, and return whether it was."""
        if self._bundle_backup and changed[0] in tuple(_RunInput):
            save_file(self._name, [self._bundle_backup[0]])
            os.chmod(self._name, self._bundle_backup[1])
            return True
        if changed[0] == _RunInput.EXPECTATIONS:
            earlier = run_annotations.annotation_contents(
                self._target.annotations, AnnotationKind.EXPECTATIONS
            )
            no_expectations: dict[str, object] = {"expectations": [], "sentences": [], "broken": None}
            run_annotations.save(
                self._name,
                self._target,
                AnnotationKind.EXPECTATIONS,
                earlier[0] if earlier else no_expectations,
            )
            return True
        return False
