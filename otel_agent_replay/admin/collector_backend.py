"""Holds, erasure and the audit log, through a collector's HTTP API."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any
from urllib.parse import quote

from .. import config
from ..backend.collector_backend import CollectorBackend, connect
from ..backend.errors import NoSuchRun
from ..errors import AgentReplayError
from ..store.audit.chain import AuditCheckpoint, ChainReport
from ..store.audit.rows import ChainLink
from ..store.catalog import run_names
from .audit.local import AuditPage
from .retention.reports import DeletionReport, PruneReport, RunHold

_VERIFY_SECONDS = 6 * 3600  # the collector reads every stored span


class CollectorAdminBackend(CollectorBackend):
    """An `AdminBackend` on the collector that AGENT_REPLAY_SERVER names."""

    def hold(self, name: str, reason: str | None = None) -> RunHold:
        return connect().call("PUT", f"{_run_route(name)}/hold", RunHold.from_json, body={"reason": reason})

    def release(self, name: str) -> RunHold:
        return connect().call("DELETE", f"{_run_route(name)}/hold", RunHold.from_json)

    def list_holds(self) -> list[RunHold]:
        return connect().call("GET", "holds", lambda data: list(map(RunHold.from_json, data["holds"])))

    def delete(self, name: str) -> DeletionReport:
        return connect().call("DELETE", _run_route(name), DeletionReport.from_json)

    def prune(
        self, *, older_than: str | None = None, agent: str | None = None, dry_run: bool = False
    ) -> PruneReport:
        body = {"older_than": older_than, "agent": agent, "dry_run": dry_run}
        return connect().call("POST", "prune", PruneReport.from_json, body=body)

    def log_export(self, trace_id: str, export_format: str) -> bool:
        body = {"trace_id": trace_id, "format": export_format}
        return connect().call("POST", "audit/exports", lambda data: bool(data["logged"]), body=body)

    def audit_rows(self) -> Iterator[ChainLink]:
        client = connect()
        page = client.call("POST", "audit/export", AuditPage.from_json, body={})
        yield from page.rows
        while page.next:
            page = client.call("POST", "audit/export", AuditPage.from_json, body=page.next._asdict())
            yield from page.rows

    def verify_audit_log(self, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
        client = connect()
        client.timeout = _VERIFY_SECONDS
        body = {"public_key": public_key, "checkpoint": checkpoint and str(checkpoint)}
        return client.call("POST", "audit/verify", _parse_chain_report, body=body)

    def audit_checkpoint(self) -> AuditCheckpoint:
        text = connect().call("POST", "audit/checkpoint", lambda data: str(data["checkpoint"]))
        return AuditCheckpoint.parse(text, "The collector's answer")

    def audit_public_key(self) -> str:
        return self.audit_checkpoint().public_key

    def change_audit_key(self, path: str) -> str:
        raise AgentReplayError(
            f"Change the key on the collector's machine, with {config.server.origin} unset."
        )


def _run_route(name: str) -> str:
    if not run_names.is_name(name):
        raise NoSuchRun.named(name, "on the collector")
    return f"runs/{quote(name.strip(), safe='')}"


def _parse_chain_report(data: dict[str, Any]) -> ChainReport:
    return ChainReport(**{member.name: data[member.name] for member in fields(ChainReport)})
