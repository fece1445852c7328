"""Logs what a write adds to the store, in the transaction that commits it."""

import time
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from ...config import limits
from ...model.run import Run, Step
from ...model.span import Span
from ..segments import rows as stored_rows
from ..segments.trace_version import TraceVersion
from ..store import Store, StoredTrace
from . import digests, marks, steps
from .log import AuditLog
from .rows import AuditEvent, AuditRow, retention_of

_Rows = list[stored_rows.Row]


class _State(NamedTuple):
    """A row of `audit_traces`. It is not signed, so it only ever spares work."""

    run_hash: str = ""
    marks: bytes = b""
    verified: int = 0
    waiting_ns: int | None = None  # since when it has had a step that has no row yet


_NEW = _State()


def overdue_ns() -> int:
    return time.time_ns() - limits.AUDIT_WAIT_MINUTES * 60 * 10**9


class Auditor:
    """Sees the traces of one write. If one of them changes meanwhile, that write does not commit."""

    def __init__(self, store: Store, before: dict[str, StoredTrace]) -> None:
        self._store, self._before, self._log = store, before, AuditLog(store)
        self._key = self._log.hashing_key()
        self._retention_of = cache(retention_of)
        self._rows: list[AuditRow] = []
        self._states: dict[str, _State] = {}
        self._former = self._read_states(before)

    def see(
        self,
        trace_id: str,
        version: TraceVersion,
        run: Run | None,
        spans: list[Span],
        content: dict[str, _Rows],
    ) -> None:
        """`spans` are those of the whole run, and `content` is what the segment gets for this trace."""
        old = self._state(trace_id)
        derived = [
            digests.of_rows(name, content[name]) if name in content else b"" for name in digests.DERIVED
        ]
        run_hash = digests.run_hash(self._key, digests.of_rows("spans", content["spans"]), derived)
        state, shared = _State(run_hash, b"" if version.run else old.marks, old.verified), None
        if run:
            shared = steps.about(run, self._retention_of(run.agent))
            is_overdue = run_hash == old.run_hash and 0 < (old.waiting_ns or 0) < overdue_ns()
            logged, waits = self._see_steps(run, shared, [trace_id, *version.members], is_overdue)
            since = old.waiting_ns if run_hash == old.run_hash else None
            state = state._replace(marks=logged, waiting_ns=(since or time.time_ns()) if waits else None)
            if not old.verified and (row := steps.verification(run, shared, spans)):
                self._rows.append(row)
                state = state._replace(verified=1)
        was = self._former_hash(trace_id, version.spans, content["spans"], old)
        if run_hash != old.run_hash or was != run_hash.partition(".")[0]:
            said = "recorded" if version.trusted else "received"
            said += f", part of {version.run}" if version.run else ""
            said += f", was {was}" if was else ""
            self._rows.append(
                shared._replace(event=AuditEvent.STORED, run_hash=run_hash, detail=said)
                if shared
                else AuditRow(AuditEvent.STORED, trace_id=trace_id, run_hash=run_hash, detail=said)
            )
        self._states[trace_id] = state

    def append(self) -> None:
        self._log.append(self._rows)
        changes = ", ".join(f"{name} = excluded.{name}" for name in _State._fields)
        self._store.database.change_each(
            f"INSERT INTO audit_traces VALUES (?, ?, ?, ?, ?) ON CONFLICT (trace_id) DO UPDATE SET {changes}",
            [(trace_id, *state) for trace_id, state in self._states.items()],
        )

    def _see_steps(
        self, run: Run, shared: AuditRow, trace_ids: list[str], is_overdue: bool
    ) -> tuple[bytes, bool]:
        """Gives the marks of the steps that now have a row, and whether any is left for later."""
        formerly = {self._before[key].entry.run or key for key in trace_ids if key in self._before}
        known = [mark for key in sorted(formerly) for mark in marks.unpacked(self._state(key).marks)]
        found = list(steps.step_rows(run, shared, self._key))
        made = [(step, marks.mark_of(step, row)) for step, row in found]
        logged = marks.matched(made, known) if known else [None] * len(made)
        kept, waits = [], False
        for (step, row), (_, mark), old in zip(found, made, logged, strict=True):
            if old is None and run.status == "running" and not is_overdue and _may_change(run, step, row):
                waits = True
                continue
            if old is None:
                self._rows.append(row)
            elif old.facts != mark.facts:
                self._rows.append(row._replace(event=AuditEvent.CORRECTION, detail=row.event))
            kept.append(mark)
        return marks.packed(kept), waits

    def _former_hash(self, trace_id: str, spans: list[Span], span_rows: _Rows, old: _State) -> str:
        """Of the spans as they were read. It is signed, so that a new version cannot cover up a change."""
        if not (stored := self._before.get(trace_id)):
            return ""
        made = {id(span): row for span, row in zip(spans, span_rows, strict=True)}
        again = (made.get(id(span)) or stored_rows.span_rows([span])[0] for span in stored.spans)
        found = digests.spans_hash(self._key, digests.of_rows("spans", again))
        if found == old.run_hash.partition(".")[0] or not old.run_hash:
            return found
        # A span that is read and written again may be spelled otherwise, so the file has the last word.
        on_disk = dict(digests.in_file(self._store.layout, "spans", stored.entry.segment))
        return digests.spans_hash(self._key, on_disk.get(trace_id, b""))

    def _state(self, trace_id: str) -> _State:
        return self._former.get(trace_id, _NEW)

    def _read_states(self, trace_ids: Collection[str]) -> dict[str, _State]:
        query = f"SELECT trace_id, {', '.join(_State._fields)} FROM audit_traces WHERE trace_id IN ({{}})"
        return {key: _State(*row) for key, *row in self._store.database.rows_for(query, trace_ids)}


def _may_change(run: Run, step: Step, row: AuditRow) -> bool:
    """An approval counts as denied until its tool is seen to run."""
    return row.error_code == "unfinished" or (step.kind == "approval" and step is run.steps[-1])
