"""Work that the collector does before its first request, so that no assembly or query waits for it."""

import ctypes
import gc
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib import import_module

from otel_agent_replay.classify import plugins
from otel_agent_replay.config.limits import MIB
from otel_agent_replay.ingest import quick_json
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import manifest

_ASSEMBLY_MODULES = (
    "otel_agent_replay.store.writes.intake",
    "otel_agent_replay.store.writes.linked_traces",
    "genai_prices.data",
)
# The garbage collector runs rarely: a batch is many objects that live until it commits, and hardly any of
# them is in a cycle.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_MALLOC_OPTIONS = {
    _M_ARENA_MAX: 1,  # otherwise each thread keeps as much memory as it ever needed
    # Ordinary requests and batches reuse their pages, instead of having the kernel clear new ones.
    _M_MMAP_THRESHOLD: 8 * MIB,
    _M_TRIM_THRESHOLD: 32 * MIB,
}


def warm_up(layout: Layout) -> None:
    """Tune memory use, import what assembly needs, and write `traces.duckdb` if it is out of date."""
    _tune_heap()
    with ExitStack() as children:
        # Write the views in a child process, since DuckDB would stay in this one's memory. If that fails,
        # assembly tries again and reports why.
        with suppress(OSError):
            if not manifest.views_are_current(layout):
                command = [sys.executable, "-P", "-m", __name__, layout.home]
                children.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        quick_json.turn_on()
        for module in _ASSEMBLY_MODULES:
            import_module(module)
        plugins.installed()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _tune_heap() -> None:
    with suppress(AttributeError, OSError):  # only glibc has this
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _write_views(home: str) -> None:
    with Store(home) as store:
        manifest.publish(store)
        manifest.refresh_views(store.layout)


if __name__ == "__main__":
    _write_views(sys.argv[1])
