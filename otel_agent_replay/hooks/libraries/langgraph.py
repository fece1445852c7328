"""Hooks for LangGraph, and for the LangChain agents that are built on it.

They record interrupts as approvals. They also record what a tool tells the graph besides its result, so that
a replay can repeat it without running the tool: custom stream events, and writes to the graph's store and
state. A replay runs a tool whose own model calls or sub-graphs show in the stream of the graph around it.
"""

import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from ...wire.values import Encoder, TooLargeError, plain
from .. import approvals, callers
from ..containment import contained
from ..patches import argument, hide_our_frames, patch
from ..session import Scope, ToolFrame, current, within
from ..tools import dispatch
from ..tools.state import LibraryCall, is_data
from ..wrapt_copy import wrapt

_REFUSALS = ("n", "no", "false", "deny", "denied", "reject", "rejected", "ignore", "cancel")
_DECISION_KEYS = ("type", "action", "approved", "approve")


def _is_consent(answer: Any) -> bool:
    """True unless the value that a graph is resumed with reads as a refusal. It may have any shape."""
    if isinstance(answer, list):
        return bool(answer) and all(map(_is_consent, answer))
    if isinstance(answer, dict):
        return all(_is_consent(answer[key]) for key in _DECISION_KEYS if key in answer)
    return bool(answer) and str(answer).strip().lower() not in _REFUSALS


