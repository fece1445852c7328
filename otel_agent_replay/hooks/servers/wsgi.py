"""WSGI apps under Werkzeug (`flask run`), gunicorn, waitress and `wsgiref` (Django's `runserver` too)."""

import io
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import wrapt

from ...wire.jsontext import unpack
from ..lanes import Lane, in_lane
from ..patches import Wrapper, argument, hide, on_import, patch, with_argument
from ..session import RunEntry, Session, contained, current, process_session, within
from . import ServerRequest, show_response

_KEPT = (
    *("REQUEST_METHOD", "SCRIPT_NAME", "PATH_INFO", "CONTENT_TYPE", "CONTENT_LENGTH", "REMOTE_ADDR"),
    *("SERVER_NAME", "SERVER_PORT", "SERVER_PROTOCOL", "wsgi.url_scheme"),
)


class _Body(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The request's body, noted as the app reads it."""

    def __init__(self, stream: Any, request: ServerRequest) -> None:
        super().__init__(stream)
        self._self_request = request

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        if name not in ("read", "read1", "readline", "readlines", "readinto"):
            return member

        def reading(*args: Any, **kwargs: Any) -> Any:
            given = (*args, *kwargs.values())  # gunicorn's stream takes names, and a replay's does not
            result = member(*args, **kwargs) if self._self_request.scope.session.live else member(*given)
            data: Any = bytes(given[0][: result or 0]) if name == "readinto" else result
            self._self_request.received(b"".join(data) if name == "readlines" else data)
            return result

        return reading

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if line := self.readline():
            return bytes(line)
        raise StopIteration


class _Response:
    """Keeps the run open while the server iterates, since a streamed answer takes its steps there."""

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
            hide(error)
            self._error = error
            raise

    def close(self) -> None:
        try:
            with within(self._request.scope), in_lane(self._lane):
                getattr(self._chunks, "close", tuple)()
        finally:
            self._request.end(self._error)


class _SizedResponse(_Response):
    """Servers set Content-Length when a response has one chunk."""

    def __len__(self) -> int:
        return len(self._chunks)


def _run(app: Any, environ: dict[str, Any], start_response: Any) -> Any:
    scope, request = current(), None
    if scope is not None and scope.session is process_session():
        with contained(scope.session, "starting a request"):
            entry = RunEntry(
                "wsgi", f"{environ['REQUEST_METHOD']} {environ.get('PATH_INFO', '')}", _describe(environ)
            )
            request = ServerRequest(scope.session.enter(entry, {}), entry.data)
            environ["wsgi.input"] = _Body(environ["wsgi.input"], request)
    if request is None:
        return app(environ, start_response)

    def starting(status: str, *rest: Any, **more: Any) -> Any:
        request.status = int(status[:3]) if status[:3].isdecimal() else None
        return start_response(status, *rest, **more)

    lane = Lane()
    try:
        with within(request.scope), in_lane(lane):
            chunks = app(environ, starting)
    except BaseException as error:
        hide(error)
        request.end(error)
        raise
    if isinstance(wrapper := environ.get("wsgi.file_wrapper"), type) and isinstance(chunks, wrapper):
        request.end(None)
        return chunks
    return (_SizedResponse if hasattr(chunks, "__len__") else _Response)(chunks, request, lane)


def _recorded(app: Any) -> Any:
    def call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return _run(wrapped, *args, **kwargs)
        except BaseException as error:
            hide(error)
            raise

    return wrapt.FunctionWrapper(app, call) if callable(app) else app


def _describe(environ: dict[str, Any]) -> dict[str, Any]:
    headers = [
        [name[5:].lower().replace("_", "-"), value]
        for name, value in environ.items()
        if name.startswith("HTTP_")
    ]
    fields = {name: environ[name] for name in _KEPT if name in environ}
    return {"environ": fields, "target": "?" + environ.get("QUERY_STRING", ""), "headers": headers}


def _call(app: Any, data: dict[str, Any]) -> None:
    body = unpack(data.get("body", {}))
    environ = {name: value for name, value in data["environ"].items() if name in _KEPT}
    environ |= {"HTTP_" + name.upper().replace("-", "_"): value for name, value in data["headers"]}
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
            getattr(response, "close", tuple)()
    except Exception as error:
        hide(error)
        traceback.print_exception(error)
    show_response(statuses[-1][:3], written)


def _replay(session: Session, app: Any) -> None:
    for entry in session.entries("wsgi"):
        _call(app, entry.data)


def _offline() -> Session | None:
    session = process_session()
    return None if session is None or session.live else session


def _serving(position: int, name: str) -> Wrapper:
    """For a function that takes an app and serves it."""

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        app = _recorded(argument(args, kwargs, position, name))
        if session := _offline():
            return _replay(session, app)
        args, kwargs = with_argument(args, kwargs, position, name, app)
        return wrapped(*args, **kwargs)

    return wrapper


def _instead(replay: Any) -> Wrapper:
    """For a method that a replay must not reach, because it binds a port or waits on one."""

    def wrapper(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = _offline()
        return wrapped(*args, **kwargs) if session is None else replay(session, server)

    return wrapper


def _giving_app(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _recorded(wrapped(*args, **kwargs))


def _noting_error(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A framework turns a crash into a 500 before the server sees it."""
    if scope := current():
        scope.session.state.error = sys.exception()
    return wrapped(*args, **kwargs)


def _install_wsgiref(module: Any) -> None:
    server = module.WSGIServer
    patch(server, "get_app", _giving_app)
    for name in "server_bind", "server_activate":
        patch(server, name, _instead(lambda _, self: setattr(self, "server_port", self.server_address[1])))
    for name in "serve_forever", "handle_request":
        patch(server, name, _instead(lambda session, self: _replay(session, self.get_app())))


def _gunicorn_app(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    app = wrapped(*args, **kwargs)
    return app if _is_asgi(server) else _recorded(app)


def _is_asgi(server: Any) -> bool:
    return any(word in server.cfg.worker_class_str.lower() for word in ("uvicorn", "asgi", "aiohttp"))


def _replay_gunicorn(session: Session, server: Any) -> None:
    if _is_asgi(server):
        import_module("uvicorn").run(server.wsgi())
    else:
        _replay(session, server.wsgi())


def _install_gunicorn(module: Any) -> None:
    patch(module.BaseApplication, "wsgi", _gunicorn_app)
    patch(module.BaseApplication, "run", _instead(_replay_gunicorn))


def install() -> None:
    on_import("wsgiref.simple_server", _install_wsgiref)
    on_import("gunicorn.app.base", _install_gunicorn)
    on_import("werkzeug.serving", lambda module: patch(module, "run_simple", _serving(2, "application")))
    on_import("waitress", lambda module: patch(module, "serve", _serving(0, "app")))
    on_import("flask.app", lambda module: patch(module.Flask, "handle_exception", _noting_error))
    on_import(
        "django.core.handlers.exception",
        lambda module: patch(module, "handle_uncaught_exception", _noting_error),
    )
