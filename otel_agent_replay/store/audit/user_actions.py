"""Audit rows for the actions of users, and the name of the user who is acting."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ... import config
from ..store import Store
from .log import AuditLog
from .rows import AuditEvent, AuditRow, safe_cell

_actor: ContextVar[str | None] = ContextVar("actor", default=None)


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Attribute the actions in the block to this name, such as that of an API caller's token."""
    token = _actor.set(name)
    try:
        yield
    finally:
        _actor.reset(token)


def actor() -> str:
    """Return who is acting: the name from `acting_as` or the settings, or else the system's user."""
    if name := _actor.get() or config.actor():
        return safe_cell(name)
    with suppress(KeyError):
        import pwd

        return safe_cell(pwd.getpwuid(os.getuid()).pw_name)
    return f"uid {os.getuid()}"


def action_row(event: AuditEvent, trace_id: str = "", detail: str = "", error_code: str = "") -> AuditRow:
    """Return a row for an action of the current user."""
    return AuditRow(event, trace_id=trace_id, actor=actor(), detail=safe_cell(detail), error_code=error_code)


@contextmanager
def audited_transaction(
    store: Store, event: AuditEvent, trace_id: str = "", detail: str = ""
) -> Iterator[None]:
    """Run the block in a transaction, so that its changes commit with their audit row or not at all."""
    with store.database.transaction():
        AuditLog(store).append([action_row(event, trace_id, detail)])
        yield


def erase_traces(store: Store, trace_ids: Collection[str], cause: str) -> None:
    """Mark traces as erased in the catalog, and log a deletion for each that was stored."""
    store.catalog.erase(
        trace_ids, on_removal=lambda stored: _log_removal(store, stored, AuditEvent.DELETED, cause)
    )


def drop_lost_segment(store: Store, segment: str) -> int:
    """Drop the traces of a segment whose file is gone, log each as lost, and return how many there were."""
    return store.catalog.drop_lost_segment(
        segment, on_removal=lambda stored: _log_removal(store, stored, AuditEvent.LOST, f"segment {segment}")
    )


def _log_removal(store: Store, trace_ids: Collection[str], event: AuditEvent, cause: str) -> None:
    if trace_ids:
        AuditLog(store).append([action_row(event, trace_id, cause) for trace_id in sorted(trace_ids)])
        store.database.change_each(
            "DELETE FROM audit_traces WHERE trace_id = ?", [(trace_id,) for trace_id in trace_ids]
        )
