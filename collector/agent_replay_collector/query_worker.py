"""A long-lived process that forks for each query, so that no query pays for imports or affects the next.

Its standard input is a socket over which the collector passes one connection for each query. The worker
acknowledges that with one byte. The child reads a line of JSON from the connection. It replies with a
status line, then JSON, then a zero byte. The status line is an error's code, or `ok` and a list of
warnings.

A query of a shared store comes with a second connection, which `shared_store.py` uses.
"""

import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any

from otel_agent_replay.config import limits
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.model.run import Run, moment
from otel_agent_replay.store.catalog import run_names
from otel_agent_replay.store.query import confinement, engine, search
from otel_agent_replay.store.query.memory import is_out_of_memory
from otel_agent_replay.store.query.results import MALFORMED, from_cell, to_cell
from otel_agent_replay.store.store import Store
from otel_agent_replay.wire.lossy_json import json_text

from . import experiment_queries
from .api_errors import ApiError, ErrorCode
from .cursors import cursor_after
from .dashboard.derived_runs import offspring
from .dashboard.overview import overview
from .dashboard.related_runs import counterparts, session_runs
from .query_limits import out_of_memory, result_too_large

_RECENT_RUNS = 1000
_MAX_NS = 2**63 - 1
_SHORTEST_ID = 6  # a shorter search is more likely a word or a number

_Handler = Callable[[Store, dict[str, Any], engine.Connect], list[bytes]]


