"""What the launcher and a replaying process tell each other, through a private scratch folder."""

import json
import os
import pickle
from dataclasses import dataclass, field
from typing import Any

from ..model.span import Span
from .policy import AttemptRules

_open, _write = os.open, os.write


@dataclass(slots=True)
class Plan:
    host: list[Span]  # the trace of the process
    hosted: list[list[Span]]  # its requests or jobs that are to be replayed, in order
    target: str  # the trace whose verdict is wanted
    steps: dict[str, int]  # an effect's span -> the number of its step
    replay_ids: dict[str, str]  # a recorded trace -> the trace of its replay
    trusted: bool
    recorded_root: str
    temporary_folder: str
    first_placeholder: int
    signal: int | None = None  # that interrupted the recording
    run_tools: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # definitions that differ from the recorded source
    break_at: int | None = None
    post_mortem: bool = False
    policy: AttemptRules | None = None  # of `verify` or `fork`
    rebuilt: bool = False  # `host` is a script that was made from other tracing
    readings: dict[str, int] = field(default_factory=dict)  # a tool -> which reading of its results to try

    def save(self, scratch: str) -> None:
        for folder in "claims", "files", "gone", "owned", "served":
            os.mkdir(os.path.join(scratch, folder))
        with open(os.path.join(scratch, "plan"), "wb") as file:
            pickle.dump(self, file)

    @staticmethod
    def load(scratch: str) -> "Plan":
        with open(os.path.join(scratch, "plan"), "rb") as file:
            plan: Plan = pickle.load(file)  # our own launcher has just written it
        return plan


class ReportFile:
    """What happened, kept in files so that it survives any exit and is shared by every process."""

    def __init__(self, scratch: str) -> None:
        self._path, self._claims = os.path.join(scratch, "report"), os.path.join(scratch, "claims")
        self._own: set[str] = set()

    def add(self, event: str, data: Any) -> None:
        fd = _open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            _write(fd, json.dumps([event, data], default=repr).encode() + b"\n")
        finally:
            os.close(fd)

    def events(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        if os.path.exists(self._path):
            with open(self._path, "rb") as lines:
                for event, data in map(json.loads, lines):
                    found.setdefault(event, []).append(data)
        return found

    def claim(self, span_id: str) -> bool:
        """Take a recorded span, unless a process of this replay already has."""
        is_new = span_id not in self._own
        self._own.add(span_id)  # first, so that no other thread takes it for another process's
        try:
            os.close(_open(self._claim_path(span_id), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            if is_new:
                self._own.discard(span_id)
            return False
        return True

    def claimed(self) -> int:
        return len(os.listdir(self._claims))

    def is_claimed(self, span_id: str) -> bool:
        return os.access(self._claim_path(span_id), os.F_OK)

    def is_anothers(self, span_id: str) -> bool:
        return self.is_claimed(span_id) and span_id not in self._own

    def _claim_path(self, span_id: str) -> str:
        return f"{self._claims}/{span_id.encode().hex()}"
