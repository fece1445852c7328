"""A DuckDB that can reach nothing but the rows it is given, in a process that the system limits.

DuckDB's own ways fall short: a path that it may read it may also write, `WITH x AS (COPY …)` counts as a
SELECT, and its time and memory limits do not hold. So it gets no path at all, and Arrow reads the files.
"""

import os
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import pyarrow as pa

from otel_agent_replay.config import limits
from otel_agent_replay.store.catalog.catalog import CatalogSnapshot
from otel_agent_replay.store.query import views
from otel_agent_replay.store.query.arrow_dataset import fed
from otel_agent_replay.store.store import Store

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
    "memory_limit": f"{limits.QUERY_MEMORY_BYTES * 3 // 4}B",
}


def start_clock() -> None:
    """The signal's default action kills, however stuck the process is."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(limits.QUERY_SECONDS)


def confine() -> None:
    os.nice(5)  # receiving comes first
    for limit in (resource.RLIMIT_FSIZE, resource.RLIMIT_CORE):
        resource.setrlimit(limit, (0, 0))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


@contextmanager
def connect(
    store: Store, snapshot: CatalogSnapshot, time_zone: str | None
) -> Iterator[tuple[duckdb.DuckDBPyConnection, views.Source]]:
    """It is never closed, since the process is about to end."""
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    connection = duckdb.connect(config=_SETTINGS)
    connection.execute("SET enable_external_access = false; SET enable_progress_bar = false")
    if time_zone:
        with suppress(duckdb.Error):  # DuckDB ignores a TZ that it does not know, too
            connection.execute(f"SET TimeZone = {views.literal(time_zone)}")
    with fed(connection, store, snapshot) as source:
        connection.execute("SET lock_configuration = true")
        _limit_memory()
        yield connection, source


def _limit_memory() -> None:
    """On top of what is reserved by now, most of which is the stacks of idle threads. Linux only."""
    with suppress(OSError, ValueError), open("/proc/self/statm") as figures:
        most = int(figures.read().split()[5]) * resource.getpagesize() + limits.QUERY_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
