"""Records and replays the requests of a WSGI app, and hooks Werkzeug, waitress, `wsgiref` and Django."""

import io
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ...model.effect import EntryKind
from ...wire.lossless_json import unpack_bytes
from ..containment import contained
from ..lanes import Lane, in_lane
from ..patches import Wrapper, argument, hide_our_frames, patch, with_argument
from ..session import RunEntry, Session, current, process_session, replay_session, within
from ..wrapt_copy import wrapt
from . import ServerRequest, note_error, show_response

_RECORDED_KEYS = (
    *("REQUEST_METHOD", "SCRIPT_NAME", "PATH_INFO", "CONTENT_TYPE", "CONTENT_LENGTH", "REMOTE_ADDR"),
    *("SERVER_NAME", "SERVER_PORT", "SERVER_PROTOCOL", "wsgi.url_scheme"),
)


class _WsgiInputProxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy for `wsgi.input`, which records the request's body as the app reads it."""

    def __init__(self, stream: Any, request: ServerRequest) -> None:
        super().__init__(stream)
        self._self_request = request  # wrapt keeps attributes named `_self_*` on the proxy itself

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        if name not in ("read", "read1", "readline", "readlines", "readinto"):
            return member

        def read_and_record(*args: Any, **kwargs: Any) -> Any:
            # gunicorn's stream takes keyword arguments, but the `BytesIO` of a replay does not.
            positional = (*args, *kwargs.values())
            result = (
                member(*args, **kwargs) if self._self_request.scope.session.is_live else member(*positional)
            )
            data: Any = bytes(positional[0][: result or 0]) if name == "readinto" else result
            self._self_request.received(b"".join(data) if name == "readlines" else data)
            return result

        return read_and_record

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if line := self.readline():
            return bytes(line)
        raise StopIteration


class _WsgiResponse:
    """Wraps an app's response, and keeps the run open until the server closes it.

    A streamed response takes its steps while the server iterates over it.
    """

    def __init__(self, chunks: Any, request: ServerRequest, lane: Lane) -> None:
        self._chunks, self._request, self._lane = chunks, request, lane
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[bytes]:
        try:
            with within(self._request.scope), in_lane(self._lane):
                chunks = iter(self._chunks)
            while True:
                with within(self._request.scope), in_lane(self._lane):
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                self._request.sent(chunk if isinstance(chunk, bytes) else b"")
                yield chunk
        except Exception as error:
            hide_our_frames(error)
            self._error = error
            raise

    def close(self) -> None:
        try:
            with within(self._request.scope), in_lane(self._lane):
                _close(self._chunks)
        finally:
            self._request.end(self._error)


class _SizedWsgiResponse(_WsgiResponse):
    """A response that keeps its length, since servers set Content-Length when there is just one chunk."""

    def __len__(self) -> int:
        return len(self._chunks)


def _close(response: Any) -> None:
    if hasattr(response, "close"):  # WSGI makes the method optional
        response.close()


def _call_app(app: Any, environ: dict[str, Any], start_response: Any) -> Any:
    """Call the app in a run of its own, unless the request is already inside one."""
    scope, request = current(), None
    if scope is not None and scope.session is process_session():
        with contained(scope.session, "starting a request"):
            entry = RunEntry(
                EntryKind.WSGI,
                f"{environ['REQUEST_METHOD']} {environ.get('PATH_INFO', '')}",
                _describe_request(environ),
            )
            request = ServerRequest(scope.session.enter(entry, {}), entry.data)
            environ["wsgi.input"] = _WsgiInputProxy(environ["wsgi.input"], request)
    if request is None:
        return app(environ, start_response)

    def record_status(status: str, *rest: Any, **more: Any) -> Any:
        request.status = int(status[:3]) if status[:3].isdecimal() else None
        return start_response(status, *rest, **more)

    lane = Lane()
    try:
        with within(request.scope), in_lane(lane):
            chunks = app(environ, record_status)
    except BaseException as error:
        hide_our_frames(error)
        request.end(error)
        raise
    if type(chunks) is list:  # it is complete, and Granian sends only a real list in one piece
        for chunk in chunks:
            request.sent(chunk if isinstance(chunk, bytes) else b"")
        request.end(None)
        return chunks
    # A server recognises its own file wrapper by its class, in order to send the file directly.
    if isinstance(wrapper := environ.get("wsgi.file_wrapper"), type) and isinstance(chunks, wrapper):
        request.end(None)
        return chunks
    return (_SizedWsgiResponse if hasattr(chunks, "__len__") else _WsgiResponse)(chunks, request, lane)


