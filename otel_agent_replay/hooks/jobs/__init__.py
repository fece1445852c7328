"""Hooks for task queues and app frameworks. Each task, handler, script or cell becomes a run of its own."""

FAILURES_ONLY_MARK = "__agent_replay_failures_only__"
"""The attribute in which `capture()` leaves its `failures_only`, for a worker that starts the run first."""
