"""Reads a run that has just ended from its spool file, so that `run` can summarise a failure."""

import os
from typing import NamedTuple

from ..ingest.assemble import assemble
from ..model.run import Run, Status
from ..model.span import Span
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind
from ..wire.spool import reader as spool_reader


class FailedRun(NamedTuple):
    """What the summary of a failed run shows."""

    run: Run  # without its content
    size: int  # of its spool file, in bytes
    commands: list[list[str]]  # of its Python processes, if it is shipped


def failure_in(path: str, root_id: str, *, is_shipped: bool) -> tuple[bool, FailedRun | None]:
    """Return whether to keep the run as failed, and the facts for its summary.

    A trace that cannot be assembled is kept too, but has no summary.
    """
    spans = spool_reader.read(path)
    run = assemble(spans, content=False)
    if run is None or run.status != Status.FAILED:
        return run is None, None
    return True, FailedRun(run, os.path.getsize(path), _python_commands(spans, root_id) if is_shipped else [])


def _python_commands(spans: list[Span], root_id: str) -> list[list[str]]:
    """Return the command of each top-level Python process.

    A hint must never offer the command that was typed, because a shell script around these processes would
    run for real in a replay.
    """
    top_level = [span for span in of_kind(spans, DataKind.INTERPRETER) if span.parent_id == root_id]
    contexts = [json_attribute(span, names.CONTEXT, {}) for span in top_level]
    return [[context.get("executable") or "python", *context.get("argv", ())[1:]] for context in contexts]
