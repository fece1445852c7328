"""Puts holds on the runs of a local store, and releases them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...backend.catch_up import current_store
from ...backend.errors import NoSuchRun
from ...config import limits
from ...errors import AgentReplayError
from ...model.run import moment, replay_id
from ...store.audit.rows import AuditEvent
from ...store.audit.user_actions import audited_transaction
from ...store.catalog import run_names
from ...store.catalog.catalog import CatalogEntry
from ...store.catalog.holds import Hold
from ...store.layout import cluster_of
from ...store.maintenance import file_erasure, ledger
from ...store.store import Store
from ...wire.lossless_json import escape_surrogates
from .reports import RunHold


@contextmanager
def store_for_run(home: str, name: str) -> Iterator[Store]:
    """Open the store to change a run. Where there is none, raise `NoSuchRun` rather than create one."""
    if not (os.path.exists(home) or cluster_of(home)):
        raise NoSuchRun.named(name, "in the store")
    with current_store(home, create=True) as store:
        yield store


def require_run(store: Store, name: str) -> CatalogEntry:
    """Return the catalog entry of the named run, or raise `NoSuchRun`."""
    if entry := run_names.is_name(name) and run_names.find(store.catalog, name):
        return entry
    raise NoSuchRun.named(name, "in the store")


def hold(home: str, name: str, reason: str | None) -> RunHold:
    """Hold a run. An existing hold keeps its date, and its reason unless a new one is given."""
    reason = escape_surrogates(reason or "").strip() or None
    if reason and len(reason) > limits.HOLD_REASON_CHARACTERS:
        raise AgentReplayError(
            f"The reason is longer than {limits.HOLD_REASON_CHARACTERS:,} characters. Give a short one, "
            "such as a ticket's number."
        )
    with store_for_run(home, name) as store, file_erasure.exclusive_lock(store):
        trace_id = require_run(store, name).trace_id
        existing = _holds_on(store, trace_id)
        new_hold = existing[0] if existing else Hold(trace_id, time.time_ns(), reason=None)
        new_hold = new_hold._replace(reason=reason or new_hold.reason)
        with audited_transaction(store, AuditEvent.HOLD, trace_id):
            store.catalog.holds.put(new_hold)
        ledger.save_holds(store, store.catalog.holds.all())
        return _as_run_hold(store, new_hold)


def release(home: str, name: str) -> RunHold:
    """End the hold on a run, and return that hold."""
    with store_for_run(home, name) as store, file_erasure.exclusive_lock(store):
        trace_id = require_run(store, name).trace_id
        if not (released := _holds_on(store, trace_id)):
            raise AgentReplayError(
                f"{replay_id(trace_id)} is not held. `agent-replay hold --list` lists the runs that are."
            )
        ledger.save_holds(store, [each for each in store.catalog.holds.all() if each not in released])
        with audited_transaction(store, AuditEvent.HOLD_RELEASED, trace_id):
            for each in released:
                store.catalog.holds.remove(each.trace_id)
        store.database.empty_log()  # so that the reason does not stay in the write-ahead log
        return _as_run_hold(store, released[0])


def list_holds(home: str) -> list[RunHold]:
    with Store(home) as store:
        return [_as_run_hold(store, each) for each in store.catalog.holds.all()]


def _holds_on(store: Store, trace_id: str) -> list[Hold]:
    """Return the holds on a run. There can be several, if held runs were later stitched into one."""
    traces = {trace_id, *(member.trace_id for member in store.catalog.stitched_to(trace_id))}
    return [each for each in ledger.sync_holds(store) if each.trace_id in traces]


def _as_run_hold(store: Store, held: Hold) -> RunHold:
    entry = store.catalog.entry(held.trace_id)
    run_trace_id = (entry and entry.run) or held.trace_id
    return RunHold(run_trace_id, moment(held.since_ns), held.reason)
