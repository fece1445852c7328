"""The ids of erased traces, which are never taken in again."""

import time
from collections.abc import Iterable

from .database import Database

# Its bytes may still be on disk; they are gone, but its ties are kept; only its id is left.
_PENDING, _TIED, _BARE = range(3)


class Tombstones:
    def __init__(self, database: Database) -> None:
        self._db = database

    def among(self, trace_ids: Iterable[str]) -> set[str]:
        query = "SELECT trace_id FROM tombstones WHERE trace_id IN ({})"
        return {key for (key,) in self._db.rows_for(query, set(trace_ids))}

    def all(self) -> list[str]:
        return [key for (key,) in self._db.rows("SELECT trace_id FROM tombstones")]

    def pending(self) -> list[str]:
        return [key for (key,) in self._db.rows("SELECT trace_id FROM tombstones WHERE state = ?", _PENDING)]

    def segments_to_rewrite(self) -> list[str]:
        """Those that still hold rows of an erased trace."""
        erased = "SELECT trace_id FROM tombstones WHERE state = ?"
        query = f"SELECT DISTINCT segment FROM superseded WHERE trace_id IN ({erased}) ORDER BY segment"
        return [name for (name,) in self._db.rows(query, _PENDING)]

    def add(self, trace_ids: Iterable[str]) -> None:
        now = time.time_ns()
        insert = "INSERT INTO tombstones VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._db.change_each(insert, [(key, now, _PENDING) for key in trace_ids])

    def settle(self, trace_ids: Iterable[str]) -> None:
        """Note that no file holds these any more."""
        with self._db.transaction():
            update = "UPDATE tombstones SET state = ? WHERE trace_id = ?"
            self._db.change_each(update, [(_TIED, key) for key in trace_ids])

    def untie(self, before_ns: int) -> None:
        """Drop the ties of what was erased so long ago that no late trace is to be expected."""
        old = f"state = {_TIED} AND erased_ns < ?"
        if self._db.rows(f"SELECT 1 FROM tombstones WHERE {old} LIMIT 1", before_ns):
            with self._db.transaction():
                erased = f"SELECT trace_id FROM tombstones WHERE {old}"
                self._db.change(f"DELETE FROM ties WHERE trace_id IN ({erased})", before_ns)
                self._db.change(f"UPDATE tombstones SET state = {_BARE} WHERE {old}", before_ns)
