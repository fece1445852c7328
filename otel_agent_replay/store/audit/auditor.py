"""Appends audit rows for what a write adds to the store, in the transaction that commits it."""

import hashlib
import struct
import time
import zlib
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from ...model.kinds import Kind
from ...model.run import Run, Status, Step
from ...model.span import Span
from ..segments import rows as stored_rows
from ..segments.trace_version import TraceVersion
from ..store import Store, StoredTrace
from . import digests, steps
from .log import AuditLog
from .rows import PREVIOUS_HASH_PREFIX, AuditErrorCode, AuditEvent, AuditRow, overdue_ns, retention_of

_Rows = list[stored_rows.Row]

_PACKED_MARK = struct.Struct(">8sIIqI")


class _StepMark(NamedTuple):
    """A fingerprint of a step that has been logged, so that the run's next version logs only what is new."""

    identity: bytes  # a hash of its event and ids
    similarity: int  # a checksum that survives a late span reporting the step under another id
    facts: int  # a checksum of what its row says
    start_ms: int
    duration_ms: int


class _TraceState(NamedTuple):
    """A row of `audit_traces`: what has been logged of a trace.

    It is not signed, so it only saves work, and `audit verify` does not rely on it.
    """

    run_hash: str = ""
    marks: bytes = b""  # a packed `_StepMark` for each step that has a row
    verified: int = 0  # 1 once its `verification` row is written
    waiting_ns: int | None = None  # since when it has had a step that has no row yet


_UNLOGGED = _TraceState()


class Auditor:
    """Collects the audit rows of one write.

    Call `observe` for each trace, then `append`. The state read here cannot be stale by then, because the
    write does not commit if another process changes one of its traces.
    """

    def __init__(self, store: Store, previous: dict[str, StoredTrace]) -> None:
        self._store, self._previous, self._log = store, previous, AuditLog(store)
        self._key = self._log.hashing_key()
        self._retention_of = cache(retention_of)
        self._rows: list[AuditRow] = []
        self._new_states: dict[str, _TraceState] = {}
        self._old_states = self._read_states(previous)

    def observe(
        self,
        trace_id: str,
        version: TraceVersion,
        run: Run | None,
        spans: list[Span],
        content: dict[str, _Rows],
    ) -> None:
        """Note the rows to log for a trace that is about to be written.

        `spans` are those of the whole run, and `content` has this trace's rows for each table.
        """
        old = self._old_state(trace_id)
        derived = [
            digests.of_rows(name, content[name]) if name in content else b""
            for name in digests.DERIVED_TABLES
        ]
        run_hash = digests.run_hash(self._key, digests.of_rows("spans", content["spans"]), derived)
        # The marks of a stitched run are kept under its leading trace.
        state = _TraceState(run_hash, marks=b"" if version.run else old.marks, verified=old.verified)
        template = AuditRow("", trace_id=trace_id)
        if run:
            template = steps.template_row(run, self._retention_of(run.agent))
            waiting_since = old.waiting_ns if run_hash == old.run_hash else None
            is_overdue = 0 < (waiting_since or 0) < overdue_ns()
            trace_ids = [trace_id, *version.members]
            step_marks, is_waiting = self._observe_steps(run, template, trace_ids, is_overdue=is_overdue)
            waiting_ns = (waiting_since or time.time_ns()) if is_waiting else None
            state = state._replace(marks=step_marks, waiting_ns=waiting_ns)
            if not old.verified and (row := steps.verification_row(run, template, spans)):
                self._rows.append(row)
                state = state._replace(verified=1)
        earlier = self._previous.get(trace_id)
        self._rows += steps.acceptance_rows(template, version.spans, earlier.spans if earlier else [])
        previous_hash = self._previous_spans_hash(trace_id, version.spans, content["spans"], old)
        if run_hash != old.run_hash or previous_hash != digests.spans_part(run_hash):
            detail = "recorded" if version.trusted else "received"
            detail += f", part of {version.run}" if version.run else ""
            detail += f", {PREVIOUS_HASH_PREFIX}{previous_hash}" if previous_hash else ""
            self._rows.append(template._replace(event=AuditEvent.STORED, run_hash=run_hash, detail=detail))
        self._new_states[trace_id] = state

    def append(self) -> None:
        """Write the rows to the log. Call this inside the transaction that commits the traces."""
        self._log.append(self._rows)
        changes = ", ".join(f"{name} = excluded.{name}" for name in _TraceState._fields)
        self._store.database.change_each(
            f"INSERT INTO audit_traces VALUES (?, ?, ?, ?, ?) ON CONFLICT (trace_id) DO UPDATE SET {changes}",
            [(trace_id, *state) for trace_id, state in self._new_states.items()],
        )

    def _observe_steps(
        self, run: Run, template: AuditRow, trace_ids: list[str], *, is_overdue: bool
    ) -> tuple[bytes, bool]:
        """Note a row for each new step, and a correction for each changed one.

        Return the packed marks of the steps that have a row, and whether any step still waits for one.
        """
        old_leaders = {self._previous[key].entry.run or key for key in trace_ids if key in self._previous}
        known = [mark for key in sorted(old_leaders) for mark in _unpack_marks(self._old_state(key).marks)]
        step_rows = list(steps.step_rows(run, template, self._key))
        current = [(step, _mark_of(step, row)) for step, row in step_rows]
        old_marks = _match_marks(current, known) if known else [None] * len(current)
        may_wait = run.status == Status.RUNNING and not is_overdue
        logged, is_waiting = [], False
        for (step, row), (_, mark), old in zip(step_rows, current, old_marks, strict=True):
            if old is None and may_wait and _may_change(run, step, row):
                is_waiting = True
                continue
            if old is None:
                self._rows.append(row)
            elif old.facts != mark.facts:
                self._rows.append(row._replace(event=AuditEvent.CORRECTION, detail=row.event))
            logged.append(mark)
        return _pack_marks(logged), is_waiting

    def _previous_spans_hash(
        self, trace_id: str, spans: list[Span], span_rows: _Rows, old: _TraceState
    ) -> str:
        """Return the hash of the trace's spans as they were read from the store, or "" for a new trace.

        It goes into the signed row, so that writing a new version cannot cover up tampering with the old
        one.
        """
        if not (stored := self._previous.get(trace_id)):
            return ""
        row_by_span = {id(span): row for span, row in zip(spans, span_rows, strict=True)}
        stored_span_rows = (
            row_by_span.get(id(span)) or stored_rows.span_rows([span])[0] for span in stored.spans
        )
        spans_hash = digests.spans_hash(self._key, digests.of_rows("spans", stored_span_rows))
        if spans_hash == digests.spans_part(old.run_hash) or not old.run_hash:
            return spans_hash
        # A span that is decoded and encoded again may give different bytes, so the file itself decides.
        on_disk = dict(digests.of_file(self._store.layout, "spans", stored.entry.segment))
        return digests.spans_hash(self._key, on_disk.get(trace_id, b""))

    def _old_state(self, trace_id: str) -> _TraceState:
        return self._old_states.get(trace_id, _UNLOGGED)

    def _read_states(self, trace_ids: Collection[str]) -> dict[str, _TraceState]:
        query = (
            f"SELECT trace_id, {', '.join(_TraceState._fields)} FROM audit_traces WHERE trace_id IN ({{}})"
        )
        return {key: _TraceState(*row) for key, *row in self._store.database.rows_for(query, trace_ids)}


