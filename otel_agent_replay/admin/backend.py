"""`Backend`, extended with holds, erasure and the audit log.

These methods are in this layer, and not in `backend`, so that `replay` does not load their code.
"""

from collections.abc import Iterator
from typing import Protocol

from ..backend.protocol import Backend
from ..backend.selection import choose_backend
from ..store.audit.chain import AuditCheckpoint, ChainReport
from ..store.audit.rows import ChainLink
from ..store.catalog import run_names
from .local_backend import LocalAdminBackend
from .retention.reports import DeletionReport, PruneReport, RunHold


class AdminBackend(Backend, Protocol):
    """A backend that also administers its store.

    `name` is a run's id, a unique prefix of one, or `last`. An unknown one raises `NoSuchRun`. On a
    collector, `list_holds` and `log_export` need a `read` token, and the others need `admin`.
    """

    def hold(self, name: str, reason: str | None = None) -> RunHold:
        """Keep a run from being erased. An existing hold keeps its date, and its reason if none is given."""

    def release(self, name: str) -> RunHold:
        """End the hold on a run, and return that hold."""

    def list_holds(self) -> list[RunHold]:
        """Return all holds, oldest first."""

    def delete(self, name: str) -> DeletionReport:
        """Erase a run with its replays and forks. Raises `ProtectedRun` if it is held or being recorded."""

    def prune(
        self, *, older_than: str | None = None, agent: str | None = None, dry_run: bool = False
    ) -> PruneReport:
        """Erase the expired runs. Without `older_than`, the configured retention windows apply."""

    def log_export(self, trace_id: str, export_format: str) -> bool:
        """Write to the audit log that a run is being exported, and return whether a row was added."""

    def audit_rows(self) -> Iterator[ChainLink]:
        """Yield the whole audit log, which ends with the row that records this export of it."""

    def verify_audit_log(self, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
        """Check the audit log's hashes and signatures, and check the stored runs against it."""

    def audit_checkpoint(self) -> AuditCheckpoint:
        """Return the signed end of the audit log."""

    def audit_public_key(self) -> str:
        """Return the public key of the key that signs the audit log."""

    def change_audit_key(self, path: str) -> str:
        """Switch to the signing key in a file, and return its public key. A collector refuses this."""


def open_admin_backend(home: str | None = None) -> AdminBackend:
    """Return the store or collector that `open_backend` would, with the administrative methods."""
    return choose_backend(home, local=LocalAdminBackend, collector=_collector_backend)


def audit_export(name: str, trace_id: str, export_format: str) -> None:
    """Log that the run which the user called `name` is about to be exported, unless it came from a file."""
    if run_names.is_name(name):
        open_admin_backend().log_export(trace_id, export_format)


def _collector_backend() -> AdminBackend:
    from .collector_backend import CollectorAdminBackend  # it imports ssl and urllib, which are slow to load

    return CollectorAdminBackend()
