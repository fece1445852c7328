"""Makes a run of each event that a Gradio app handles.

Gradio answers the browser's request at once, and calls the handler later from a queue. So the run holds the
handler's inputs, session state included, and a replay gives them to `Blocks.process_api` directly.
"""

import asyncio
import itertools
import weakref
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from ...model.effect import EntryKind
from ..asgi_connections import describe_connection, rebuild_connection
from ..containment import contained
from ..patches import argument, patch
from ..session import RunEntry, Session, current, process_session, within
from .runs import JobRun, decoded, replaying, text_of
from .values import encode
from .workers import housekeeping, is_replay, job_host

_EARLY_OUTPUT_CHARACTERS = 65_536  # of a generator's outputs, the first are kept up to this, and the last


class _Event:
    """One call of a handler. Gradio asks a generator for each output in a separate turn."""

    def __init__(self) -> None:
        self.run: JobRun | None = None  # None until the inputs have passed Gradio's own checks
        self.data: dict[str, Any] = {}
        self._early_outputs, self._last_output = "", ""

    def add_output(self, output: Any) -> None:
        if self._last_output and len(self._early_outputs) < _EARLY_OUTPUT_CHARACTERS:
            self._early_outputs += self._last_output + "\n"
        self._last_output = text_of(output)

    def end(self, error: BaseException | None = None) -> None:
        run, self.run = self.run, None
        if run:
            run.end(error, self._early_outputs + self._last_output)

    def abandon(self) -> None:
        """End the run of a handler that nobody waits for any longer, as when the user presses Stop."""
        if self.run:
            self.data["abandoned"] = True
            self._early_outputs = self._last_output = ""  # whether the last turn gave one was a race
            self.end()


_apps: list[Any] = []  # each `Blocks` that is served, in order
_event: ContextVar[_Event | None] = ContextVar("agent_replay_gradio_event", default=None)
_generating: weakref.WeakKeyDictionary[Any, _Event] = weakref.WeakKeyDictionary()  # by iterator


