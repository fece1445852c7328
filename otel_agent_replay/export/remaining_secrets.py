"""Removes from an export the secrets that its stored runs still hold."""

from ..model.span import Span
from ..store.segments.derive import run_of
from ..store.writes.late_redaction import without_secrets
from .qa.playwright_actions import actions_of, passwords


def without_remaining_secrets(traces: dict[str, list[Span]]) -> dict[str, list[Span]]:
    """Return the traces without the passwords that a browser tool typed, and without their early secrets.

    The store removes the latter only when a run ends, and only from runs that it writes itself.
    """
    runs = {key: run for key, spans in traces.items() if (run := run_of(spans, live=False))}
    typed = [each for run in runs.values() for each in passwords(actions_of(run))]
    return without_secrets(traces, runs, typed)
