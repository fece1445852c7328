"""The ids of erased traces, which are never stored again."""

import time
from collections.abc import Iterable
from enum import IntEnum

from .database import Database


class _TombstoneState(IntEnum):
    """How far an erasure has got."""

    PENDING = 0  # files may still hold the trace
    TIES_KEPT = 1  # its data is gone, but its ties are kept
    ID_ONLY = 2


class Tombstones:
    """The catalog's table of erased traces."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def among(self, trace_ids: Iterable[str]) -> set[str]:
        """Return those of the traces that have been erased."""
        query = "SELECT trace_id FROM tombstones WHERE trace_id IN ({})"
        return {trace_id for (trace_id,) in self._db.rows_for(query, set(trace_ids))}

    def all(self) -> list[str]:
        return [trace_id for (trace_id,) in self._db.rows("SELECT trace_id FROM tombstones")]

    def pending(self) -> list[str]:
        """Return the erased traces that files may still hold."""
        return [
            trace_id
            for (trace_id,) in self._db.rows(
                "SELECT trace_id FROM tombstones WHERE state = ?", _TombstoneState.PENDING.value
            )
        ]

    def segments_to_rewrite(self) -> list[str]:
        """Return the segments that still hold rows of an erased trace."""
        erased = "SELECT trace_id FROM tombstones WHERE state = ?"
        query = f"SELECT DISTINCT segment FROM superseded WHERE trace_id IN ({erased}) ORDER BY segment"
        return [name for (name,) in self._db.rows(query, _TombstoneState.PENDING.value)]

    def add(self, trace_ids: Iterable[str]) -> None:
        now = time.time_ns()
        insert = "INSERT INTO tombstones VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._db.change_each(
            insert, [(trace_id, now, _TombstoneState.PENDING.value) for trace_id in trace_ids]
        )

    def mark_purged(self, trace_ids: Iterable[str]) -> None:
        """Record that no file holds these traces any more."""
        with self._db.transaction():
            update = "UPDATE tombstones SET state = ? WHERE trace_id = ?"
            self._db.change_each(
                update, [(_TombstoneState.TIES_KEPT.value, trace_id) for trace_id in trace_ids]
            )

    def expire_ties(self, before_ns: int) -> None:
        """Delete the ties of traces that were erased so long ago that no late trace is expected."""
        is_old = f"state = {_TombstoneState.TIES_KEPT.value} AND erased_ns < ?"
        if self._db.rows(f"SELECT 1 FROM tombstones WHERE {is_old} LIMIT 1", before_ns):
            with self._db.transaction():
                erased = f"SELECT trace_id FROM tombstones WHERE {is_old}"
                self._db.change(f"DELETE FROM ties WHERE trace_id IN ({erased})", before_ns)
                self._db.change(
                    f"UPDATE tombstones SET state = {_TombstoneState.ID_ONLY.value} WHERE {is_old}", before_ns
                )
