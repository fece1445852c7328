"""Finds the one run in an OTLP file that is named as a run."""

import shlex

from ..errors import AgentReplayError, warn
from ..ingest.trace_links import runs_among
from ..model.span import Span
from ..store.segments.derive import run_of
from ..wire.otlp.files import OtlpFile
from .log_files import several


def run_in(path: str) -> tuple[list[Span], dict[str, list[Span]]]:
    """The run's spans, and all the file's by the trace that heads their group."""
    file = OtlpFile(path)
    loose = [span for spans, _ in file.parts() for span in spans]
    for note in file.notes:
        warn(note)
    groups = {group[0].trace_id: group for group in runs_among(loose)}
    runs = [run for group in groups.values() if (run := run_of(group, live=False))]
    importing = shlex.join(["agent-replay", "import", path])
    if not runs:
        raise AgentReplayError(
            f"{path} holds no run: none of its {len(loose):,} span(s) is a model "
            "call, a tool call or an agent. "
            f"`{importing}` makes them queryable in the `spans` view."
        )
    # An export starts with the run that it is about, and goes on with its host or what it hosted.
    first = runs[0]
    family = first.host or first.trace_id
    if any(family not in (run.host, run.trace_id) for run in runs):
        raise several(path, runs)
    return groups[first.trace_id], groups
