"""Renders a run in one of the QA formats, for both the `export` command and the collector's API."""

import json
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from ..admin.backend import audit_export
from ..backend.loader import is_file, load_run
from ..backend.selection import open_backend
from ..errors import AgentReplayError
from ..model.run import Run
from ..model.verdict import Verdict
from ..store.segments.derive import label
from ..verify import history
from ..wire.files import save_file
from . import qa
from .qa.formats import FORMATS
from .redaction import redacted


class Handoff(NamedTuple):
    """A run rendered for QA: an incident note, test cases or generated checks."""

    run: Run  # redacted
    content: bytes
    removed: list[str]  # sentences on what redaction took out


def export(name: str, path: str, format_name: str) -> Handoff:
    """Write the named run to a file, and record the export in the audit log."""
    run = load_run(name)
    attempts = _attempts(run, name) if FORMATS[format_name].with_attempts else []
    handoff = render(run, format_name, name if is_file(name) else run.id, attempts)
    audit_export(name, run.trace_id, format_name)
    save_file(path, [handoff.content])
    return handoff


def render(run: Run, format_name: str, name: str, attempts: Sequence[Verdict] = ()) -> Handoff:
    """Redact a copy of the run and render it.

    `name` is how the commands in the output refer to the run. `run` is not changed, and need not be
    labelled.
    """
    redaction = redacted(run, extra_json=[each.to_json() for each in attempts], noun="file")
    redacted_run = redaction.runs[0]
    label(redacted_run)
    renderer = _import_function(FORMATS[format_name].renderer)
    extra_arguments = (
        [history.verdicts(map(json.dumps, redaction.extra_json))]
        if FORMATS[format_name].with_attempts
        else []
    )
    text = renderer(redacted_run, name, *extra_arguments)
    return Handoff(redacted_run, text.encode(errors="backslashreplace"), redaction.removed)


def advice(run: Run, format_name: str) -> str:
    """Return a sentence on what to do with the exported file, or on why the format does not suit the run."""
    export_format = FORMATS[format_name]
    if export_format.why_inapplicable and (reason := _import_function(export_format.why_inapplicable)(run)):
        return str(reason)
    return export_format.advice


def _import_function(name: str) -> Any:
    """Import a function of the `qa` package, given as `module:function`."""
    module, _, function = name.partition(":")
    return getattr(import_module(f"{qa.__name__}.{module}"), function)


def _attempts(run: Run, name: str) -> list[Verdict]:
    """Return the attempts to fix the run.

    Exporting a file must work with no collector, no store and no key, so for a file they are optional.
    """
    if not is_file(name):
        return history.attempts(run.trace_id)
    if open_backend().has_history(for_file=True):
        with suppress(AgentReplayError):
            return history.attempts(run.trace_id)
    return []
