"""Erases one run, or all the expired runs, from a local store."""

import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import NamedTuple

from ...backend.catch_up import catch_up_or_raise, current_store
from ...backend.errors import ProtectedRun, UnfinishedErasure
from ...config import limits
from ...errors import AgentReplayError, warn
from ...model.run import moment, replay_id
from ...store.audit.expiry import expire
from ...store.audit.user_actions import erase_traces
from ...store.catalog.catalog import CatalogEntry
from ...store.maintenance import ages, file_erasure, ledger
from ...store.maintenance.erasure_groups import ErasureGroups
from ...store.maintenance.unfinished_steps import log_overdue_steps
from ...store.store import Store
from ...store.writes import held_back, manifest
from ...wire import experiments
from .policy import RetentionPolicy, cutoff
from .reports import DeletionReport, ErasedRun, ErasureReport, KeptRuns, PruneReport
from .run_holds import require_run, store_for_run

_TRACE_ID_LENGTH = 32


class _ExpiredTraces(NamedTuple):
    """The runs, and traces outside any run, whose retention window has passed."""

    trace_ids: set[str]
    maybe_running: set[str]  # those of them that another machine may still be recording


def delete_run(home: str, name: str) -> DeletionReport:
    """Erase a run and the traces that go with it. Raises `ProtectedRun` if any is held or being recorded."""
    with store_for_run(home, name) as store:
        # The audit log gets the run's unfinished steps first.
        log_overdue_steps(store, [require_run(store, name).trace_id])
        with file_erasure.exclusive_lock(store):
            trace_id = require_run(store, name).trace_id
            to_erase, report = store.with_retries(lambda: _plan_deletion(store, trace_id))
            erase_traces(store, to_erase, "delete")
        _remove_erased_bytes(store)
        _name_remaining_copies(store, to_erase)
    return report


def prune_expired(
    home: str, older_than: str | None = None, agent: str | None = None, *, dry_run: bool = False
) -> PruneReport:
    """Erase the expired runs. Without `older_than`, the configured retention windows apply."""
    policy = RetentionPolicy.configured().narrowed(older_than, agent)
    with current_store(home) as store:
        if not (store.writable or dry_run) and store.catalog.everything():
            raise AgentReplayError(f"The store, {home}, is read-only, so nothing can be erased.")
        with file_erasure.exclusive_lock(store) if store.writable else nullcontext():
            to_erase, report = store.with_retries(lambda: _plan_pruning(store, policy, dry_run=dry_run))
            erase_traces(store, () if dry_run else to_erase, "prune")
        if store.writable and not dry_run:
            _remove_erased_bytes(store)
            _name_remaining_copies(store, to_erase)
            file_erasure.expire_leftovers(store, cutoff(time.time_ns(), policy.days))
            expire(store)
    return report


def _erasure_groups(store: Store) -> ErasureGroups:
    """Return the store's view of which traces must be erased, or kept, together."""
    if manifest.unknown_segments(store):
        raise ProtectedRun(
            "The store has segments that its catalog does not know, so nothing can be erased for certain. "
            "`agent-replay compact --rebuild` takes them in."
        )
    holds = ledger.sync_holds(store) if store.writable else store.catalog.holds.all()
    return ErasureGroups(store, [hold.trace_id for hold in holds])


