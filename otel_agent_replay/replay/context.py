"""The state that all the runs of one replaying process share."""

import itertools
import os
from functools import cached_property

from ..hooks.session import within
from ..redact import Bindings
from ..wire import spool
from ..wire.effects import RecordedEffect
from ..wire.handover import Handover
from ..wire.values import Decoder
from .compare import Comparer, MovedRoot
from .order import AnswerOrder
from .overlay import Overlay
from .plan import Plan
from .report import ReportEvent, ReportFile
from .sign_ins import RecordedSignIns

_MAX_NOTES = 50


class ReplayContext:
    """The plan that a process follows, the report that it writes, and what it has learned so far."""

    def __init__(self, handover: Handover) -> None:
        self.scratch = handover.scratch
        self.plan = plan = Plan.load(handover.scratch)
        self.report = ReportFile(handover.scratch)
        self.decoder = Decoder(trusted=plan.trusted)
        self.has_secrets = plan.first_placeholder > 1  # redaction put placeholders in the recording
        self.bindings = Bindings()  # the secret behind each placeholder, once today's run has shown it
        has_moved = plan.recorded_root not in (handover.root, os.sep)
        self.moved_root = MovedRoot(plan.recorded_root, handover.root) if has_moved else None
        self.comparer = Comparer(self.bindings, self.moved_root)
        self.changed_definitions = set(plan.changed)
        self.matched: set[RecordedEffect] = set()  # by this process
        self.order = AnswerOrder(lambda recorded: self.report.is_claimed_elsewhere(recorded.span.span_id))
        self.overlay = Overlay(handover.scratch, spool.folder(handover.home), plan.temporary_folder)
        self._file_numbers = itertools.count()
        self._notes: set[str] = set()

    @cached_property
    def sign_ins(self) -> RecordedSignIns:
        return RecordedSignIns(self.plan)

    def note(self, sentence: str) -> None:
        """Add a sentence to the verdict's notes, unless it is a repeat or there are already too many."""
        if sentence not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes.add(sentence)
            self.report.add(ReportEvent.NOTE, sentence)

    def scratch_file(self, content: bytes) -> str:
        """Write `content` to a new file in the scratch folder, and return its path."""
        path = f"{self.scratch}/served/{os.getpid()}-{next(self._file_numbers)}"
        with within(None), open(path, "wb") as file:
            file.write(content)
        return path
