"""Hooks for a Tornado `Application`. Each request to one of the user's own handlers is a run.

The program owns Tornado's event loop and may do other work on it, so a replay does not stop the loop. It
hands the recorded requests to the application, and then ends as the replay of a queue's worker does.
"""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from typing import Any

from ...model.effect import EntryKind
from ...wire import attributes as names
from ...wire.lossless_json import unpack_bytes
from .. import callers, real_clock
from ..containment import contained
from ..http import codings
from ..lanes import Lane, in_lane
from ..patches import argument, hide_our_frames, patch, with_argument
from ..session import RunEntry, Session, current, replay_session, within
from . import ServerRequest, debug_pages, others, show_response

_NUMBER = "_agent_replay_server"  # on a server whose requests are recorded, and on each of its connections
_RUN = "_agent_replay_run"  # on a request
_UNRECORDED_HANDLERS = ("WebSocketHandler", "FallbackHandler")  # these take the connection over

_TICK_SECONDS = 0.05
_IDLE_CPU_SECONDS = 0.005  # in one tick
_MAX_START_UP_TICKS = 200

_server_numbers = count()


class _HandlerRun(ServerRequest):
    """The run of one request, which Tornado enters anew for each piece of a streamed body."""

    def __init__(self, host: Session, request: Any) -> None:
        data = {
            "server": getattr(request.connection, _NUMBER),
            "method": request.method,
            "target": request.uri,
            "version": request.version,
            "remote_ip": request.remote_ip,
            "protocol": request.protocol,
            "headers": [[name.lower(), value] for name, value in request.headers.get_all()],
        }
        entry = RunEntry(EntryKind.TORNADO, f"{request.method} {request.path}", data)
        super().__init__(host.enter(entry, {}), data)
        self._lane = Lane()
        self.received(request.body)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Run a part of the handler. An exception that Tornado does not answer with an error page ends it."""
        try:
            with within(self.scope), in_lane(self._lane):
                yield
        except BaseException as error:
            hide_our_frames(error)
            self.end(error)
            raise

    async def wait_inside(self, awaitable: Awaitable[Any]) -> Any:
        with self.inside():
            return await awaitable


def _run_of(request: Any) -> _HandlerRun | None:
    return getattr(request, _RUN, None)


def _is_recorded(handler_class: type) -> bool:
    """True for the user's own handler of plain requests. Any other that may do some work gets a gap."""
    takes_over = any(base.__name__ in _UNRECORDED_HANDLERS for base in handler_class.__mro__)
    if callers.is_user_class(handler_class) and not takes_over:
        return True
    if takes_over or handler_class.__module__ != "tornado.web":  # whose own serve files, redirects and 404s
        others.warn()
    return False


