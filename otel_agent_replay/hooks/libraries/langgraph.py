"""What a tool tells LangGraph besides its result: custom stream events, and writes to the graph's store."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import wrapt

from ...wire.values import Encoder, TooLargeError
from ..patches import argument, hide, on_import, patch
from ..session import Scope, ToolFrame, contained, current
from ..tools import state

_EVENT, _PUT = "langgraph event", "langgraph put"


def _keep(scope: Scope, tool: ToolFrame, deed: str, arguments: list[Any]) -> None:
    encoder = Encoder(state.is_data)
    with suppress(TooLargeError):
        encoded = encoder.encode(arguments)
        if not encoder.opaque:
            tool.deeds.append({"deed": deed, "arguments": encoded})
            return
    _lose(scope, tool)


def _lose(scope: Scope, tool: ToolFrame) -> None:
    scope.session.gap(
        f"The tool {tool.name} wrote to a LangGraph stream or store in a way that a replay does not repeat. "
        f"If code outside the tools reads that, replay with --run-tool {tool.name}."
    )


class _Writer(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """It knows where its graph runs, since a graph inside a tool has a stream of its own."""

    def __init__(self, write: Any, inside: ToolFrame | None) -> None:
        super().__init__(write)
        self._self_inside = inside

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (scope := current()) and scope.tool:
            with contained(scope.session, "recording a stream event"):
                tool: ToolFrame | None = scope.tool
                while tool is not None and tool is not self._self_inside:
                    _keep(scope, tool, _EVENT, [*args, *kwargs.values()])
                    tool = tool.outer
        try:
            return self.__wrapped__(*args, **kwargs)
        except BaseException as error:
            hide(error)
            raise


def _runtime(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    write, scope = kwargs.get("stream_writer"), current()
    if scope and not isinstance(write, _Writer) and "Pregel." in getattr(write, "__qualname__", ""):
        kwargs = kwargs | {"stream_writer": _Writer(write, scope.tool)}
    return wrapped(*args, **kwargs)


def _batch(wrapped: Any, store: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None or scope.tool is None:
        return wrapped(*args, **kwargs)
    operations = list(argument(args, kwargs, 0, "ops"))
    with contained(scope.session, "recording a write to a store"):
        for put in (item for item in operations if type(item).__name__ == "PutOp"):
            # One with an index would ask for embeddings, and a sub-agent's may not be its caller's.
            if store is _graphs_store() and not store.index_config and scope.tool.outer is None:
                _keep(scope, scope.tool, _PUT, list(put))
            else:
                _lose(scope, scope.tool)
    return wrapped(operations)


def _graphs_store() -> Any:
    with suppress(RuntimeError, KeyError):  # outside a graph
        return import_module("langgraph.config").get_store()


def _write_again(*event: Any) -> None:
    with suppress(RuntimeError, KeyError):
        import_module("langgraph.config").get_stream_writer()(*event)


def _put_again(*fields: Any) -> None:
    if (store := _graphs_store()) is not None:
        store.batch([import_module("langgraph.store.base").PutOp(*fields)])


def _install_store(module: Any) -> None:
    for name in "batch", "abatch":
        patch(module.InMemoryStore, name, _batch)


def install() -> None:
    state.DEEDS.update({_EVENT: _write_again, _PUT: _put_again})
    on_import("langgraph.runtime", lambda module: patch(module.Runtime, "__init__", _runtime))
    on_import("langgraph.store.memory", _install_store)
