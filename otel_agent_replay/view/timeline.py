"""Lays out a run's steps on a time axis, with separate lanes for sub-agents and for steps that overlap."""

import heapq
from datetime import timedelta
from typing import NamedTuple

from ..model.run import Run

_MILLISECOND = timedelta(milliseconds=1)
SLACK_MS = 1.0  # clocks are rounded, so a step may seem to start just before the last one ends


class TimelineBar(NamedTuple):
    """The position of one step on the timeline."""

    step: int
    start_ms: float  # since the first step began
    length_ms: float | None
    track: int | None  # the step that it is inside of, or None for the main agent
    lane: int  # within its track, from 0


def bars(run: Run) -> list[TimelineBar]:
    """Return a bar for each step, in step order. Each takes the lowest lane that is free when it starts."""
    if not run.steps:
        return []
    origin = min(step.started_at for step in run.steps)
    running_by_track: dict[int | None, list[tuple[float, int]]] = {}
    idle_by_track: dict[int | None, list[int]] = {}
    laid_out = []
    for step in run.steps:
        start = (step.started_at - origin) / _MILLISECOND
        running, idle = (
            running_by_track.setdefault(step.parent, []),
            idle_by_track.setdefault(step.parent, []),
        )
        while running and running[0][0] <= start + SLACK_MS:
            heapq.heappush(idle, heapq.heappop(running)[1])
        lane = heapq.heappop(idle) if idle else len(running)
        heapq.heappush(running, (start + max(step.latency_ms or 0, 0), lane))
        laid_out.append(TimelineBar(step.step, start, step.latency_ms, step.parent, lane))
    return laid_out