def _plan_deletion(store: Store, trace_id: str) -> tuple[set[str], DeletionReport]:
    """Return the traces to erase with a run, and the report on them. Nothing is changed yet."""
    groups, name = _erasure_groups(store), replay_id(trace_id)
    hosted = [entry.trace_id for entry in groups.hosted_by(trace_id)]
    to_erase = groups.family([trace_id, *hosted, *_app_traces(store, trace_id)])
    if held_runs := _blocking_holds(groups, to_erase):
        held_run = trace_id if trace_id in held_runs else min(held_runs)
        reason = "is held" if held_run == trace_id else f"is kept by the hold on {replay_id(held_run)}"
        raise ProtectedRun(
            f"{name} {reason}. Release that first: agent-replay hold {replay_id(held_run)} --release"
        )
    if live := [entry.trace_id for entry in store.catalog.still_recording() if entry.trace_id in to_erase]:
        subject = name if trace_id in live else f"{replay_id(live[0])}, which goes with {name},"
        raise ProtectedRun(f"{subject} is still being recorded. Delete it once its process has ended.")
    to_erase |= _unneeded_hosts(store, groups, to_erase)
    erased = _describe(store, to_erase)
    hosts_kept = sorted(filter(groups.entry, groups.hosts_of(to_erase) - to_erase))
    return to_erase, DeletionReport(runs=erased.runs, other_traces=erased.other_traces, hosts_kept=hosts_kept)


def _blocking_holds(groups: ErasureGroups, to_erase: set[str]) -> set[str]:
    """Return the held runs that are among these traces, or else those of the same host that need them."""
    held_runs = {groups.held[trace_id] for trace_id in to_erase if trace_id in groups.held}
    if held_runs or not groups.required_for_replay(to_erase, groups.held.__contains__):
        return held_runs
    siblings = (entry.trace_id for host in groups.hosts_of(to_erase) for entry in groups.hosted_by(host))
    return {groups.held[trace_id] for trace_id in siblings if trace_id in groups.held}


def _app_traces(store: Store, trace_id: str) -> list[str]:
    """Return the traces in which the app's own tracing reported a run, unless another run shares them."""
    aliases = [name for name in store.catalog.names_of(trace_id) if len(name) == _TRACE_ID_LENGTH]
    return [
        alias
        for alias in aliases
        if all(entry.trace_id in (trace_id, alias) or entry.origin for entry in store.catalog.named(alias))
    ]


def _unneeded_hosts(store: Store, groups: ErasureGroups, to_erase: set[str]) -> set[str]:
    """Return the host processes that have ended, are not runs themselves, and host only erased runs."""
    hosts = [
        entry
        for entry in map(groups.entry, groups.hosts_of(to_erase) - to_erase)
        if entry and not (entry.is_run or entry.spool_file or entry.trace_id in groups.held)
        if all(hosted.trace_id in to_erase for hosted in groups.hosted_by(entry.trace_id))
    ]
    host_ages = ages.ages_of(store, hosts)
    unneeded: set[str] = set()
    for host in hosts:
        has_ended = host.trusted or not host_ages[host.trace_id].unfinished
        if has_ended and (group := groups.family([host.trace_id])).isdisjoint(groups.held):
            unneeded |= group
    return unneeded


def _plan_pruning(store: Store, policy: RetentionPolicy, *, dry_run: bool) -> tuple[set[str], PruneReport]:
    """Return the expired traces that can be erased, and the report on them. Nothing is changed yet."""
    now_ns = time.time_ns()
    groups = _erasure_groups(store)
    expired, maybe_running = _find_expired(store, policy, now_ns)
    live = {entry.trace_id for entry in store.catalog.still_recording()}
    held = groups.held_family() if expired else set()
    # A held run's fork does not expire, so neither can a run that it borrowed an answer from.
    pinned = live | groups.held.keys() | store.catalog.borrowers_among(held)
    to_erase = groups.erasable(expired - held - maybe_running, pinned)
    to_erase |= _unneeded_hosts(store, groups, to_erase)
    kept = KeptRuns()
    for trace_id in expired - to_erase:
        if not ((entry := groups.entry(trace_id)) and entry.is_run):
            continue
        if trace_id in held:
            kept.held += 1
        elif trace_id in live or trace_id in maybe_running:
            kept.recording += 1
        else:
            kept.needed += 1
    erased = _describe(store, to_erase)
    return to_erase, PruneReport(
        runs=erased.runs,
        other_traces=erased.other_traces,
        kept=kept,
        dry_run=dry_run,
        has_window=bool(policy.windows()),
    )


