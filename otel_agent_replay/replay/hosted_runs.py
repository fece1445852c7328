"""Replays the requests or jobs of a long-running process, each as a run of its own."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..hooks.session import RunEntry, Scope, within
from ..model.span import Span
from ..model.verdict import Divergence
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind
from .answers import restored
from .replayer import Replayer

if TYPE_CHECKING:
    from .session import ReplayProcess

_LINGER = 1.0  # for the program to print its result, before it goes back to waiting for work


class HostedRuns:
    def __init__(self, replay: "ReplayProcess") -> None:
        self._replay = replay
        self._waiting = deque(replay.plan.hosted)
        self._is_for_host = replay.plan.target == replay.plan.host[0].trace_id
        self.starters: dict[str, Callable[[], None]] = {}
        self.is_over = False  # the run that was asked for has been replayed
        self.has_served = False

    def is_busy(self) -> bool:
        """Whether a job is being replayed, beside which the rest of the program must wait."""
        return not self._is_for_host and not self.has_served and bool(self._replay.open_runs)

    def has_runs_left(self) -> bool:
        return bool(self._waiting)

    def entries(self, kind: str) -> Iterator[RunEntry]:
        self.has_served = True
        self._replay.report.add("served", kind)
        while self._waiting and (entry := self._entry(self._waiting[0])).kind == kind:
            spans = self._waiting[0]
            yield entry
            if self._waiting and self._waiting[0] is spans:  # the app never got it
                return

    def enter(self, entry: RunEntry, labels: dict[str, Any]) -> Replayer:
        replay = self._replay
        is_request = entry.kind in ("asgi", "wsgi")
        same = (
            s
            for s in self._waiting
            if (old := self._entry(s)).kind == entry.kind and (is_request or old.name == entry.name)
        )
        spans = next(same, None)
        if (
            spans is None and not self._is_for_host
        ):  # another job, which gets no further than its first effect
            replay.at_idle(replay.top)
            return replay.top
        if spans is None:
            replay.at_unrecorded_effect(replay.top)
            summary = f"The program began {entry.name}, which is not among its recorded runs."
            replay.diverge(Divergence("unrecorded", summary))
        self._waiting.remove(spans)
        if entry.kind == "function" and not self._is_for_host:
            entry.data, entry.decoder = self._entry(spans).data, replay.decoder
        root = of_kind(spans, "run")[0]
        replay.report.add("ran", root.span_id)
        labels = labels | {names.ORIGIN: root.trace_id}
        recorder = replay.top.recorder.host(
            entry, labels, replay.plan.replay_ids[root.trace_id], failures_only=False
        )
        replay.open_runs.append(replayer := Replayer(replay, spans, root.span_id, recorder))
        return replayer

    def left(self, replayer: Replayer) -> None:
        self._replay.open_runs.remove(replayer)
        if replayer.recorded_id == self._replay.plan.target:
            self.is_over = True
            if not self.has_served:
                self._replay.later(_LINGER, self._replay.leave)

    def next_job(self) -> str | None:
        """The name of the one that could be started directly."""
        if not self._waiting or self._is_for_host or self._replay.open_runs:
            return None
        entry = self._entry(self._waiting[0])
        return entry.name if entry.kind == "function" and entry.name in self.starters else None

    def start_jobs_directly(self) -> bool:
        """Call a captured function ourselves, since the program cannot get to it. Says whether we did."""
        started = False
        while name := self.next_job():
            spans = self._waiting[0]
            with within(
                Scope(self._replay.top)
            ):  # a thread of its own, in case an event loop is running here
                thread = threading.Thread(target=self.starters[name])
                thread.start()
            thread.join()
            started = True
            if self._waiting and self._waiting[0] is spans:
                break
        return started

    def _entry(self, spans: list[Span]) -> RunEntry:
        described = json_attribute(of_kind(spans, "run")[0], names.ENTRY, {})
        return RunEntry(
            described.get("kind"),
            described.get("name"),
            restored(described.get("data", {}), self._replay.bindings),
        )
