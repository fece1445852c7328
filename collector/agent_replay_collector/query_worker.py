"""A warm process that forks a child for each query, so that none pays for imports or affects the next.

Its standard input is a socket that brings one connection a query, which it acknowledges with a byte.
The child reads a line of JSON from that, and writes a line with an error's code, or `ok` and its warnings,
then JSON, then a zero byte.
A query of a shared store brings a second connection, for `lending.py`.
"""

import base64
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
from otel_agent_replay.store.query import engine, search
from otel_agent_replay.store.query.results import MALFORMED, from_cell, to_cell
from otel_agent_replay.store.store import Store
from otel_agent_replay.wire.strict_json import json_text

from . import confinement
from .api_errors import ApiError
from .dashboard.derived_runs import offspring
from .dashboard.overview import overview
from .queries import too_hungry, too_large

_OUT_OF_MEMORY = ("Out of Memory", "Out of memory", "bad_alloc", "MemoryError", "Allocation error")
_RECENT_RUNS, _NEVER = 1000, 2**63 - 1
_SHORTEST_ID = 6  # a shorter search is more likely a word or a number

_Answer = Callable[[Store, dict[str, Any], engine.Connect], list[bytes]]


def main(home: str, root: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when the collector does
    signal.signal(signal.SIGCHLD, _reap)
    control = socket.socket(fileno=0)
    gc.freeze()
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        with ExitStack() as received, suppress(OSError):
            connection, *lent = [received.enter_context(socket.socket(fileno=each)) for each in descriptors]
            connection.send(b"+")
            if not os.fork():
                try:
                    control.close()
                    _serve(partial(_opened, home, root, *lent), connection)
                finally:
                    os._exit(0)
    os._exit(0)


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue


def _opened(home: str, root: str, lent: socket.socket | None = None) -> Store:
    if not lent:
        return Store(home)
    from .shared_store import BorrowedObjects

    return BorrowedObjects(home, root, lent)


def _serve(opened: Callable[[], Store], connection: socket.socket) -> None:
    confinement.start_clock()
    asked = from_cell(json.loads(connection.makefile("rb").readline()))
    threading.Thread(target=_end_with, args=[connection], daemon=True).start()
    try:
        store = opened()
        store.catalog.snapshot()  # SQLite sets up its side files while it still may
        confinement.confine()
        connect = partial(confinement.connect, time_zone=asked.pop("time_zone", None))
        logging.getLogger("otel_agent_replay").addHandler(heard := BufferingHandler(sys.maxsize))
        body = _ANSWERS[kind := asked.pop("kind")](store, asked, connect)
        warnings = json.dumps([each.getMessage().removeprefix("agent-replay: ") for each in heard.buffer])
        if heard.buffer and kind in ("sql", "runs"):
            body[-1] = body[-1][:-1] + f',"warnings":{warnings}}}'.encode()
        parts = [f"ok {warnings}\n".encode(), *body]
    except Exception as error:
        failure = _explained(error)
        parts = [f"{failure.code}\n{json.dumps(str(failure)[:100_000])}".encode()]
    with connection.makefile("wb", limits.MIB) as out:
        out.writelines([*parts, b"\0"])


def _end_with(connection: socket.socket) -> None:
    """Nobody is waiting for the answer any more."""
    with suppress(OSError):
        connection.recv(1)
    os._exit(0)


def _explained(error: Exception) -> ApiError:
    if isinstance(error, MemoryError) or any(sign in str(error)[:200] for sign in _OUT_OF_MEMORY):
        return too_hungry()
    if isinstance(error, AgentReplayError):
        return ApiError.of(error)
    if not isinstance(error, MALFORMED):
        traceback.print_exception(error)
    return ApiError("bad_request", f"The query could not be answered ({type(error).__name__}: {error}).")


def _rows(store: Store, asked: dict[str, Any], connect: engine.Connect) -> list[bytes]:
    parameters = from_cell(json.loads(asked["parameters"])) or None
    try:
        result = engine.query(store, lambda _: asked["query"], parameters, connect, _encoded)
    except engine.BadQuery as error:
        raise engine.sql_error(error) from None
    rows: list[Any] = result.rows
    return [f'{{"columns":{json.dumps(result.columns)},"rows":['.encode(), *rows, b"]}"]


def _encoded(rows: Iterator[list[Any]]) -> list[bytearray]:
    body = bytearray()
    for row in rows:
        text = json.dumps(to_cell(row), ensure_ascii=False, separators=(",", ":"))
        body += (b"," if body else b"") + text.encode("utf-8", "backslashreplace")
        if len(body) > limits.QUERY_RESULT_BYTES:
            raise too_large()
    return [body]


def _page(store: Store, asked: dict[str, Any], connect: engine.Connect) -> list[bytes]:
    limit = asked.pop("limit")
    runs = _newest(store, search.Conditions(**asked), limit + 1, connect)
    listed: list[bytes] = []
    size = 0
    for run in runs[:limit]:
        listed.append(json_text(run.to_json(steps=False)).encode())
        if (size := size + len(listed[-1])) > limits.QUERY_RESULT_BYTES:
            break
    cursor = None
    if len(runs) > len(listed):
        last = runs[len(listed) - 1]
        place = f"{last.started_at.isoformat()} {last.trace_id}"
        cursor = base64.urlsafe_b64encode(place.encode()).decode().rstrip("=")
    return [b'{"runs":[', b",".join(listed), f'],"next":{json.dumps(cursor)}}}'.encode()]


def _newest(store: Store, wanted: search.Conditions, count: int, connect: engine.Connect) -> list[Run]:
    """Looks among recent runs first, which spares reading the older segments if those fill the page."""
    wanted = replace(wanted, limit=count)
    if not (wanted.where or wanted.grep or wanted.traces):
        end = wanted.after[0] if wanted.after else wanted.until
        until_ns = min(max(int(end.timestamp() * 1e9), 0), _NEVER) if end else _NEVER
        recent = store.catalog.latest(_RECENT_RUNS, 0, until_ns)
        since = moment(recent[-1].started_ns) if len(recent) == _RECENT_RUNS else None
        if since and (not wanted.since or wanted.since < since):
            found = search.runs(store, replace(wanted, since=since), connect)
            if len(found) == count:
                return found
    return search.runs(store, wanted, connect)


def _found(store: Store, asked: dict[str, Any], connect: engine.Connect) -> list[bytes]:
    """A page of the dashboard's list, whose one search box takes an id too."""
    text = (asked["grep"] or "").strip().lower()
    if len(text) >= _SHORTEST_ID and run_names.is_name(text):
        named = store.catalog.named(text) or store.catalog.named("rpl_" + text)
        if named:
            asked |= {"grep": None, "traces": [entry.trace_id for entry in named], "replays": True}
    return _page(store, asked, connect)


def _as_json(answer: Callable[..., Any]) -> _Answer:
    return lambda store, asked, connect: [json_text(answer(store, connect, **asked)).encode()]


_ANSWERS: dict[str, _Answer] = {
    "sql": _rows,
    "runs": _page,
    "found": _found,
    "overview": _as_json(overview),
    "offspring": _as_json(offspring),
}


if __name__ == "__main__":
    main(*sys.argv[1:])
