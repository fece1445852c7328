"""Adds to, reads and checks the audit log of a local store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from ...backend.catch_up import catch_up
from ...errors import AgentReplayError, warn
from ...store.audit.chain import AuditCheckpoint, Chain, ChainReport
from ...store.audit.log import AuditLog
from ...store.audit.rows import AuditEvent, AuditRow, ChainLink
from ...store.audit.user_actions import action_row, actor
from ...store.errors import Unavailable
from ...store.store import Store
from ...wire import encryption

_PAGE_ROWS = 50_000


class AuditCursor(NamedTuple):
    """The rows that are still to be read: those after row `after`, up to and including row `until`."""

    after: int
    until: int


class AuditPage(NamedTuple):
    """Consecutive rows of the audit log."""

    rows: list[ChainLink]
    next: AuditCursor | None  # None on the last page

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.rows, "next": self.next._asdict() if self.next else None}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        cursor = data["next"]
        return cls(
            [ChainLink(*row) for row in data["rows"]],
            None if cursor is None else AuditCursor(cursor["after"], cursor["until"]),
        )


def append_rows(home: str, *rows: AuditRow) -> None:
    """Append rows to the audit log."""
    with Store(home, create=True) as store:
        AuditLog(store).append_and_commit(*rows)


def log_export(home: str, trace_id: str, export_format: str) -> bool:
    """Log the export of a run, and return whether a row was added. An unknown run gets none."""
    with Store(home) as store:
        if not store.catalog.entry(trace_id):
            return False
        if store.writable:
            AuditLog(store).append_and_commit(action_row(AuditEvent.EXPORT, trace_id, detail=export_format))
        else:
            warn(f"{home} is read-only, so its audit log has no row for this export.")
        return store.writable


def all_rows(home: str) -> Iterator[ChainLink]:
    """Log that the audit log is being exported, and then yield all its rows."""
    with _existing_store(home) as store:
        _append_if_possible(store, action_row(AuditEvent.LOG_EXPORTED))
        log = AuditLog(store)
        yield from log.links(until=log.last_row())


def page(home: str, after: int = 0, until: int | None = None) -> AuditPage:
    """Return a page of the log. A page always ends with a signed row, so it holds whole batches."""
    with _existing_store(home) as store:
        _append_if_possible(
            store, action_row(AuditEvent.LOG_EXPORTED, detail=f"after row {after}" if after else "")
        )
        log, rows = AuditLog(store), []
        until = log.last_row() if until is None else until
        for link in log.links(after, until):
            rows.append(link)
            if link.signature and len(rows) >= _PAGE_ROWS and link.number > after:
                return AuditPage(rows, AuditCursor(after=link.number, until=until))
        return AuditPage(rows, next=None)


def verify(home: str, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
    """Check the log's hashes and signatures, and check the stored runs against it."""
    from ...store.audit.store_check import verify_store

    with _existing_store(home) as store:
        report = verify_store(store, public_key, checkpoint)
        _append_if_possible(
            store, action_row(AuditEvent.LOG_VERIFIED, error_code="tampered" if report.problems else "")
        )
        return report


def checkpoint(home: str) -> AuditCheckpoint:
    """Return the log's last signed row, after checking that the last batch is intact."""
    with _existing_store(home) as store:
        log, report = _started_log(store), ChainReport()
        with store.database.snapshot():
            key, last = log.head().public_key, log.last_row()
            newest = list(Chain(report, (), None).follow(log.links(last - 1, last)))
        if report.problems or not newest or newest[-1].public_key != key:
            raise AgentReplayError("The log's last rows are not intact. Run: agent-replay audit verify")
        end = newest[-1]
        return AuditCheckpoint(end.number, end.hash, end.public_key, end.signature)


def public_key(home: str) -> str:
    with _existing_store(home) as store:
        return _started_log(store).head().public_key


def change_key(home: str, path: str) -> str:
    """Switch to the signing key in a file, and return its public key."""
    key = encryption.from_file(os.path.abspath(path))
    with _existing_store(home) as store:
        return _started_log(store).change_key(key, actor())


@contextmanager
def _existing_store(home: str) -> Iterator[Store]:
    """Open an up-to-date store. It must exist, so that a mistyped folder is not reported as intact."""
    with Store(home) as store:
        if not (store.writable or store.layout.cluster or os.path.exists(store.layout.catalog)):
            raise AgentReplayError(
                f"There is no store in {home}, and so no audit log. "
                "Set AGENT_REPLAY_HOME or AGENT_REPLAY_SERVER. "
                "To check an export: agent-replay audit verify FILE --public-key KEY"
            )
        catch_up(store)
        yield store


def _started_log(store: Store) -> AuditLog:
    """Return the audit log, after writing its first row if it has none yet."""
    if not (log := AuditLog(store)).head().public_key:
        if not store.writable:
            raise AgentReplayError(f"The store, {store.layout.home}, is read-only, and has no audit log yet.")
        log.append_and_commit()
    return log


def _append_if_possible(store: Store, row: AuditRow) -> None:
    """Append a row, unless the store is read-only or full, so that a backup can still be audited.

    An empty log gets no row: if someone emptied it, it must stay as it was found.
    """
    if store.writable and AuditLog(store).last_row():
        try:
            AuditLog(store).append_and_commit(row)
        except Unavailable as error:
            warn(f"This could not be written to the audit log. {error}")
