"""Reads a run that has just been recorded straight from its spool file.

Replaying the latest crash is the most common thing to do, and moving the spool into the store first would
take longer than the replay. Only the simple case is handled here, and `Backend.find_run` does the rest.
"""

from ..model.run import replay_id
from ..store.catalog import run_names
from ..store.store import Store
from ..wire import attributes, spool
from ..wire.effects import of_kind
from ..wire.spool import reader as spool_reader
from .loaded_run import LoadedRun

_MAX_SPOOL_FILES = 200


def read_from_spool(home: str, name: str) -> LoadedRun | None:
    """Return the run that `last` or a full id names, if it has ended and only its spool file holds it.

    The result is None for a host or a hosted run, and whenever the name could mean another run.
    """
    name = name.strip().lower()
    paths = [path for path in spool.list_files(home) if not path.endswith(spool.REPLAY_SUFFIX)]
    if not paths or len(paths) > _MAX_SPOOL_FILES:
        return None
    try:
        first_spans = {path: spool_reader.first_span(path) for path in paths}
        roots = {
            path: span
            for path, span in first_spans.items()
            if span and attributes.DISCARDED not in span.attributes
        }
        matches = [
            path for path, root in roots.items() if name in ("last", root.trace_id, replay_id(root.trace_id))
        ]
        if None in first_spans.values() or not matches or (len(matches) > 1 and name != "last"):
            return None
        path = max(matches, key=lambda path: roots[path].start_ns)
        root = roots[path]
        hosts = {other.attributes.get(attributes.HOST) for other in roots.values()}
        if root.trace_id in hosts or root.attributes.keys() & {attributes.HOST, attributes.CONTEXT_ONLY}:
            return None
        with Store(home) as store:
            stored = run_names.find(store.catalog, name)
            if stored and (name != "last" or stored.started_ns >= root.start_ns):
                return None
            if store.catalog.entry(root.trace_id) or store.catalog.hosted_by(root.trace_id):
                return None
        spans = spool_reader.read(path)
    except OSError:  # another process has just moved the file into the store
        return None
    has_ended = any(span.end_ns is not None for span in of_kind(spans, attributes.DataKind.RUN))
    return LoadedRun(root.trace_id, spans, trusted=True) if has_ended else None
