"""Legal holds, which protect runs from being erased."""

from typing import NamedTuple

from .database import Database


class Hold(NamedTuple):
    """A row of `holds`."""

    trace_id: str
    since_ns: int
    reason: str | None


class Holds:
    """The catalog's table of holds."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[Hold]:
        """Return every hold, oldest first."""
        query = "SELECT trace_id, since_ns, reason FROM holds ORDER BY since_ns, trace_id"
        return [Hold(*row) for row in self._db.rows(query)]

    def put(self, hold: Hold) -> None:
        """Add a hold. If the run is already held, only the reason changes."""
        update = "DO UPDATE SET reason = excluded.reason"
        self._db.change(f"INSERT INTO holds VALUES (?, ?, ?) ON CONFLICT (trace_id) {update}", *hold)

    def remove(self, trace_id: str) -> None:
        self._db.change("DELETE FROM holds WHERE trace_id = ?", trace_id)
