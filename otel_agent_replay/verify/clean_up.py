"""Finds the queries that a run sent only because it was failing, which a fix has no reason to send."""

from ..model.span import Span
from ..wire.effects import read_effects


def clean_up_queries(spans: list[Span]) -> set[str]:
    """Return the spans of the run's last queries, as far back as they came after an error.

    Such a query is a rollback, or a row that a log handler writes. One that other work followed was about
    an error that the run survived.
    """
    found = set()
    for recorded in sorted(read_effects(spans), key=lambda each: each.span.start_ns, reverse=True):
        if recorded.effect.details.get("after_error"):
            found.add(recorded.span.span_id)
        elif not recorded.effect.background:
            break
    return found
