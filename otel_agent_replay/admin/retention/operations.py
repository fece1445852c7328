"""Each use case, on the collector that AGENT_REPLAY_SERVER names, or else on the store here."""

from contextlib import suppress
from urllib.parse import quote

from ... import config
from ...backend.loader import remote_client
from ...errors import AgentReplayError
from ...store.catalog import run_names
from . import run_holds
from .run_holds import Json


def hold(name: str, reason: str | None) -> Json:
    if client := remote_client():
        return client.call("PUT", f"{_route(name)}/hold", "id", body={"reason": reason})
    return run_holds.hold(config.home(), name, reason)


def release(name: str) -> Json:
    if client := remote_client():
        return client.call("DELETE", f"{_route(name)}/hold", "id")
    return run_holds.release(config.home(), name)


def holds() -> list[Json]:
    client = remote_client()
    return list((client.call("GET", "holds", "holds") if client else run_holds.holds(config.home()))["holds"])


def hold_on(name: str, trace_id: str) -> Json | None:
    """`name` is what the user called the run. A file is never held, and an older collector holds nothing."""
    with suppress(AgentReplayError):
        return (
            next((each for each in holds() if each["trace_id"] == trace_id), None)
            if run_names.is_name(name)
            else None
        )
    return None


def delete(name: str) -> Json:
    if client := remote_client():
        return client.call("DELETE", _route(name), "runs")
    from . import erasure

    return erasure.delete(config.home(), name)


def prune(older_than: str | None, agent: str | None, *, dry_run: bool) -> Json:
    if client := remote_client():
        asked = {"older_than": older_than, "agent": agent, "dry_run": dry_run}
        return client.call("POST", "prune", "kept", body=asked)
    from . import erasure

    return erasure.prune(config.home(), older_than, agent, dry_run=dry_run)


def _route(name: str) -> str:
    if not run_names.is_name(name):
        raise AgentReplayError(f"{name[:100]!r} is not a run's id. `agent-replay ls --all` lists the runs.")
    return f"runs/{quote(name.strip(), safe='')}"