def _find_expired(store: Store, policy: RetentionPolicy, now_ns: int) -> _ExpiredTraces:
    """Find the traces whose last activity is older than their agent's retention window."""
    if not (windows := policy.windows()):
        return _ExpiredTraces(set(), set())
    # The catalog knows only start times, so it narrows the search before the end times are read.
    old = store.catalog.started_before(cutoff(now_ns, windows[0]))
    old = [entry for entry in old if not _expires_with_its_run(store, entry)]
    agents = ages.agents_of(store, old) if policy.by_agent else dict.fromkeys(each.trace_id for each in old)
    cutoffs = {trace_id: cutoff(now_ns, policy.window(agent)) for trace_id, agent in agents.items()}
    members = {
        entry.trace_id: [entry, *store.catalog.stitched_to(entry.trace_id)]
        for entry in old
        if entry.started_ns < cutoffs.get(entry.trace_id, 0)
    }
    trace_ages = ages.ages_of(store, (entry for entries in members.values() for entry in entries))
    expired = {
        trace_id
        for trace_id, entries in members.items()
        if max(trace_ages[entry.trace_id].last_ns for entry in entries) < cutoffs[trace_id]
    }
    abandoned_before_ns = cutoff(now_ns, limits.UNFINISHED_DAYS)
    maybe_running = {
        trace_id
        for trace_id in expired
        if trace_ages[trace_id].unfinished
        and trace_ages[trace_id].last_ns > abandoned_before_ns
        and _may_have_remote_writer(store, members[trace_id][0])
    }
    return _ExpiredTraces(expired, maybe_running)


def _expires_with_its_run(store: Store, entry: CatalogEntry) -> bool:
    """True for an experiment's pair of a stored run. It has no agent, and so no window, of its own."""
    is_pair = not entry.is_run and experiments.is_pair(entry.trace_id)
    return bool(is_pair and entry.origin and store.catalog.entry(entry.origin))


def _may_have_remote_writer(store: Store, entry: CatalogEntry) -> bool:
    """True if the trace came from another machine, so that this one cannot see whether it has ended."""
    return not entry.trusted or (entry.spool_file is not None and not store.catalog.trusts(entry))


def _describe(store: Store, trace_ids: Iterable[str]) -> ErasureReport:
    entries = store.catalog.entries(list(trace_ids))
    runs = sorted((entry for entry in entries if entry.is_run), key=lambda entry: (entry.started_ns, entry))
    agents = ages.agents_of(store, runs)
    return ErasureReport(
        runs=[
            ErasedRun(
                trace_id=run.trace_id,
                agent=agents.get(run.trace_id),
                origin=run.origin,
                started_at=moment(run.started_ns),
            )
            for run in runs
        ],
        other_traces=sum(not (entry.is_run or entry.run) for entry in entries),
    )


def _remove_erased_bytes(store: Store) -> None:
    """Remove the data of erased traces from the store's files, and wait until that is done."""
    if pending := store.catalog.tombstones.pending():
        try:
            catch_up_or_raise(store)
            file_erasure.purge_files(store, pending, wait=True)  # in case another process had begun it
        except (OSError, AgentReplayError) as error:
            raise UnfinishedErasure(
                "The runs are no longer listed, but some of their bytes are still on disk. "
                f"The next command erases those, once this is fixed: {error}"
            ) from None


def _name_remaining_copies(store: Store, erased: set[str]) -> None:
    """Warn of the places that may still hold erased content, but that also hold other runs' only data."""
    if not erased:
        return
    for path in held_back.unreadable_requests(store.layout):
        warn(
            f"{path} could not be opened, so it may still hold spans of what was erased. They are dropped "
            "once it can be read. Check its permissions, upgrade if a newer release wrote it, or delete it."
        )
    for lender in sorted(map(replay_id, erased)):
        for entry in store.catalog.borrowers_from(lender):
            warn(
                f"{replay_id(entry.trace_id)} keeps an answer that `verify` borrowed from {lender}. "
                f"To erase that too: agent-replay delete {replay_id(entry.trace_id)}"
            )
