"""Holds runs, and releases them. Results are JSON, the same here as from a collector."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...backend.catch_up import current_store
from ...backend.collector_client import NoSuchRun
from ...config import limits
from ...errors import AgentReplayError
from ...model.run import moment, replay_id
from ...store.audit.user_actions import logged
from ...store.catalog import run_names
from ...store.catalog.catalog import CatalogEntry
from ...store.catalog.holds import Hold
from ...store.layout import cluster_of
from ...store.maintenance import file_erasure, ledger
from ...store.store import Store
from ...wire.jsontext import printable

Json = dict[str, Any]


@contextmanager
def store_with(home: str, name: str) -> Iterator[Store]:
    """An open store that can be changed. None is made only to find that it lacks the run."""
    if not (os.path.exists(home) or cluster_of(home)):
        raise _no_such_run(name)
    with current_store(home, create=True) as store:
        yield store


def run_named(store: Store, name: str) -> CatalogEntry:
    if entry := run_names.is_name(name) and run_names.find(store.catalog, name):
        return entry
    raise _no_such_run(name)


def hold(home: str, name: str, reason: str | None) -> Json:
    """A run that is held already keeps its date, and its reason unless a new one is given."""
    reason = printable(reason or "").strip() or None
    if reason and len(reason) > limits.HOLD_REASON_CHARACTERS:
        raise AgentReplayError(
            f"The reason is longer than {limits.HOLD_REASON_CHARACTERS:,} characters. Give a short one, "
            "such as a ticket's number."
        )
    with store_with(home, name) as store, file_erasure.exclusively(store):
        trace_id = run_named(store, name).trace_id
        made = next(iter(_holds_on(store, trace_id)), Hold(trace_id, time.time_ns(), None))
        with logged(store, "hold", trace_id):
            store.catalog.holds.put(made := made._replace(reason=reason or made.reason))
        ledger.save_holds(store, store.catalog.holds.all())
        return _described(store, made)


def release(home: str, name: str) -> Json:
    """Gives the hold that has ended."""
    with store_with(home, name) as store, file_erasure.exclusively(store):
        trace_id = run_named(store, name).trace_id
        if not (ended := _holds_on(store, trace_id)):
            raise AgentReplayError(
                f"{replay_id(trace_id)} is not held. `agent-replay hold --list` lists the runs that are."
            )
        ledger.save_holds(store, [each for each in store.catalog.holds.all() if each not in ended])
        with logged(store, "hold_released", trace_id):
            for each in ended:
                store.catalog.holds.remove(each.trace_id)
        store.database.empty_log()
        return _described(store, ended[0])


def holds(home: str) -> Json:
    with Store(home) as store:
        return {"holds": [_described(store, each) for each in store.catalog.holds.all()]}


def _holds_on(store: Store, run: str) -> list[Hold]:
    """Runs that were held apart may have been stitched into one since."""
    traces = {run, *(member.trace_id for member in store.catalog.stitched_to(run))}
    return [each for each in ledger.holds(store) if each.trace_id in traces]


def _described(store: Store, held: Hold) -> Json:
    entry = store.catalog.entry(held.trace_id)
    run = (entry and entry.run) or held.trace_id
    since = moment(held.since_ns).isoformat()
    return {"trace_id": run, "id": replay_id(run), "since": since, "reason": held.reason}


def _no_such_run(name: str) -> NoSuchRun:
    return NoSuchRun(f"There is no run {name[:100]!r} in the store. `agent-replay ls --all` lists the runs.")
