"""Loads the run that a user names, from a backend or from a file.

`replay` loads this module at start-up, so slow imports wait until they are needed.
"""

import os
import shlex

from ..errors import AgentReplayError, warn
from ..model.run import Run
from ..store.catalog import run_names
from .errors import NoSuchRun
from .loaded_run import LoadedRun
from .selection import open_backend


def is_file(name: str) -> bool:
    """True if a run's name is the path of a file. A name that has the form of a run's id never counts."""
    return os.path.isfile(name) and not run_names.is_name(name)


def load(name: str, home: str | None = None) -> LoadedRun:
    """Return the spans of a run. A stored run takes precedence over a file of the same name.

    `name` is an id, a unique prefix of one, `last`, or the path of a bundle, OTLP file or session log.
    """
    if run_names.is_name(name) and (loaded := open_backend(home).find_run(name)):
        return loaded
    if os.path.exists(name) and not (run_names.is_name(name) and os.path.isdir(name)):
        return _load_file(name)
    nor_file = "" if name.strip().lower() == "last" else ", and no such file"
    raise NoSuchRun.named(name, f"in {open_backend(home).location}{nor_file}")


def load_to_replay(name: str) -> LoadedRun:
    """Do as `load` does, but take the shortcut to a run that was just recorded."""
    return open_backend().find_fresh_run(name) or load(name)


def load_run(name: str, home: str | None = None) -> Run:
    """Load a run as `load` does, and assemble it."""
    return assemble_run(load(name, home), name)


def load_to_classify(name: str, *, priced: bool) -> Run:
    """Do as `load_run` does, but read a session log faster and in less memory.

    The log is not redacted, so the result must not be stored or sent anywhere.
    """
    if is_file(name):
        from ..ingest.logs.spans import complete_run
        from .log_files import LogFile, only_session

        if log := only_session(LogFile(name), to_keep=False):
            return complete_run(log, priced=priced or log.run.budget_usd is not None)
    return load_run(name)


def assemble_run(loaded: LoadedRun, name: str = "That") -> Run:
    """Assemble loaded spans into a run with its costs. `name` stands for the run in an error message."""
    from ..store.segments.derive import run_of

    run = run_of(loaded.spans, live=loaded.live)
    if run is None:
        raise AgentReplayError(f"{name} holds a trace, but no run. Export the run itself.")
    loaded.mark_host_data_loss(run)
    return run


def _load_file(path: str) -> LoadedRun:
    from ..wire import bundle

    if not os.path.isfile(path) or bundle.is_bundle(path):
        return LoadedRun.from_bundle(bundle.read(path))
    from .log_files import LogFile, only_session

    file = LogFile(path)
    if log := only_session(file, to_keep=True):
        return LoadedRun(log.run.trace_id, file.spans(log))
    return _load_otlp_file(path)


def _load_otlp_file(path: str) -> LoadedRun:
    """Return the one run in an OTLP file. The file may also hold that run's host and hosted runs."""
    from ..ingest import unread_spans
    from ..ingest.trace_links import group_spans_by_run
    from ..store.segments.derive import run_of
    from ..wire.otlp.files import OtlpFile
    from .log_files import several_runs_error

    file = OtlpFile(path)
    all_spans = [span for spans, _ in file.parts() for span in spans]
    for note in file.notes:
        warn(note)
    spans_by_run = {spans[0].trace_id: spans for spans in group_spans_by_run(all_spans)}
    runs = [run for spans in spans_by_run.values() if (run := run_of(spans, live=False))]
    if not runs:
        command = shlex.join(["agent-replay", "import", path])
        raise AgentReplayError(
            f"{path} holds no run: none of its {len(all_spans):,} span(s) is a model call, a tool call or "
            f"an agent. `{command}` makes them queryable in the `spans` view."
            + (f"\n{seen}" if (seen := unread_spans.describe(all_spans)) else "")
        )
    # An export starts with the run that it is about. Its host, or the runs that it hosted, come after.
    main = runs[0]
    process_id = main.host or main.trace_id
    if any(process_id not in (run.host, run.trace_id) for run in runs):
        raise several_runs_error(path, runs)
    return LoadedRun.among(spans_by_run, main.trace_id, spans_by_run[main.trace_id])
