"""What the launcher can say of a run that has just failed, from its spool file."""

import os
from typing import NamedTuple

from ..ingest.assemble import assemble
from ..model.run import Run
from ..model.span import Span
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind
from ..wire.spool import reader as spool_reader


class FailedRun(NamedTuple):
    run: Run  # without its content
    size: int
    commands: list[list[str]]  # of its Python processes, if it is shipped


def failure_in(path: str, root: str, *, is_shipped: bool) -> tuple[bool, FailedRun | None]:
    """Whether to keep it as failed, which holds for a trace that cannot be assembled too."""
    spans = spool_reader.read(path)
    run = assemble(spans, content=False)
    if run is None or run.status != "failed":
        return run is None, None
    return True, FailedRun(run, os.path.getsize(path), _python_commands(spans, root) if is_shipped else [])


def _python_commands(spans: list[Span], root: str) -> list[list[str]]:
    """Never the command that was typed, since a shell script around them would run for real."""
    tops = [span for span in of_kind(spans, "interpreter") if span.parent_id == root]
    contexts = [json_attribute(span, names.CONTEXT, {}) for span in tops]
    return [[context.get("executable") or "python", *context.get("argv", ())[1:]] for context in contexts]
