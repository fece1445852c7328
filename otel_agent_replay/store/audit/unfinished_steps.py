"""Steps of a running run get their row when they end. This sees to those that never do."""

from collections.abc import Iterable

from ..store import Store
from .auditor import overdue_ns


def settle(store: Store, at_once: Iterable[str] = ()) -> None:
    """Logs them as unfinished, in runs that have been silent for long and in those named."""
    for trace_id in at_once:
        hurry = "UPDATE audit_traces SET waiting_ns = 1 WHERE trace_id = ? AND waiting_ns IS NOT NULL"
        store.database.change(hurry, trace_id)
    if due := store.database.rows("SELECT trace_id FROM audit_traces WHERE waiting_ns < ?", overdue_ns()):
        from ..writes.writer import revise, unchanged

        revise(store, [key for (key,) in due], unchanged)
