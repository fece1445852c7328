"""The audit log's use cases on one store. The commands and the collector's API share them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...backend.catch_up import catch_up
from ...errors import AgentReplayError, warn
from ...store.audit.chain import AuditCheckpoint, Chain, ChainReport
from ...store.audit.log import AuditLog
from ...store.audit.rows import AuditRow, ChainLink
from ...store.audit.user_actions import action, actor
from ...store.errors import Unavailable
from ...store.store import Store
from ...wire import encryption

_PAGE_ROWS = 50_000


def note(home: str, *rows: AuditRow) -> None:
    with Store(home, create=True) as store:
        AuditLog(store).note(*rows)


def note_export(home: str, trace_id: str, form: str) -> bool:
    with Store(home) as store:
        if not store.catalog.entry(trace_id):
            return False
        if store.writable:
            AuditLog(store).note(action("export", trace_id, form))
        else:
            warn(f"{home} is read-only, so its audit log has no row for this export.")
        return store.writable


def links(home: str) -> Iterator[ChainLink]:
    with _opened(home) as store:
        _note_if_possible(store, action("log_exported"))
        yield from (log := AuditLog(store)).links(until=log.last_row())


def page(home: str, after: int = 0, until: int | None = None) -> dict[str, Any]:
    """Whole batches. `next` has the arguments for the rest."""
    with _opened(home) as store:
        _note_if_possible(store, action("log_exported", detail=f"after row {after}" if after else ""))
        log, found = AuditLog(store), []
        until = log.last_row() if until is None else until
        for link in log.links(after, until):
            found.append(link)
            if link.signature and len(found) >= _PAGE_ROWS and link.number > after:
                return {"rows": found, "next": {"after": link.number, "until": until}}
        return {"rows": found, "next": None}


def verify(home: str, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
    from ...store.audit.store_check import check

    with _opened(home) as store:
        report = check(store, public_key, checkpoint)
        _note_if_possible(store, action("log_verified", error_code="tampered" if report.problems else ""))
        return report


def checkpoint(home: str) -> AuditCheckpoint:
    with _opened(home) as store:
        log, report = _begun(store), ChainReport()
        with store.database.snapshot():
            key, last = log.head().public_key, log.last_row()
            newest = list(Chain(report, (), None).follow(log.links(last - 1, last)))
        if report.problems or not newest or newest[-1].public_key != key:
            raise AgentReplayError("The log's last rows are not intact. Run: agent-replay audit verify")
        return AuditCheckpoint(
            newest[-1].number, newest[-1].hash, newest[-1].public_key, newest[-1].signature
        )


def public_key(home: str) -> str:
    with _opened(home) as store:
        return _begun(store).head().public_key


def change_key(home: str, path: str) -> str:
    key = encryption.from_file(os.path.abspath(path))
    with _opened(home) as store:
        return _begun(store).change_key(key, actor())


@contextmanager
def _opened(home: str) -> Iterator[Store]:
    """A mistyped folder must not pass for an intact log."""
    with Store(home) as store:
        if not (store.writable or store.layout.cluster or os.path.exists(store.layout.catalog)):
            raise AgentReplayError(
                f"There is no store in {home}, and so no audit log. "
                "Set AGENT_REPLAY_HOME or AGENT_REPLAY_SERVER. "
                "To check an export: agent-replay audit verify FILE --public-key KEY"
            )
        catch_up(store)
        yield store


def _begun(store: Store) -> AuditLog:
    if not (log := AuditLog(store)).head().public_key:
        if not store.writable:
            raise AgentReplayError(f"The store, {store.layout.home}, is read-only, and has no audit log yet.")
        log.note()
    return log


def _note_if_possible(store: Store, row: AuditRow) -> None:
    """Evidence can be read from a backup or a full disk. A log that was emptied is left as it was found."""
    if store.writable and AuditLog(store).last_row():
        try:
            AuditLog(store).note(row)
        except Unavailable as error:
            warn(f"The audit log has no row for this. {error}")
