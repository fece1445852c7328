"""Reads the history of attempts to fix a run. Each attempt is a run, with its verdict as an annotation."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from datetime import UTC, datetime

from ..backend.selection import open_backend
from ..model.verdict import Divergence, RedProof, Verdict, VerdictKind
from ..wire import attributes as names

ATTEMPTS = f"""
    SELECT attributes->>'$."{names.ANNOTATION}"' FROM spans
    WHERE name = 'agent_replay.attempt' AND trace_id IN (SELECT trace_id FROM runs WHERE origin = ?)
    ORDER BY start_ns"""


def attempts(trace_id: str) -> list[Verdict]:
    """Return the verdicts of every attempt to fix this run, oldest first."""
    return verdicts(text for [text] in open_backend().query(ATTEMPTS, [trace_id]).rows)


def verdicts(annotations: Iterable[str]) -> list[Verdict]:
    """Parse verdicts from the JSON text of their annotations.

    Anyone who can send spans can forge an annotation, so a malformed one is left out.
    """
    found = []
    for text in annotations:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # skip a malformed one
            data = json.loads(text)
            verdict = Verdict(
                **{member.name: data[member.name] for member in fields(Verdict) if member.name in data}
            )
            verdict.verdict = VerdictKind(data["verdict"])
            verdict.red = RedProof(data["red"]) if data.get("red") else None
            verdict.divergence = Divergence.from_json(data["divergence"]) if data.get("divergence") else None
            if _is_displayable(verdict):
                found.append(verdict)
    return found


def _is_displayable(verdict: Verdict) -> bool:
    """True if the fields that the viewers format have the right types and plausible values."""
    texts = [verdict.summary, verdict.diff or "", verdict.error or "", *verdict.notes]
    texts += [*verdict.changes, *verdict.warnings, *verdict.not_exercised]
    time = datetime.fromisoformat(verdict.time) if verdict.time else datetime.now(UTC)
    return (
        all(isinstance(text, str) for text in texts)
        and 0 <= (verdict.duration_ms or 0) < 1e12
        and time.tzinfo is not None
        and 1970 <= time.year < 9000
    )
