"""Erases one run, or all that have expired. Results are JSON, the same here as from a collector."""

import time
from collections.abc import Iterable
from contextlib import nullcontext

from ...backend.catch_up import catch_up_or_raise, current_store
from ...config import limits
from ...errors import AgentReplayError
from ...model.run import moment, replay_id
from ...store.audit.expiry import expire
from ...store.audit.unfinished_steps import settle
from ...store.audit.user_actions import erase
from ...store.catalog.catalog import CatalogEntry
from ...store.maintenance import ages, file_erasure, ledger
from ...store.maintenance.erasure_groups import ErasureGroups
from ...store.store import Store
from ...store.writes import manifest
from .policy import RetentionPolicy, cutoff
from .run_holds import Json, run_named, store_with


class ProtectedRun(AgentReplayError):
    """The run is there, and may not be erased as things stand."""


class UnfinishedErasure(AgentReplayError):
    """The runs are gone from view, and some of their bytes are not."""


def delete(home: str, name: str) -> Json:
    with store_with(home, name) as store:
        settle(store, [run_named(store, name).trace_id])
        with file_erasure.exclusively(store):
            run = run_named(store, name).trace_id
            going, report = store.retrying(lambda: _deletion(store, run))
            erase(store, going, "delete")
        _clear(store)
    return report


def prune(
    home: str, older_than: str | None = None, agent: str | None = None, *, dry_run: bool = False
) -> Json:
    """With no age given, the windows of the settings apply."""
    policy = RetentionPolicy.configured().narrowed(older_than, agent)
    with current_store(home) as store:
        if not (store.writable or dry_run) and store.catalog.everything():
            raise AgentReplayError(f"The store, {home}, is read-only, so nothing can be erased.")
        with file_erasure.exclusively(store) if store.writable else nullcontext():
            going, report = store.retrying(lambda: _expiry(store, policy, time.time_ns()))
            erase(store, () if dry_run else going, "prune")
        if store.writable and not dry_run:
            _clear(store)
            file_erasure.tidy(store, cutoff(time.time_ns(), policy.days))
            expire(store)
    return report | {"dry_run": dry_run, "has_window": bool(policy.windows())}


def _kinship(store: Store) -> ErasureGroups:
    if manifest.strays(store):
        raise ProtectedRun(
            "The store has segments that its catalog does not know, so nothing can be erased for certain. "
            "`agent-replay compact --rebuild` takes them in."
        )
    holds = ledger.holds(store) if store.writable else store.catalog.holds.all()
    return ErasureGroups(store, [hold.trace_id for hold in holds])


def _deletion(store: Store, run: str) -> tuple[set[str], Json]:
    kin, name = _kinship(store), replay_id(run)
    going = kin.family([run, *(each.trace_id for each in kin.hosted_by(run)), *_own_tracing(store, run)])
    holders = {kin.held[key] for key in going if key in kin.held}
    if not holders and kin.needed(going, kin.held.__contains__):
        hosted = (each.trace_id for host in kin.hosts_of(going) for each in kin.hosted_by(host))
        holders = {kin.held[key] for key in hosted if key in kin.held}
    if holders:
        holder = run if run in holders else min(holders)
        why = "is held" if holder == run else f"is kept by the hold on {replay_id(holder)}"
        raise ProtectedRun(
            f"{name} {why}. Release that first: agent-replay hold {replay_id(holder)} --release"
        )
    if live := [entry.trace_id for entry in store.catalog.still_recording() if entry.trace_id in going]:
        what = name if run in live else f"{replay_id(live[0])}, which goes with {name},"
        raise ProtectedRun(f"{what} is still being recorded. Delete it once its process has ended.")
    going |= _idle_hosts(store, kin, going)
    return going, _report(store, going) | {
        "hosts_kept": sorted(filter(kin.entry, kin.hosts_of(going) - going))
    }


def _own_tracing(store: Store, run: str) -> list[str]:
    """The traces in which the app itself reported a recorded run, unless another run shares them."""
    aliases = [name for name in store.catalog.names_of(run) if len(name) == 32]
    return [
        alias
        for alias in aliases
        if all(each.trace_id in (run, alias) or each.origin for each in store.catalog.named(alias))
    ]


