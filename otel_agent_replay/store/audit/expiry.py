"""Drops the oldest rows once the log's own window has passed, and signs that it did."""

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
    if (days := config.audit_retention_days() or math.inf) == math.inf:
        return
    before = rows.time_text(moment(max(time.time_ns() - int(days * 86_400e9), 0)))
    key = AuditLog(store).head().public_key
    for end in _ends(store, key, before):
        if not _drop(store, key, end, rows.window_text(days)):
            return


def _ends(store: Store, key: str, before: str) -> list[ChainLink]:
    """The last row of each stretch that may go: whole batches, up to the first that is young or held.

    What they say of a run is about to be signed again, so they must lead up to a signature by `key`.
    """
    log, held, report = AuditLog(store), _held(store), ChainReport()
    ends: list[ChainLink] = []
    start = since = log.first_row()
    is_due = is_vouched = True
    for link in Chain(report, (), None).follow(log.links()):
        is_due = is_due and link.logged_at() < before and link.row().trace_id not in held
        if is_due and link.signature:
            if ends and ends[-1].number - since >= _ROWS_AT_ONCE:
                since = ends[-1].number
            elif ends:
                ends.pop()
            ends.append(link)
            is_vouched = False
        is_vouched = is_vouched or link.public_key == key
        if report.problems or (is_vouched and not is_due):
            break
    if (log.first_row(), log.head().public_key) != (start, key):  # another process came first
        return []
    if report.problems or not is_vouched:
        raise _not_intact()
    return ends


def _drop(store: Store, key: str, end: ChainLink, window: str) -> bool:
    """False if a run has been put on hold meanwhile, or the key has changed."""
    log, database, report = AuditLog(store), store.database, ChainReport()
    with database.transaction():
        if not (going := list(Chain(report, (), None).follow(log.links(until=end.number)))):
            return True  # another process has dropped them
        if report.problems or going[-1].hash != end.hash:
            raise _not_intact()
        told = list(map(ChainLink.row, going))
        if log.head().public_key != key or not _held(store).isdisjoint(row.trace_id for row in told):
            return False
        # A run that is still stored keeps the hash that it is checked against.
        last = {
            row.trace_id: row
            for row in told
            if row.event in (AuditEvent.STORED, AuditEvent.FOUND, AuditEvent.KEPT)
        }
        kept = [
            AuditRow(AuditEvent.KEPT, trace_id=row.trace_id, run_hash=row.run_hash)
            for row in last.values()
            if _current_hash(store, row.trace_id) == row.run_hash
        ]
        owner, said = rows.cell(config.audit_owner()) or actor(), expiry_text(end.number, end.hash)
        log.append(
            [*kept, AuditRow(AuditEvent.LOG_EXPIRED, actor=owner, retention_policy=window, detail=said)]
        )
        database.change("DELETE FROM audit_batches WHERE last_row <= ?", end.number)
    return True


def _held(store: Store) -> set[str]:
    return {hold.trace_id for hold in store.catalog.holds.all()}


def _not_intact() -> AgentReplayError:
    return AgentReplayError(
        "The audit log is not intact, so none of it expires. Run: agent-replay audit verify"
    )


def _current_hash(store: Store, trace_id: str) -> str | None:
    found = store.database.rows("SELECT run_hash FROM audit_traces WHERE trace_id = ?", trace_id)
    return str(found[0][0]) if found else "" if store.catalog.entry(trace_id) else None