def main(home: str, root: str) -> None:
    """Fork a child for each connection that arrives, until the collector closes the control socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when the collector does
    signal.signal(signal.SIGCHLD, _reap_children)
    control = socket.socket(fileno=0)
    gc.freeze()  # so that collections in the children do not copy the shared pages
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        with ExitStack() as received, suppress(OSError):
            connection, *proxy_socket = [
                received.enter_context(socket.socket(fileno=item)) for item in descriptors
            ]
            connection.send(b"+")
            if not os.fork():
                try:
                    control.close()
                    _serve(partial(_open_store, home, root, *proxy_socket), connection)
                finally:
                    os._exit(0)
    os._exit(0)


def _reap_children(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue


def _open_store(home: str, root: str, proxy_socket: socket.socket | None = None) -> Store:
    if not proxy_socket:
        return Store(home)
    from .shared_store import ProxiedStore

    return ProxiedStore(home, root, proxy_socket)


def _serve(open_store: Callable[[], Store], connection: socket.socket) -> None:
    """Answer one query, in the forked child."""
    confinement.start_time_limit()
    request = from_cell(json.loads(connection.makefile("rb").readline()))
    threading.Thread(target=_exit_on_disconnect, args=[connection], daemon=True).start()
    try:
        store = open_store()
        store.catalog.snapshot()  # let SQLite create its -wal and -shm files before writing is forbidden
        confinement.confine()
        connect = partial(confinement.connect, time_zone=request.pop("time_zone", None))
        log_buffer = BufferingHandler(sys.maxsize)
        logging.getLogger("otel_agent_replay").addHandler(log_buffer)
        kind = request.pop("kind")
        body = _HANDLERS[kind](store, request, connect)
        warnings = json.dumps(
            [item.getMessage().removeprefix("agent-replay: ") for item in log_buffer.buffer]
        )
        parts = [f"ok {warnings}\n".encode(), *body]
    except Exception as error:
        failure = _to_api_error(error)
        parts = [f"{failure.code}\n{json.dumps(str(failure)[:100_000])}".encode()]
    with connection.makefile("wb", limits.MIB) as out:
        out.writelines([*parts, b"\0"])


def _exit_on_disconnect(connection: socket.socket) -> None:
    """Exit as soon as the collector closes the connection, since nobody is waiting for the answer then."""
    with suppress(OSError):
        connection.recv(1)
    os._exit(0)


def _to_api_error(error: Exception) -> ApiError:
    if is_out_of_memory(error):
        return out_of_memory()
    if isinstance(error, AgentReplayError):
        return ApiError.from_error(error)
    if not isinstance(error, MALFORMED):
        traceback.print_exception(error)
    return ApiError(
        ErrorCode.BAD_REQUEST, f"The query could not be answered ({type(error).__name__}: {error})."
    )


def _run_sql(store: Store, request: dict[str, Any], connect: engine.Connect) -> list[bytes]:
    """Answer a SQL query."""
    parameters = from_cell(json.loads(request["parameters"])) or None
    result = engine.user_query(store, request["query"], parameters, connect, _encode_rows)
    rows: list[Any] = result.rows
    return [f'{{"columns":{json.dumps(result.columns)},"rows":['.encode(), *rows, b"]}"]


def _encode_rows(rows: Iterator[list[Any]]) -> list[bytearray]:
    """Encode rows as JSON while they are fetched, so that an oversized result fails early."""
    body = bytearray()
    for row in rows:
        text = json.dumps(to_cell(row), ensure_ascii=False, separators=(",", ":"))
        body += (b"," if body else b"") + text.encode("utf-8", "backslashreplace")
        if len(body) > limits.QUERY_RESULT_BYTES:
            raise result_too_large()
    return [body]


def _list_runs(store: Store, request: dict[str, Any], connect: engine.Connect) -> list[bytes]:
    """Return one page of runs, with a cursor if there are more."""
    limit = request.pop("limit")
    runs = _newest_runs(store, search.Conditions(**request), limit + 1, connect)
    listed: list[bytes] = []
    size = 0
    for run in runs[:limit]:
        listed.append(json_text(run.to_json(steps=False)).encode())
        if (size := size + len(listed[-1])) > limits.QUERY_RESULT_BYTES:
            break
    cursor = None
    if len(runs) > len(listed):
        last = runs[len(listed) - 1]
        cursor = cursor_after(last.started_at, last.trace_id)
    return [b'{"runs":[', b",".join(listed), f'],"next":{json.dumps(cursor)}}}'.encode()]


def _newest_runs(
    store: Store, conditions: search.Conditions, count: int, connect: engine.Connect
) -> list[Run]:
    """Return the newest matching runs.

    Recent runs are searched first. If they fill the page, the older segments are never read.
    """
    conditions = replace(conditions, limit=count)
    if not (conditions.where or conditions.grep or conditions.traces):
        end = conditions.after[0] if conditions.after else conditions.until
        until_ns = min(max(int(end.timestamp() * 1e9), 0), _MAX_NS) if end else _MAX_NS
        recent = store.catalog.latest(_RECENT_RUNS, 0, until_ns)
        since = moment(recent[-1].started_ns) if len(recent) == _RECENT_RUNS else None
        if since and (not conditions.since or conditions.since < since):
            found = search.runs(store, replace(conditions, since=since), connect)
            if len(found) == count:
                return found
    return search.runs(store, conditions, connect)


def _search_runs(store: Store, request: dict[str, Any], connect: engine.Connect) -> list[bytes]:
    """Return a page for the dashboard's list, whose search box takes a run's id as well as text.

    An id overrides every filter. A name that no agent has is taken for a part of one.
    """
    text = request["grep"].lower()
    if len(text) >= _SHORTEST_ID and run_names.is_name(text):
        named = store.catalog.named(text) or store.catalog.named("rpl_" + text)
        if named:
            page = {"limit": request["limit"], "after": request["after"], "replays": True}
            body = _list_runs(store, page | {"traces": [entry.trace_id for entry in named]}, connect)
            return [b'{"by_id":true,', b"".join(body).removeprefix(b"{")]
    agent = request["agent"]
    if agent and not _newest_runs(store, search.Conditions(agent=agent, replays=True), 1, connect):
        request |= {"agent": None, "agent_part": agent.strip()}
    return _list_runs(store, request, connect)


def _as_json(compute: Callable[..., Any]) -> _Handler:
    """Make a handler from a function that returns a JSON value."""
    return lambda store, request, connect: [json_text(compute(store, connect, **request)).encode()]


_HANDLERS: dict[str, _Handler] = {
    "sql": _run_sql,
    "runs": _list_runs,
    "found": _search_runs,
    "overview": _as_json(overview),
    "offspring": _as_json(offspring),
    "counterparts": _as_json(counterparts),
    "session": _as_json(session_runs),
    "experiments": _as_json(experiment_queries.page),
    "experiment": _as_json(experiment_queries.experiment),
}


if __name__ == "__main__":
    main(*sys.argv[1:])