async def _process_api(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap one turn of an event: its inputs' checks, the handler, and the conversion of its outputs."""
    iterator = argument(args, kwargs, 4, "iterator")
    event = (_generating.get(iterator) if iterator is not None else None) or _Event()
    scope, token = current(), _event.set(event)
    try:
        output = await wrapped(*args, **kwargs)
    except BaseException as error:
        if scope and scope.session is not process_session():  # with `queue=False`, the request is the run
            scope.session.state.error = error
        if isinstance(error, Exception):
            event.end(error)
        else:  # it was cancelled
            event.abandon()
        raise
    finally:
        with suppress(ValueError):  # it is being closed from another context
            _event.reset(token)
    if not output.get("is_generating"):
        event.end()
    elif event.run and iterator is None:
        _generating[output["iterator"]] = event
        weakref.finalize(output["iterator"], _end_soon, asyncio.get_running_loop(), event)
    return output


def _end_soon(loop: asyncio.AbstractEventLoop, event: _Event) -> None:
    """End an event whose generator has been dropped. The garbage collector may call this anywhere."""
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(event.abandon)


async def _close_iterator(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """End an event whose generator Gradio closes, since a later turn would look like its natural end."""
    iterator = argument(args, kwargs, 0, "iterator")
    event = next((each for key, each in list(_generating.items()) if key is iterator), None)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        if event:
            event.abandon()


async def _call_function(wrapped: Any, blocks: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    event = _event.get()
    if event and not event.data and blocks in _apps and (host := job_host()):
        with contained(host, "starting a handler"):
            _begin(host, event, blocks, args, kwargs)
    if event is None or (run := event.run) is None:
        return await wrapped(*args, **kwargs)
    event.data["turns"] += 1
    with run.inside():
        result = await wrapped(*args, **kwargs)
    if result["is_generating"] or event.data["turns"] == 1:  # a generator's last turn only ends it
        with contained(run.session, "recording a handler's output"):
            event.add_output(result["prediction"])
    return result


def _begin(host: Session, event: _Event, blocks: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    handler, request = argument(args, kwargs, 0, "block_fn"), argument(args, kwargs, 3, "requests")
    handler = blocks.fns[handler] if isinstance(handler, int) else handler
    request = request[0] if isinstance(request, list) else request
    details = argument(args, kwargs, 5, "event_data")
    opaque = [] if blocks.fns.get(handler._id) is handler else ["component that gr.render made"]
    event.data = data = {
        "app": _apps.index(blocks),
        "handler": handler._id,
        "api_name": handler.api_name,
        "inputs": encode(argument(args, kwargs, 1, "processed_input"), opaque),
        "event": details and encode([getattr(details.target, "_id", None), details._data]),
        "username": request and request.username,
        "session": request and request.session_hash,
        "turns": 0,
    }
    if request is not None and request.request is not None:
        data |= describe_connection(request.request.scope)
    entry = RunEntry(EntryKind.GRADIO, str(handler.api_name or handler.name), data)
    labels = {"session.id": data["session"], "user.id": data["username"]}
    event.run = JobRun(host, entry, opaque=opaque, labels={key: each for key, each in labels.items() if each})


async def _preprocess_data(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Leave a replay's inputs alone, since they were recorded after this conversion."""
    if is_replay() and job_host():
        return argument(args, kwargs, 1, "inputs")
    return await wrapped(*args, **kwargs)


async def replay_event(entry: RunEntry) -> None:
    """Call a handler with its recorded inputs, and read as many of its outputs as Gradio did."""
    gradio, data = import_module("gradio"), entry.data
    with replaying(entry):
        blocks = _apps[data["app"]]
        # An edit may have moved the handler, and its API name then still finds it.
        named = (
            each for each in blocks.fns.values() if data["api_name"] and each.api_name == data["api_name"]
        )
        handler = next(named, None) or blocks.fns[data["handler"]]
        request = None
        if "headers" in data:
            request = import_module("fastapi").Request(rebuild_connection("http", data, {}))
        target, details = decoded(entry, "event") or (None, None)
        arguments = {
            "inputs": decoded(entry, "inputs"),
            "state": import_module("gradio.state_holder").SessionState(blocks),
            "request": gradio.Request(request, username=data["username"], session_hash=data["session"]),
            "event_data": gradio.EventData(blocks.blocks.get(target), details),
        }
        iterator = None
        for turn in itertools.count(1):
            is_last = data.get("abandoned") and turn >= data["turns"]
            try:  # the last turn may have been cancelled, and would then never end
                async with asyncio.timeout(data["seconds"] + 1 if is_last else None) as limit:
                    output = await blocks.process_api(handler, iterator=iterator, **arguments)
            except TimeoutError:
                if limit.expired():
                    return
                raise
            iterator = output["iterator"]
            if not output["is_generating"] or (event := _generating.get(iterator)) is None:
                return
            if is_last:
                event.abandon()
                return


def _create_app(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (blocks := argument(args, kwargs, 0, "blocks")) not in _apps:
        _apps.append(blocks)
    return wrapped(*args, **kwargs)


def _launch(wrapped: Any, blocks: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Hide the requests with which Gradio checks its own server. A replay serves the recorded runs."""
    if not is_replay():
        with within(None):
            return wrapped(*args, **kwargs)
    blocks.show_error = kwargs.get("show_error", False)
    app = import_module("gradio.routes").App.create_app(blocks, app_kwargs=kwargs.get("app_kwargs"))
    import_module("uvicorn").run(app, log_level="warning")
    port = kwargs.get("server_port") or 7860
    return app, f"http://127.0.0.1:{port}/", None


def install_blocks(module: Any) -> None:
    patch(module.Blocks, "process_api", _process_api)
    patch(module.Blocks, "call_function", _call_function)
    patch(module.Blocks, "preprocess_data", _preprocess_data)
    patch(module.Blocks, "launch", _launch)


def install_routes(module: Any) -> None:
    patch(module.App, "create_app", _create_app)


def install_utilities(module: Any) -> None:
    if hasattr(module, "safe_aclose_iterator"):  # older releases only drop the generator
        patch(module, "safe_aclose_iterator", _close_iterator)


def install_analytics(module: Any) -> None:
    for name in "_do_normal_analytics_request", "version_check":  # each runs on a thread of its own
        patch(module, name, housekeeping())