def _may_change(run: Run, step: Step, row: AuditRow) -> bool:
    """True if a step of a running run is not final.

    An approval reads as denied until its tool is seen to run.
    """
    return row.error_code == AuditErrorCode.UNFINISHED or (
        step.kind == Kind.APPROVAL and step is run.steps[-1]
    )


def _mark_of(step: Step, row: AuditRow) -> _StepMark:
    identity = f"{row.event} {step.span_id} {step.call_id}".encode(errors="replace")
    similarity = f"{row.event} {row.tool_name} {row.tool_name and step.call_id}"
    facts = f"{row.model} {row.tool_name} {row.tool_args_hash} {row.approval_status} {row.error_code}"
    return _StepMark(
        hashlib.blake2b(identity, digest_size=8).digest(),
        zlib.crc32(similarity.encode(errors="replace")),
        zlib.crc32(facts.encode()),
        int(step.started_at.timestamp() * 1000),
        min(max(int(step.latency_ms or 0), 0), 2**32 - 1),
    )


def _pack_marks(marks: Iterable[_StepMark]) -> bytes:
    return b"".join([_PACKED_MARK.pack(*mark) for mark in marks])


def _unpack_marks(stored: bytes) -> list[_StepMark]:
    whole_marks = stored[: len(stored) - len(stored) % _PACKED_MARK.size]
    return [_StepMark(*fields) for fields in _PACKED_MARK.iter_unpack(whole_marks)]


def _match_marks(current: list[tuple[Step, _StepMark]], known: list[_StepMark]) -> list[_StepMark | None]:
    """Return the known mark that each step was logged under, or None. No mark is used twice.

    Steps are first matched by identity. One that is left over matches a similar mark if it has a
    tool call's id, or if the two overlap in time.
    """
    by_identity: dict[bytes, list[_StepMark]] = {}
    for mark in reversed(known):
        by_identity.setdefault(mark.identity, []).append(mark)
    matches = [same.pop() if (same := by_identity.get(mark.identity)) else None for _, mark in current]
    unmatched: dict[int, list[_StepMark]] = {}
    for leftovers in by_identity.values():
        for mark in leftovers:
            unmatched.setdefault(mark.similarity, []).append(mark)
    for index, (step, mark) in enumerate(current):
        if matches[index] is None and (similar := unmatched.get(mark.similarity)):
            has_call_id = step.kind != Kind.MODEL and step.call_id
            if old := next((old for old in reversed(similar) if has_call_id or _overlap(old, mark)), None):
                similar.remove(old)
                matches[index] = old
    return matches


def _overlap(first: _StepMark, second: _StepMark) -> bool:
    return first.start_ms == second.start_ms or (
        first.start_ms < second.start_ms + second.duration_ms
        and second.start_ms < first.start_ms + first.duration_ms
    )