def _interrupt(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the answer to `interrupt` as an approval.

    `interrupt` raises at first, and returns the answer only when the graph is resumed.
    """
    answer = wrapped(*args, **kwargs)
    if scope := current():
        with contained(scope.session, "recording an interrupt"):
            request = argument(args, kwargs, 0, "value")
            decisions = [(request, answer)]
            # LangChain's human-in-the-loop middleware asks about several tool calls in one interrupt.
            if isinstance(request, dict) and isinstance(answer, dict) and "action_requests" in request:
                decisions = list(zip(request["action_requests"], answer.get("decisions", ()), strict=False))
            for question, decision in decisions:
                text = plain(Encoder(callers.is_user_class).encode(question))
                text = text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)
                approvals.record_decision(scope, None, text, approved=_is_consent(decision), answer=decision)
    return answer


def _record_call(tool: ToolFrame, call: LibraryCall, arguments: list[Any]) -> None:
    """Add a call of LangGraph to the tool's recorded changes, or have a replay run the tool if that fails."""
    encoder = Encoder(is_data)
    with suppress(TooLargeError):
        encoded = encoder.encode(arguments)
        if not encoder.opaque:
            tool.library_calls.append({"deed": call.value, "arguments": encoded})
            return
    dispatch.run_again()


class _StreamWriterProxy(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """A proxy for a graph's stream writer, which records the events that tools write to it.

    It knows which tool, if any, its graph runs in, since a graph inside a tool has a stream of its own.
    """

    def __init__(self, write: Any, enclosing_tool: ToolFrame | None) -> None:
        super().__init__(write)
        # wrapt keeps an attribute whose name starts with `_self_` on the proxy itself.
        self._self_enclosing_tool = enclosing_tool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (scope := current()) and scope.tool:
            with contained(scope.session, "recording a stream event"):
                tool: ToolFrame | None = scope.tool
                while tool is not None and tool is not self._self_enclosing_tool:
                    _record_call(tool, LibraryCall.LANGGRAPH_EVENT, [*args, *kwargs.values()])
                    tool = tool.outer
        try:
            return self.__wrapped__(*args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise


def _init_runtime(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap the stream writer that a graph's `Runtime` is made with."""
    write, scope = kwargs.get("stream_writer"), current()
    # `Pregel.stream` and `Pregel.astream` define a graph's writer as a local function, which its qualified
    # name shows. Any other writer is left alone.
    if (
        scope
        and not isinstance(write, _StreamWriterProxy)
        and "Pregel." in getattr(write, "__qualname__", "")
    ):
        kwargs = kwargs | {"stream_writer": _StreamWriterProxy(write, scope.tool)}
    return wrapped(*args, **kwargs)


def _apply_puts(wrapped: Any, store: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Record a tool's writes to an `InMemoryStore`, with the times that the store gives to each item."""
    wrapped(*args, **kwargs)
    if (scope := current()) is None or scope.tool is None:
        return
    with contained(scope.session, "recording a write to a store"):
        for put in argument(args, kwargs, 0, "put_ops").values():
            # Repeating a write to a store with an index would ask for embeddings.
            if store is not _running_graph_store() or store.index_config:
                dispatch.run_again()
                return
            item = _stored_item(store, put)
            times = [item.created_at, item.updated_at] if item else []
            _record_call(scope.tool, LibraryCall.LANGGRAPH_PUT, [*put, *times])
            # A sub-agent's store may not be the one that its caller's graph has.
            with within(Scope(scope.session, scope.parent, scope.tool.outer)):
                dispatch.run_again()


def _stored_item(store: Any, put: Any) -> Any:
    """Return the item that a write has left in an `InMemoryStore`, or None if it was a deletion."""
    return store._data.get(put.namespace, {}).get(put.key)


def _running_graph_store() -> Any:
    """Return the store of the graph that is running, or None."""
    with suppress(RuntimeError, KeyError):  # outside a graph
        return import_module("langgraph.config").get_store()


def record_write(channel: str, value: Any) -> None:
    """Record that the current tool, if there is one, has written to a channel of its graph's state."""
    if (scope := current()) and scope.tool:
        with contained(scope.session, "recording a write to a graph's state"):
            _record_call(scope.tool, LibraryCall.LANGGRAPH_WRITE, [channel, value])


def _stream_outwards(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Have a replay run the current tool, since what happens in it goes to a stream that the app reads."""
    dispatch.run_again()
    return wrapped(*args, **kwargs)


def repeat_write(channel: str, value: Any) -> None:
    """In a replay, make a recorded write to the running graph's state."""
    # A task queues its writes through this function, which LangGraph names `CONFIG_KEY_SEND`.
    import_module("langgraph.config").get_config()["configurable"]["__pregel_send"]([(channel, value)])


def repeat_event(*event: Any) -> None:
    """In a replay, write a recorded event to the running graph's stream."""
    with suppress(RuntimeError, KeyError):
        import_module("langgraph.config").get_stream_writer()(*event)


def repeat_put(*fields: Any) -> None:
    """In a replay, make a recorded write to the running graph's store. Its times may follow its fields."""
    if (store := _running_graph_store()) is None:
        return
    put_class = import_module("langgraph.store.base").PutOp
    count = len(put_class._fields)
    with within(None):  # the store's reads of the clock are not those of the code that comes next
        store.batch([put := put_class(*fields[:count])])
    if fields[count:] and hasattr(store, "_data") and (item := _stored_item(store, put)):
        item.created_at, item.updated_at = fields[count:]


def install_store(module: Any) -> None:
    patch(module.InMemoryStore, "_apply_put_ops", _apply_puts)  # both `batch` and `abatch` end with it


def install_stream_writer(module: Any) -> None:
    patch(module.Runtime, "__init__", _init_runtime)


def install_subgraph_streams(module: Any) -> None:
    # A graph joins its stream to its parent's with this function, if that streams with `subgraphs=True`.
    patch(module, "DuplexStream", _stream_outwards)


def install_message_streams(module: Any) -> None:
    patch(module.StreamMessagesHandler, "_emit", _stream_outwards)  # for `stream_mode="messages"`


def install_event_streams(module: Any) -> None:
    patch(module._AstreamEventsCallbackHandler, "_send", _stream_outwards)  # for `astream_events`


def install_interrupt(module: Any) -> None:
    patch(module, "interrupt", _interrupt)
