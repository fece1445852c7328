"""Logs the steps that never end. Any other step of a running run gets its audit row when it ends."""

from collections.abc import Iterable

from ..audit.rows import overdue_ns
from ..store import Store


def log_overdue_steps(store: Store, at_once: Iterable[str] = ()) -> None:
    """Log waiting steps as unfinished, in runs that have long been silent and in those of `at_once`."""
    for trace_id in at_once:  # pretend that these have waited since the epoch
        make_overdue = "UPDATE audit_traces SET waiting_ns = 1 WHERE trace_id = ? AND waiting_ns IS NOT NULL"
        store.database.change(make_overdue, trace_id)
    if overdue := store.database.rows("SELECT trace_id FROM audit_traces WHERE waiting_ns < ?", overdue_ns()):
        from ..writes.writer import rewrite_traces, unchanged  # Arrow is slow to import

        rewrite_traces(store, [trace_id for (trace_id,) in overdue], unchanged)
