"""The process that answers one call of the `sql` tool, in the same sandbox as a collector's queries.

It reads the query from stdin. It prints the columns and then each row as a line of JSON, or else exits 2.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from ..backend.catch_up import current_store
from ..backend.selection import open_backend
from ..config import limits
from ..errors import AgentReplayError
from ..store.query import confinement, engine
from ..store.query.memory import is_out_of_memory
from ..store.query.results import MALFORMED, QueryResult
from ..store.store import Store
from ..view.sql_values import json_value
from ..wire.lossy_json import json_text


def main() -> int:
    try:
        result = _query(sys.stdin.read())
        for row in [result.columns, *_first_rows(iter(result.rows))]:
            print(json_text(json_value(row)))
    except (AgentReplayError, MemoryError, OSError, *MALFORMED) as error:
        too_large = (
            f"The query needs more than {limits.QUERY_MEMORY_BYTES // limits.MIB} MiB of memory. "
            "Ask for fewer rows or columns."
        )
        print(too_large if is_out_of_memory(error) else error, file=sys.stderr)
        return 2
    return 0


def _query(sql: str) -> QueryResult:
    backend = open_backend()
    if backend.home is None:  # a collector confines the query itself
        return backend.query(sql)
    with current_store(backend.home):  # taking in new recordings writes files, so it comes first
        pass
    store = Store(backend.home)  # never closed, since that would write too
    store.catalog.snapshot()  # let SQLite create its -wal and -shm files
    confinement.start_time_limit()
    confinement.confine()
    connect = partial(confinement.connect, time_zone=None)
    return engine.user_query(store, sql, connect=connect, collect=_first_rows)


def _first_rows(rows: Iterator[list[Any]]) -> list[list[Any]]:
    """Take one row more than the limit, which tells the server that there are others."""
    return list(islice(rows, limits.MCP_ROWS + 1))


if __name__ == "__main__":
    code = main()
    sys.stdout.flush()
    os._exit(code)  # DuckDB and Arrow may hang in their teardown once memory has run out
