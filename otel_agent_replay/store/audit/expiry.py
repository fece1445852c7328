"""Drops the log's oldest rows once its retention window has passed, and logs that it did so."""

import math
import time

from ... import config
from ...errors import AgentReplayError
from ...model.run import moment
from ..store import Store
from . import rows
from .chain import Chain, ChainReport, expiry_text
from .log import AuditLog
from .rows import AuditEvent, AuditRow, ChainLink
from .user_actions import actor

_ROWS_AT_ONCE = 20_000


def expire(store: Store) -> None:
    """Drop the rows that are older than the configured window, if there is one."""
    if (days := config.audit_retention_days() or math.inf) == math.inf:
        return
    cutoff = rows.time_text(moment(max(time.time_ns() - int(days * 86_400e9), 0)))
    key = AuditLog(store).head().public_key
    for end in _chunk_ends(store, key, cutoff):
        if not _drop_chunk(store, key, end, rows.window_text(days)):
            return


def _chunk_ends(store: Store, key: str, cutoff: str) -> list[ChainLink]:
    """Return the last row of each chunk to drop in one transaction.

    Only whole batches expire, up to the first row that is recent or about a held run. Some of what
    the dropped rows say is about to be signed again, so the chain is first verified from them up to
    a signature by the current `key`.
    """
    log, held, report = AuditLog(store), _held_traces(store), ChainReport()
    ends: list[ChainLink] = []
    first_row = chunk_start = log.first_row()
    is_expired = is_authenticated = True
    for link in Chain(report, (), None).follow(log.links()):
        is_expired = is_expired and link.logged_at() < cutoff and link.row().trace_id not in held
        if is_expired and link.signature:  # the end of a batch
            if ends and ends[-1].number - chunk_start >= _ROWS_AT_ONCE:
                chunk_start = ends[-1].number  # the last chunk is full, so begin another
            elif ends:
                ends.pop()  # extend the last chunk
            ends.append(link)
            is_authenticated = False
        is_authenticated = is_authenticated or link.public_key == key
        if report.problems or (is_authenticated and not is_expired):
            break
    if (log.first_row(), log.head().public_key) != (first_row, key):  # another process changed the log
        return []
    if report.problems or not is_authenticated:
        raise _not_intact_error()
    return ends


def _drop_chunk(store: Store, key: str, end: ChainLink, window: str) -> bool:
    """Drop the rows up to `end`.

    Return False if one of their runs was put on hold meanwhile, or the key changed.
    """
    log, database, report = AuditLog(store), store.database, ChainReport()
    with database.transaction():
        if not (links := list(Chain(report, (), None).follow(log.links(until=end.number)))):
            return True  # another process has dropped them
        if report.problems or links[-1].hash != end.hash:
            raise _not_intact_error()
        dropped = list(map(ChainLink.row, links))
        if log.head().public_key != key or not _held_traces(store).isdisjoint(
            row.trace_id for row in dropped
        ):
            return False
        # For a trace that is still stored, a new `kept` row carries over the hash that it is checked
        # against.
        last_by_trace = {
            row.trace_id: row
            for row in dropped
            if row.event in (AuditEvent.STORED, AuditEvent.FOUND, AuditEvent.KEPT)
        }
        kept = [
            AuditRow(AuditEvent.KEPT, trace_id=row.trace_id, run_hash=row.run_hash)
            for row in last_by_trace.values()
            if _current_hash(store, row.trace_id) == row.run_hash
        ]
        owner, detail = rows.safe_cell(config.audit_owner()) or actor(), expiry_text(end.number, end.hash)
        log.append(
            [*kept, AuditRow(AuditEvent.LOG_EXPIRED, actor=owner, retention_policy=window, detail=detail)]
        )
        database.change("DELETE FROM audit_batches WHERE last_row <= ?", end.number)
    return True


def _held_traces(store: Store) -> set[str]:
    return {hold.trace_id for hold in store.catalog.holds.all()}


def _not_intact_error() -> AgentReplayError:
    return AgentReplayError(
        "The audit log is not intact, so none of it expires. Run: agent-replay audit verify"
    )


def _current_hash(store: Store, trace_id: str) -> str | None:
    """Return a trace's last logged hash: "" if it is older than the log, and None if it is not stored."""
    if state := store.database.rows("SELECT run_hash FROM audit_traces WHERE trace_id = ?", trace_id):
        return str(state[0][0])
    return "" if store.catalog.entry(trace_id) else None