def _idle_hosts(store: Store, kin: ErasureGroups, going: set[str]) -> set[str]:
    """Processes that are no runs, have ended, and were kept only for the sake of these."""
    hosts = [
        entry
        for entry in map(kin.entry, kin.hosts_of(going) - going)
        if entry and not (entry.is_run or entry.spool_file or entry.trace_id in kin.held)
        if all(each.trace_id in going for each in kin.hosted_by(entry.trace_id))
    ]
    found = ages.ages_of(store, hosts)
    ended = (host.trace_id for host in hosts if host.trusted or not found[host.trace_id].unfinished)
    return {key for host in ended if (family := kin.family([host])).isdisjoint(kin.held) for key in family}


def _expiry(store: Store, policy: RetentionPolicy, now_ns: int) -> tuple[set[str], Json]:
    kin = _kinship(store)
    expired, running = _expired(store, policy, now_ns)
    live = {entry.trace_id for entry in store.catalog.still_recording()}
    held = kin.family(kin.held) if expired else set()
    going = kin.erasable(expired - held - running, live | kin.held.keys())
    going |= _idle_hosts(store, kin, going)
    kept = {"held": 0, "recording": 0, "needed": 0}
    for key in expired - going:
        if (entry := kin.entry(key)) and entry.is_run:
            kept["held" if key in held else "recording" if key in live or key in running else "needed"] += 1
    return going, _report(store, going) | {"kept": kept}


def _expired(store: Store, policy: RetentionPolicy, now_ns: int) -> tuple[set[str], set[str]]:
    """The runs and lone traces that are past their window, and those of them that may yet go on elsewhere."""
    if not (windows := policy.windows()):
        return set(), set()
    old = store.catalog.started_before(cutoff(now_ns, windows[0]))
    agents = ages.agents_of(store, old) if policy.by_agent else dict.fromkeys(each.trace_id for each in old)
    cutoffs = {key: cutoff(now_ns, policy.window(agent)) for key, agent in agents.items()}
    runs = {
        entry.trace_id: [entry, *store.catalog.stitched_to(entry.trace_id)]
        for entry in old
        if entry.started_ns < cutoffs.get(entry.trace_id, 0)
    }
    found = ages.ages_of(store, (entry for traces in runs.values() for entry in traces))
    expired = {
        key
        for key, traces in runs.items()
        if max(found[each.trace_id].last_ns for each in traces) < cutoffs[key]
    }
    quiet_ns = cutoff(now_ns, limits.UNFINISHED_DAYS)
    return expired, {
        key
        for key in expired
        if found[key].unfinished and found[key].last_ns > quiet_ns and _may_go_on(store, runs[key][0])
    }


def _may_go_on(store: Store, entry: CatalogEntry) -> bool:
    """Whether it may have a writer that cannot be seen from here."""
    return not entry.trusted or (entry.spool_file is not None and not store.catalog.trusts(entry))


def _report(store: Store, going: Iterable[str]) -> Json:
    entries: list[CatalogEntry] = store.catalog.entries(list(going))
    runs = sorted((entry for entry in entries if entry.is_run), key=lambda each: (each.started_ns, each))
    agents = ages.agents_of(store, runs)
    listed = [
        {
            "trace_id": run.trace_id,
            "id": replay_id(run.trace_id),
            "agent": agents.get(run.trace_id),
            "origin": run.origin,
            "started_at": moment(run.started_ns).isoformat(),
        }
        for run in runs
    ]
    return {"runs": listed, "other_traces": sum(not (each.is_run or each.run) for each in entries)}


def _clear(store: Store) -> None:
    if pending := store.catalog.tombstones.pending():
        try:
            catch_up_or_raise(store)
            file_erasure.finish(store, pending, wait=True)  # in case another process had begun it
        except (OSError, AgentReplayError) as error:
            raise UnfinishedErasure(
                "The runs are no longer listed, but some of their bytes are still on disk. "
                f"The next command erases those, once this is mended: {error}"
            ) from None
