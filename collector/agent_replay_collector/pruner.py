"""Applies the retention windows, on a thread of its own."""

import logging
import threading
import time

from otel_agent_replay.admin.retention import erasure
from otel_agent_replay.admin.retention.policy import DAY_NS, RetentionPolicy, cutoff
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.audit.expiry import expire
from otel_agent_replay.store.audit.unfinished_steps import settle
from otel_agent_replay.store.maintenance import file_erasure
from otel_agent_replay.store.store import Store
from otel_agent_replay.view.text import count

from .metrics import Metrics

_log = logging.getLogger(__package__)

_SHORTEST_WAIT, _LONGEST_WAIT = 5.0, 3600.0
# A pass may rewrite a large segment for the sake of one run, so it rests far longer than it works.
_REST_FACTOR = 50


class Pruner:
    def __init__(self, home: str, metrics: Metrics) -> None:
        self._home, self._metrics = home, metrics
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="pruner", daemon=True)
        self._settled: object = None
        metrics.add("expired_runs_total", 0)
        metrics.add("retention_errors_total", 0)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> bool:
        """Gives False if a pass is under way. The next start finishes that."""
        self._stopping.set()
        self._thread.join(0.5)
        return not self._thread.is_alive()

    def prune_if_due(self) -> None:
        """The first pass also finishes an erasure that was cut short, with or without a window."""
        policy = RetentionPolicy.configured()
        with Store(self._home, create=True) as store:
            now_ns, catalog = time.time_ns(), store.catalog
            file_erasure.tidy(store, cutoff(now_ns, policy.days))
            state = (
                [catalog.count_started_before(cutoff(now_ns, days)) for days in policy.windows()],
                [hold.trace_id for hold in catalog.holds.all()],
                [entry.trace_id for entry in catalog.still_recording()] if policy.windows() else [],
                # A run expires by its end, which the catalog does not know.
                now_ns // max(int(min([*policy.windows(), 1]) * DAY_NS / 24), 1),
            )
            is_unfinished = bool(catalog.tombstones.pending())
        if is_unfinished or (state != self._settled and any(state[0])):
            report = erasure.prune(self._home)
            if erased := len(report["runs"]):
                self._metrics.add("expired_runs_total", erased)
                _log.info("Erased %s that had expired.", count(erased, "run"))
            # After an erasure, the old counts could come about again with other traces.
            self._settled = None if erased or report["other_traces"] else state

    def _keep_audit_log(self) -> None:
        with Store(self._home, create=True) as store:
            settle(store)
            expire(store)

    def _work(self) -> None:
        rest = 0.0
        while not self._stopping.wait(rest):
            started = time.thread_time()
            try:
                with Store(self._home, create=True) as store, store.locked("pruner", wait=False) as alone:
                    if alone:  # or another collector is at it
                        self.prune_if_due()
                        self._keep_audit_log()
                rest = min(max(_REST_FACTOR * (time.thread_time() - started), _SHORTEST_WAIT), _LONGEST_WAIT)
            except BaseException as error:  # a panic in a native library is no `Exception`
                expected = isinstance(error, AgentReplayError | OSError)
                _log.error("agent-replay: Retention will be tried again. %s", error, exc_info=not expected)
                self._metrics.add("retention_errors_total")
                rest = 60
