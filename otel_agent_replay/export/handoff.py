"""Makes a run into one of the formats for QA, for the command and the API alike."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from .. import config
from ..admin.audit import operations
from ..backend.loader import is_file, load_run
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
    run: Run  # redacted
    content: bytes
    removed: list[str]  # sentences on what redaction took out


def export(name: str, path: str, form: str) -> Handoff:
    run = load_run(name)
    attempts = _attempts(run, name) if FORMATS[form].with_attempts else []
    made = render(run, form, name if is_file(name) else run.id, attempts)
    operations.exported(name, run.trace_id, form)
    save_file(path, [made.content])
    return made


def render(run: Run, form: str, name: str, attempts: Sequence[Verdict] = ()) -> Handoff:
    """`name` is what to type for the run. The run is left as it is, and need not be labelled."""
    clean = redacted(run, beside=[each.to_json() for each in attempts], made="file")
    label(shown := clean.runs[0])
    renderer = _function(FORMATS[form].renderer)
    more = [history.verdicts(map(json.dumps, clean.beside))] if FORMATS[form].with_attempts else []
    return Handoff(shown, renderer(shown, name, *more).encode(errors="backslashreplace"), clean.removed)


def advice(run: Run, form: str) -> str:
    """What to do with the run's file."""
    unfit = FORMATS[form].unfit
    return (unfit and _function(unfit)(run)) or FORMATS[form].advice


def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(import_module(f"{qa.__name__}.{module}"), function)


def _attempts(run: Run, name: str) -> list[Verdict]:
    """A file is exported with no collector, no store and no key to one."""
    if not is_file(name):
        return history.attempts(run.trace_id)
    if not config.server() and os.path.isdir(config.home()):
        with suppress(AgentReplayError):
            return history.attempts(run.trace_id)
    return []
