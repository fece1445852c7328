"""Hooks for the `Context` of LlamaIndex's workflows, which an agent hands to its tools.

What a tool writes to `ctx.store` is captured and written back, which also covers `AgentWorkflow`'s hand-off.
A tool that sends or awaits an event, or that uses a context that it was not handed, runs in a replay.
"""

import copy
import sys
from typing import Any

from ...wire.values import Encoder, TooLargeError
from ..patches import patch, wrap_function
from ..session import within
from ..tools import dispatch
from ..tools.state import is_data
from ..tools.tool_call import RunningTool
from . import shared_objects

_LABEL = "workflow state"


def _fingerprint(value: Any) -> Any:
    """Return as much of a value as can be stored. One that is too large equals no other."""
    try:
        return Encoder(is_data).encode(value)
    except TooLargeError:
        return object()


class _State:
    """The changes to an `InMemoryStateStore` since a tool began.

    The store keeps a record whose `data` is a `DictState`, and replaces both at each write. Its own methods
    are coroutines, so the record is used directly.
    """

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        self.before = dict(self._items)

    @property
    def _items(self) -> dict[str, Any]:
        items: dict[str, Any] = self._storage._record.data._data
        return items

    def read(self) -> dict[str, Any]:
        """Return the keys that were set or deleted. A change in place is found through `reachable`."""
        items, before = self._items, self.before
        replaced = {key: item for key, item in items.items() if key not in before or item is not before[key]}
        copies = {
            key for key in replaced if key in before and _fingerprint(items[key]) == _fingerprint(before[key])
        }
        return {
            "set": {key: item for key, item in replaced.items() if key not in copies},
            "deleted": [key for key in before if key not in items],
            # `edit_state` copies every value, even the agent's memory, which cannot be stored.
            "copied": "memory" in copies,
        }

    def write(self, changes: dict[str, Any]) -> None:
        record = self._storage._record
        module = sys.modules[type(record.data).__module__]
        state = module.copy_state_for_edit(record.data) if changes["copied"] else copy.copy(record.data)
        items = state._data | changes["set"]
        state._data = {key: item for key, item in items.items() if key not in changes["deleted"]}
        self._storage._record = record.model_copy(update={"data": state})


def capture_state(context: Any, call: dispatch.ToolCall) -> None:
    """Add a context's state to a tool call. With a typed state or another kind of store, the tool runs."""
    try:
        with within(None):  # this use of the store is not the agent's
            storage = context.store._memory_storage
        state = _State(storage) if type(storage._record.data).__name__ == "DictState" else None
    except AttributeError:
        state = None
    if state is None:
        call.always_runs = True
        return
    call.reachable |= {f"{key} of the context": value for key, value in state.before.items()}
    call.captured[_LABEL] = dispatch.Captured(state.read, state.write)


def _get_store(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context = args[0]

    def captures(tool: RunningTool) -> bool:
        call = tool.invocation
        return _LABEL in call.captured and any(each is context for each in call.kwargs.values())

    shared_objects.note_changed(context, captures)
    return wrapped(*args, **kwargs)


def _create_context(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context = wrapped(*args, **kwargs)
    shared_objects.note_made(context)
    return context


def install(module: Any) -> None:
    context = getattr(module, "Context", None)
    if not hasattr(context, "write_event_to_stream"):
        return  # `workflows` is a package of the user's own
    events = ("send_event", "wait_for_event", "write_event_to_stream", "collect_events")
    shared_objects.watch(module.Context, "_workflow_run", *events)
    # Each step gets a context of its own, which these make without `__init__`.
    for factory in ("_create_face", "_create_internal", "_create_external"):
        if hasattr(context, factory):
            patch(context, factory, _create_context)
    module.Context.store = property(wrap_function(module.Context.store.fget, _get_store))
