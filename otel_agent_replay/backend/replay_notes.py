"""Adds annotations to replays. It is apart from `verify.run_annotations`, which is slow to import."""

from contextlib import suppress
from typing import Any

from ..errors import AgentReplayError
from ..model.run import Run
from ..model.verdict import Verdict
from ..record.ids import new_span_id
from ..wire import annotations
from .local_backend import append_to_spool
from .selection import open_backend


def keep_verdict(origin: Run, verdict: Verdict, *, is_file: bool) -> None:
    """Count a replay's verdict in the pass rate.

    A failure is ignored, so that a read-only store or a `read` token is enough to replay a run.
    """
    if verdict.replay_trace_id:
        with suppress(OSError, AgentReplayError):
            open_backend().record_verdict(origin, verdict.replay_trace_id, verdict.verdict, for_file=is_file)


def append_annotation(
    path: str, kind: annotations.AnnotationKind, trace_id: str, content: dict[str, Any]
) -> None:
    """Append an annotation of the given kind to the spool file of a replay or fork."""
    append_to_spool(path, annotations.make(kind, trace_id, new_span_id(), content))