def _create_handler(wrapped: Any, delegate: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `execute` of the private `_HandlerDelegate`, which makes the handler and starts its task."""
    scope, request = current(), delegate.request
    if scope and hasattr(request.connection, _NUMBER):
        with contained(scope.session, "starting a request"):
            scope.session.note({names.ACCEPTS: True})
            if _is_recorded(delegate.handler_class):
                setattr(request, _RUN, _HandlerRun(scope.session, request))
    if (run := _run_of(request)) is None:
        return wrapped(*args, **kwargs)
    with run.inside():
        return wrapped(*args, **kwargs)


def _receive_body(wrapped: Any, delegate: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap its `data_received`. The run has begun by now only under `@stream_request_body`."""
    if (run := _run_of(delegate.request)) is None:
        return wrapped(*args, **kwargs)
    run.received(argument(args, kwargs, 0, "data"))
    with run.inside():
        result = wrapped(*args, **kwargs)
    return run.wait_inside(result) if inspect.iscoroutine(result) else result


async def _execute(wrapped: Any, handler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Wrap the private `RequestHandler._execute`, which is the whole of a handler's task."""
    if (run := _run_of(handler.request)) is None:
        await wrapped(*args, **kwargs)
        return
    await run.wait_inside(wrapped(*args, **kwargs))
    run.end(None)


def _flush(wrapped: Any, handler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the response before it is compressed, from the private `_write_buffer`."""
    if run := _run_of(handler.request):
        with contained(run.scope.session, "recording a response"):
            run.status = run.status or handler.get_status()
            for chunk in handler._write_buffer:
                run.sent(chunk)
    return wrapped(*args, **kwargs)


def _handle_exception(wrapped: Any, handler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep the exception that Tornado turns into a 500. Its own two are ways to answer, and no crash."""
    web, error = sys.modules["tornado.web"], argument(args, kwargs, 0, "e")
    if (run := _run_of(handler.request)) and not isinstance(error, web.HTTPError | web.Finish):
        run.scope.session.state.error = error
        if handler.settings.get("serve_traceback"):
            debug_pages.add(run.scope.session)
    return wrapped(*args, **kwargs)


def _start_request(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if hasattr(server, _NUMBER):
        setattr(argument(args, kwargs, 1, "request_conn"), _NUMBER, getattr(server, _NUMBER))
    return wrapped(*args, **kwargs)


def _add_sockets(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Take on a server that is starting. One that a tool or gunicorn starts could not be replayed."""
    scope, is_app = current(), isinstance(server.request_callback, sys.modules["tornado.web"].Application)
    if scope is None or scope.tool or not is_app or not others.is_unhooked_server():
        return wrapped(*args, **kwargs)
    listeners = list(argument(args, kwargs, 0, "sockets"))
    for listener in listeners:
        others.mark_recorded(listener)
    if not hasattr(server, _NUMBER):
        setattr(server, _NUMBER, next(_server_numbers))
        if session := replay_session():
            _ReplayedServer(session, server).start_when_idle()
    args, kwargs = with_argument(args, kwargs, 0, "sockets", listeners)
    return wrapped(*args, **kwargs)


class _ReplayedConnection:
    """Takes the place of an `HTTP1Connection`, and gathers the response."""

    def __init__(self, data: dict[str, Any]) -> None:
        setattr(self, _NUMBER, data["server"])
        self.context = SimpleNamespace(remote_ip=data["remote_ip"], protocol=data["protocol"])
        self.status, self.chunks = 500, list[bytes]()
        self._decode: Callable[[bytes], bytes] = bytes

    def write_headers(self, start_line: Any, headers: Any, chunk: bytes | None = None) -> Any:
        self.status = start_line.code
        self._decode = codings.decoder(headers.get("Content-Encoding", "")) or bytes
        return self.write(chunk or b"")

    def write(self, chunk: bytes) -> Any:
        self.chunks.append(self._decode(chunk))
        written = asyncio.get_running_loop().create_future()
        written.set_result(None)
        return written

    def finish(self, *_: object) -> None: ...

    set_close_callback = set_body_timeout = set_max_body_size = finish


class _ReplayedServer:
    """Hands one server its recorded requests, on its own event loop."""

    def __init__(self, session: Session, server: Any) -> None:
        self._session, self._app, self._number = session, server.request_callback, getattr(server, _NUMBER)
        self._loop = sys.modules["tornado.ioloop"].IOLoop.current()

    def start_when_idle(self, ticks: int = 0, cpu_seconds: float = 0) -> None:
        """Let the program finish starting up first. It may go on doing so after it has begun to listen."""
        now = real_clock.private_time.process_time()
        if now - cpu_seconds < _IDLE_CPU_SECONDS or ticks == _MAX_START_UP_TICKS:
            self._loop.add_callback(self._serve)
        else:
            self._loop.call_later(_TICK_SECONDS, self.start_when_idle, ticks + 1, now)

    async def _serve(self) -> None:
        while entry := self._session.next_entry():
            if entry.kind != EntryKind.TORNADO or entry.data["server"] != self._number:
                self._loop.call_later(_TICK_SECONDS, self._serve)  # it is for another server or worker
                return
            if not await self._replay_request(entry.data):
                return

    async def _replay_request(self, data: dict[str, Any]) -> bool:
        """Call the app with a request, and print its response. Return False if no run began."""
        httputil, connection = sys.modules["tornado.httputil"], _ReplayedConnection(data)
        start_line = httputil.RequestStartLine(data["method"], data["target"], data["version"])
        headers = httputil.HTTPHeaders()
        for name, value in data["headers"]:
            headers.add(name, value)
        # This is the router's delegate, which passes each call on to that of the handler.
        delegate = self._app.start_request(None, connection)
        try:
            await _finished(delegate.headers_received(start_line, headers))
            if body := unpack_bytes(data.get("body", {})):
                await _finished(delegate.data_received(body))
            delegate.finish()
        except Exception as error:
            hide_our_frames(error)
            traceback.print_exception(error)
        if (run := _run_of(getattr(delegate.delegate, "request", None))) is None:
            return False
        with within(None):  # the program around the request did not print this
            while not run.scope.session.ended:
                await asyncio.sleep(0.005)
            show_response(connection.status, connection.chunks)
        return True


async def _finished(result: Awaitable[Any] | None) -> None:
    if result is not None:
        await result


def _fork_processes(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep a replay in one process, which takes the part of the first worker."""
    if not replay_session():
        return wrapped(*args, **kwargs)
    vars(sys.modules["tornado.process"])["_task_id"] = 0
    return 0


def install(web: Any) -> None:
    patch(web.RequestHandler, "_execute", _execute)
    patch(web.RequestHandler, "_handle_request_exception", _handle_exception)
    patch(web.RequestHandler, "flush", _flush)
    patch(web._HandlerDelegate, "execute", _create_handler)
    patch(web._HandlerDelegate, "data_received", _receive_body)
    patch(web.HTTPServer, "start_request", _start_request)
    patch(web.HTTPServer, "add_sockets", _add_sockets)  # last, so that no run begins unless all of these fit


def install_processes(module: Any) -> None:
    patch(module, "fork_processes", _fork_processes)