def wrap_app(app: Any) -> Any:
    """Return a proxy for the app that gives each request a run of its own."""

    def call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return _call_app(wrapped, *args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return wrapt.FunctionWrapper(app, call) if callable(app) else app


def _describe_request(environ: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON data from which `_replay_request` can make the request again."""
    headers = [
        [name[5:].lower().replace("_", "-"), value]
        for name, value in environ.items()
        if name.startswith("HTTP_")
    ]
    fields = {name: environ[name] for name in _RECORDED_KEYS if name in environ}
    return {"environ": fields, "target": "?" + environ.get("QUERY_STRING", ""), "headers": headers}


def _replay_request(app: Any, data: dict[str, Any]) -> None:
    """Call the app with a recorded request, and print its response."""
    body = unpack_bytes(data.get("body", {}))
    environ = {name: value for name, value in data["environ"].items() if name in _RECORDED_KEYS}
    environ |= {"HTTP_" + name.upper().replace("-", "_"): value for name, value in data["headers"]}
    # The recorded body has no chunked framing, and redaction may have changed its length.
    environ.pop("HTTP_TRANSFER_ENCODING", None)
    environ |= {"CONTENT_LENGTH": str(len(body))} if body else {}
    environ |= {"QUERY_STRING": data["target"][1:], "wsgi.input": io.BytesIO(body), "wsgi.errors": sys.stderr}
    environ |= {
        "wsgi.version": (1, 0),
        "wsgi.multithread": False,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    statuses, written = ["500"], list[bytes]()

    def start_response(status: str, *_: Any, **__: Any) -> Any:
        statuses.append(status)
        return written.append

    try:
        response = app(environ, start_response)
        try:
            written += response
        finally:
            _close(response)
    except Exception as error:
        hide_our_frames(error)
        traceback.print_exception(error)
    show_response(statuses[-1][:3], written)


def replay_requests(session: Session, app: Any) -> None:
    """Call an app that `wrap_app` returned with each recorded request."""
    for entry in session.entries(EntryKind.WSGI):
        _replay_request(app, entry.data)


def _serve_wrapper(position: int, name: str) -> Wrapper:
    """Return a wrapper for a function that serves an app, which it takes at `position` or as `name`."""

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        app = wrap_app(argument(args, kwargs, position, name))
        if session := replay_session():
            return replay_requests(session, app)
        args, kwargs = with_argument(args, kwargs, position, name, app)
        return wrapped(*args, **kwargs)

    return wrapper


def _replaced_in_replay(replay: Callable[[Session, Any], None]) -> Wrapper:
    """Return a wrapper for a server's method that binds a port or waits on one.

    A replay calls `replay` instead.
    """

    def wrapper(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = replay_session()
        return wrapped(*args, **kwargs) if session is None else replay(session, server)

    return wrapper


def _get_app(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return wrap_app(wrapped(*args, **kwargs))


def install_wsgiref(module: Any) -> None:
    server = module.WSGIServer
    patch(server, "get_app", _get_app)
    # `server_bind` also sets `server_port`, which the program may go on to read.
    for name in "server_bind", "server_activate":
        patch(
            server,
            name,
            _replaced_in_replay(lambda _, self: setattr(self, "server_port", self.server_address[1])),
        )
    for name in "serve_forever", "handle_request":
        patch(
            server, name, _replaced_in_replay(lambda session, self: replay_requests(session, self.get_app()))
        )


def install_werkzeug(module: Any) -> None:
    patch(module, "run_simple", _serve_wrapper(2, "application"))


def install_waitress(module: Any) -> None:
    patch(module, "serve", _serve_wrapper(0, "app"))


def install_flask(module: Any) -> None:
    patch(module.Flask, "handle_exception", note_error)


def install_falcon(module: Any) -> None:
    """Hook the private handler of unexpected exceptions, which Falcon's ASGI app has too."""
    patch(module.App, "_python_error_handler", note_error)


def install_django(module: Any) -> None:
    patch(module, "handle_uncaught_exception", note_error)
