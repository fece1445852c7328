"""The audit log's use cases, on the collector that AGENT_REPLAY_SERVER names, or else on the store here."""

from collections.abc import Iterator

from ... import config
from ...backend.loader import remote_client
from ...errors import AgentReplayError
from ...store.audit.chain import AuditCheckpoint, ChainReport
from ...store.audit.rows import ChainLink
from ...store.catalog import run_names
from . import local

_VERIFY_SECONDS = 6 * 3600  # the collector reads every stored span


def exported(name: str, trace_id: str, form: str) -> None:
    """The run that `name` gave is about to be written to a file. One that came from a file leaves no row."""
    if not run_names.is_name(name):
        return
    if client := remote_client():
        client.call("POST", "audit/exports", "logged", body={"trace_id": trace_id, "format": form})
    else:
        local.note_export(config.home(), trace_id, form)


def links() -> Iterator[ChainLink]:
    """The whole log, which ends with the row of this export."""
    if not (client := remote_client()):
        yield from local.links(config.home())
        return
    asked: dict[str, int] | None = {}
    while asked is not None:
        page = client.call("POST", "audit/export", "rows", body=asked)
        with client.understood():
            yield from [ChainLink(*link) for link in page["rows"]]
            asked = page["next"]


def verify(public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
    if not (client := remote_client()):
        return local.verify(config.home(), public_key, checkpoint)
    asked = {"public_key": public_key, "checkpoint": checkpoint and str(checkpoint)}
    client.timeout = _VERIFY_SECONDS
    answer = client.call("POST", "audit/verify", "problems", body=asked)
    with client.understood():
        return ChainReport(**{name: answer[name] for name in ChainReport.__dataclass_fields__})


def checkpoint() -> AuditCheckpoint:
    if not (client := remote_client()):
        return local.checkpoint(config.home())
    answer = client.call("POST", "audit/checkpoint", "checkpoint")
    return AuditCheckpoint.parsed(str(answer["checkpoint"]), "The collector's answer")


def public_key() -> str:
    return checkpoint().public_key if config.server() else local.public_key(config.home())


def change_key(path: str) -> str:
    if config.server():
        raise AgentReplayError(
            f"Change the key on the collector's machine, with {config.server.origin} unset."
        )
    return local.change_key(config.home(), path)
