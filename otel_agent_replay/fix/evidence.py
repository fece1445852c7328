"""All that a verdict depends on besides the candidate, which must not change while one is made."""

import os

from ..attempts.target import find
from ..backend.loader import is_file
from ..errors import AgentReplayError
from ..verify import run_annotations
from ..wire.annotations import AnnotationKind
from ..wire.files import save_file
from .candidate import content

_RUN, _EXPECTED, _REST = "The run", "What is expected of the run", "The stored rest of the run"


class Evidence:
    def __init__(self, name: str, paths: list[str]) -> None:
        self._name, self._paths = name, paths
        self._target = find(name)
        self._file = (content(name) or b"", os.stat(name).st_mode) if is_file(name) else None
        self._before = self._now()

    def check(self, *, went_live: bool = False, restore: bool = False) -> None:
        """`restore` puts a bundle file or the expectations back, so that no later check is misled."""
        now = self._now()
        changed = [name for name, was in self._before.items() if now.get(name) != was]
        if changed := [name for name in changed if not (went_live and name == _REST)]:
            undone = " It was put back." if restore and self._restore(changed) else ""
            raise AgentReplayError(
                f"{changed[0]} changed while a candidate was being made, so that candidate does not count."
                f"{undone} A coding agent must keep to its copy."
            )

    def _now(self) -> dict[str, object]:
        found: dict[str, object] = {}
        try:
            target = find(self._name)
            spans = target.loaded.spans + target.loaded.host
            found[_RUN] = {span.span_id: ascii(sorted(span.attributes.items())) for span in spans}
            found[_EXPECTED] = run_annotations.said_of(target.annotations, AnnotationKind.EXPECTATIONS)[:1]
            found[_REST] = run_annotations.said_of(target.annotations, AnnotationKind.CONTINUATION)
        except AgentReplayError:
            found[_RUN] = None
        return found | {path: content(path) for path in self._paths}

    def _restore(self, changed: list[str]) -> bool:
        if self._file and changed[0] in (_RUN, _EXPECTED, _REST):
            save_file(self._name, [self._file[0]])
            os.chmod(self._name, self._file[1])
            return True
        if changed[0] == _EXPECTED:
            earlier = run_annotations.said_of(self._target.annotations, AnnotationKind.EXPECTATIONS)
            none: dict[str, object] = {"expectations": [], "sentences": [], "broken": None}
            run_annotations.save(
                self._name, self._target, AnnotationKind.EXPECTATIONS, earlier[0] if earlier else none
            )
            return True
        return False
