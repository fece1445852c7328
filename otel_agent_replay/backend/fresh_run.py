"""Reads a run that has only just been recorded straight from its spool file.

Replaying what has just crashed is the commonest thing to do, and taking the spool into the store
first would cost more than the replay. Anything less than plain is left to `reading.load`.
"""

from .. import config
from ..model.run import replay_id
from ..store.catalog import run_names
from ..store.store import Store
from ..wire import attributes, spool
from ..wire.effects import of_kind
from ..wire.spool import reader as spool_reader
from .loader import LoadedRun

_MOST_FILES = 200


def load_fresh(name: str) -> LoadedRun | None:
    if config.server():
        return None
    home, name = config.home(), name.strip().lower()
    paths = [path for path in spool.waiting(home) if not path.endswith(spool.REPLAY_SUFFIX)]
    if not paths or len(paths) > _MOST_FILES:
        return None
    try:
        roots = {path: spool_reader.first_span(path) for path in paths}
        runs = {
            path: root for path, root in roots.items() if root and attributes.DISCARDED not in root.attributes
        }
        fitting = [
            path for path, root in runs.items() if name in ("last", root.trace_id, replay_id(root.trace_id))
        ]
        if None in roots.values() or not fitting or (len(fitting) > 1 and name != "last"):
            return None
        path = max(fitting, key=lambda path: runs[path].start_ns)
        root = runs[path]
        hosts = {other.attributes.get(attributes.HOST) for other in runs.values()}
        if root.trace_id in hosts or root.attributes.keys() & {attributes.HOST, attributes.CONTEXT_ONLY}:
            return None
        with Store(home) as store:
            stored = run_names.find(store.catalog, name)
            if stored and (name != "last" or stored.started_ns >= root.start_ns):
                return None
            if store.catalog.entry(root.trace_id) or store.catalog.hosted_by(root.trace_id):
                return None
        spans = spool_reader.read(path)
    except OSError:  # a reader has just taken it in
        return None
    ended = [span for span in of_kind(spans, "run") if span.end_ns is not None]
    return LoadedRun(root.trace_id, spans, True, False, [], list) if ended else None
