"""Holds, erasure and the audit log of a store that is opened directly."""

from collections.abc import Iterator

from ..backend.local_backend import LocalBackend
from ..store.audit.chain import AuditCheckpoint, ChainReport
from ..store.audit.rows import ChainLink
from .audit import local as audit
from .retention import run_holds
from .retention.reports import DeletionReport, PruneReport, RunHold


class LocalAdminBackend(LocalBackend):
    """An `AdminBackend` on a local store. The erasure code is imported only by the methods that erase."""

    def hold(self, name: str, reason: str | None = None) -> RunHold:
        return run_holds.hold(self.home, name, reason)

    def release(self, name: str) -> RunHold:
        return run_holds.release(self.home, name)

    def list_holds(self) -> list[RunHold]:
        return run_holds.list_holds(self.home)

    def delete(self, name: str) -> DeletionReport:
        from .retention import erasure

        return erasure.delete_run(self.home, name)

    def prune(
        self, *, older_than: str | None = None, agent: str | None = None, dry_run: bool = False
    ) -> PruneReport:
        from .retention import erasure

        return erasure.prune_expired(self.home, older_than, agent, dry_run=dry_run)

    def log_export(self, trace_id: str, export_format: str) -> bool:
        return audit.log_export(self.home, trace_id, export_format)

    def audit_rows(self) -> Iterator[ChainLink]:
        return audit.all_rows(self.home)

    def audit_page(self, *, after: int = 0, until: int | None = None) -> audit.AuditPage:
        """Return one page of `audit_rows`, as the collector's API serves them."""
        return audit.page(self.home, after, until)

    def verify_audit_log(self, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
        return audit.verify(self.home, public_key, checkpoint)

    def audit_checkpoint(self) -> AuditCheckpoint:
        return audit.checkpoint(self.home)

    def audit_public_key(self) -> str:
        return audit.public_key(self.home)

    def change_audit_key(self, path: str) -> str:
        return audit.change_key(self.home, path)
