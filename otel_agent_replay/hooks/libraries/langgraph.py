"""Hooks for LangGraph, and for the LangChain agents that are built on it.

They record interrupts as approvals. They also record what a tool tells the graph besides its result, so that
a replay can repeat it without running the tool: custom stream events, and writes to the graph's store.
"""

import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from ...wire.values import Encoder, TooLargeError, plain
from .. import approvals, callers
from ..containment import contained
from ..patches import argument, hide_our_frames, patch
from ..session import Scope, ToolFrame, current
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


def _record_call(scope: Scope, tool: ToolFrame, call: LibraryCall, arguments: list[Any]) -> None:
    """Add a call of LangGraph to the tool's recorded changes, or a gap if its arguments cannot be stored."""
    encoder = Encoder(is_data)
    with suppress(TooLargeError):
        encoded = encoder.encode(arguments)
        if not encoder.opaque:
            tool.library_calls.append({"deed": call.value, "arguments": encoded})
            return
    _warn_unrepeatable(scope, tool)


def _warn_unrepeatable(scope: Scope, tool: ToolFrame) -> None:
    scope.session.gap(
        f"The tool {tool.name} wrote to a LangGraph stream or store in a way that a replay does not repeat. "
        f"If code outside the tools reads that, replay with --run-tool {tool.name}."
    )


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
                    _record_call(scope, tool, LibraryCall.LANGGRAPH_EVENT, [*args, *kwargs.values()])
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


def _batch(wrapped: Any, store: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a tool's writes to an `InMemoryStore`, all of which go through `batch` or `abatch`."""
    scope = current()
    if scope is None or scope.tool is None:
        return wrapped(*args, **kwargs)
    operations = list(argument(args, kwargs, 0, "ops"))  # it may be an iterator, which can be read only once
    with contained(scope.session, "recording a write to a store"):
        for put in (item for item in operations if type(item).__name__ == "PutOp"):
            # Repeating a write to a store with an index would ask for embeddings. And a sub-agent's store may
            # not be the one that its caller's graph has.
            if store is _running_graph_store() and not store.index_config and scope.tool.outer is None:
                _record_call(scope, scope.tool, LibraryCall.LANGGRAPH_PUT, list(put))
            else:
                _warn_unrepeatable(scope, scope.tool)
    return wrapped(operations)


def _running_graph_store() -> Any:
    """Return the store of the graph that is running, or None."""
    with suppress(RuntimeError, KeyError):  # outside a graph
        return import_module("langgraph.config").get_store()


def repeat_event(*event: Any) -> None:
    """In a replay, write a recorded event to the running graph's stream."""
    with suppress(RuntimeError, KeyError):
        import_module("langgraph.config").get_stream_writer()(*event)


def repeat_put(*fields: Any) -> None:
    """In a replay, make a recorded write to the running graph's store."""
    if (store := _running_graph_store()) is not None:
        store.batch([import_module("langgraph.store.base").PutOp(*fields)])


def install_store(module: Any) -> None:
    for name in "batch", "abatch":
        patch(module.InMemoryStore, name, _batch)


def install_stream_writer(module: Any) -> None:
    patch(module.Runtime, "__init__", _init_runtime)


def install_interrupt(module: Any) -> None:
    patch(module, "interrupt", _interrupt)
