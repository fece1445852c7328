"""Rows for what people do, and who is doing it."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ... import config
from ..store import Store
from .log import AuditLog
from .rows import AuditEvent, AuditRow, cell

_actor: ContextVar[str | None] = ContextVar("actor", default=None)


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    token = _actor.set(name)
    try:
        yield
    finally:
        _actor.reset(token)


def actor() -> str:
    if name := _actor.get() or config.actor():
        return cell(name)
    with suppress(KeyError):
        import pwd

        return cell(pwd.getpwuid(os.getuid()).pw_name)
    return f"uid {os.getuid()}"


def action(event: AuditEvent, trace_id: str = "", detail: str = "", error_code: str = "") -> AuditRow:
    return AuditRow(event, trace_id=trace_id, actor=actor(), detail=cell(detail), error_code=error_code)


@contextmanager
def logged(store: Store, event: AuditEvent, trace_id: str = "", detail: str = "") -> Iterator[None]:
    """The block's changes to the catalog commit with their row, or not at all."""
    with store.database.transaction():
        AuditLog(store).append([action(event, trace_id, detail)])
        yield


def erase(store: Store, trace_ids: Collection[str], cause: str) -> None:
    store.catalog.bury(
        trace_ids, alongside=lambda stored: _note_gone(store, stored, AuditEvent.DELETED, cause)
    )


def give_up(store: Store, segment: str) -> int:
    return store.catalog.give_up(
        segment, lambda stored: _note_gone(store, stored, AuditEvent.LOST, f"segment {segment}")
    )


def _note_gone(store: Store, trace_ids: Collection[str], event: AuditEvent, cause: str) -> None:
    if trace_ids:
        AuditLog(store).append([action(event, key, cause) for key in sorted(trace_ids)])
        store.database.change_each(
            "DELETE FROM audit_traces WHERE trace_id = ?", [(key,) for key in trace_ids]
        )
