"""A background thread that erases runs and audit rows once their retention windows have passed."""

import logging
import threading
import time
from typing import NamedTuple

from otel_agent_replay.admin.local_backend import LocalAdminBackend
from otel_agent_replay.admin.retention.policy import RetentionPolicy, cutoff
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.audit.expiry import expire
from otel_agent_replay.store.maintenance import file_erasure
from otel_agent_replay.store.maintenance.unfinished_steps import log_overdue_steps
from otel_agent_replay.store.segments.periods import DAY_NS
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import manifest
from otel_agent_replay.view.text import count

from .metrics import Metrics

_log = logging.getLogger(__package__)

_SHORTEST_WAIT, _LONGEST_WAIT = 5.0, 3600.0
# A pass may rewrite a large segment to erase one run, so the thread pauses far longer than it works.
_PAUSE_FACTOR = 50
_RETRY_SECONDS = 60


class _RetentionState(NamedTuple):
    """What decides the result of pruning. While it stays the same, another pass would erase nothing."""

    old_traces: list[int]  # how many started before each window
    held: list[str]
    recording: list[str]
    # A run expires by its end, which the catalog does not know. So this changes every hour, or more
    # often for a window of less than a day.
    time_slot: int


class Pruner:
    """Applies the retention settings. In a shared store, only one collector prunes at a time."""

    def __init__(self, home: str, metrics: Metrics) -> None:
        self._home, self._metrics = home, metrics
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pruner", daemon=True)
        self._last_idle_state: _RetentionState | None = None
        metrics.add("expired_runs_total", 0)
        metrics.add("retention_errors_total", 0)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> bool:
        """Stop the thread. Return False if a pass is still running: the next start finishes its work."""
        self._stopping.set()
        self._thread.join(0.5)
        return not self._thread.is_alive()

    def prune_if_due(self) -> None:
        """Prune if something may have expired.

        An interrupted erasure is finished too, even with no window set.
        """
        policy = RetentionPolicy.configured()
        with Store(self._home, create=True) as store:
            now_ns, catalog = time.time_ns(), store.catalog
            file_erasure.expire_leftovers(store, cutoff(now_ns, policy.days))
            state = _RetentionState(
                old_traces=[catalog.count_started_before(cutoff(now_ns, days)) for days in policy.windows()],
                held=[hold.trace_id for hold in catalog.holds.all()],
                recording=[entry.trace_id for entry in catalog.still_recording()] if policy.windows() else [],
                time_slot=now_ns // max(int(min([*policy.windows(), 1]) * DAY_NS / 24), 1),
            )
            is_unfinished = bool(catalog.tombstones.pending())
        if is_unfinished or (state != self._last_idle_state and any(state.old_traces)):
            report = LocalAdminBackend(self._home).prune()
            if erased := len(report.runs):
                self._metrics.add("expired_runs_total", erased)
                _log.info("Erased %s that had expired.", count(erased, "run"))
            # After an erasure, other traces could bring the same counts back, so the state is not
            # remembered.
            self._last_idle_state = None if erased or report.other_traces else state

    def _maintain_audit_log(self) -> None:
        with Store(self._home, create=True) as store:
            log_overdue_steps(store)
            expire(store)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            started = time.thread_time()
            try:
                with Store(self._home, create=True) as store, store.locked("pruner", wait=False) as has_lock:
                    if has_lock:  # otherwise another collector is pruning
                        self.prune_if_due()
                        self._maintain_audit_log()
                        manifest.publish_deferred(store)
                pause = min(
                    max(_PAUSE_FACTOR * (time.thread_time() - started), _SHORTEST_WAIT), _LONGEST_WAIT
                )
            except BaseException as error:  # a panic in a native library is not an `Exception`
                expected = isinstance(error, AgentReplayError | OSError)
                _log.error("agent-replay: Retention will be tried again. %s", error, exc_info=not expected)
                self._metrics.add("retention_errors_total")
                pause = _RETRY_SECONDS
