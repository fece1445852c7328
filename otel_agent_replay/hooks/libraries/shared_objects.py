"""Has a replay run the tools that change a framework's object in a way that cannot be captured.

An object that a tool makes and uses by itself, such as a temporary index, leaves nothing behind, so that
tool is still answered from the recording.
"""

import weakref
from collections.abc import Callable
from typing import Any

from ..containment import contained
from ..patches import patch
from ..session import current
from ..tools.tool_call import RunningTool, running_tools

# By the `id()` of each object that was made inside a tool: the tools that were running then.
_makers: dict[int, list[RunningTool]] = {}


def note_made(value: Any) -> None:
    if (scope := current()) and (tools := running_tools()):
        with contained(scope.session, "noting an object that a tool made"):
            weakref.finalize(value, _makers.pop, id(value), None).atexit = False
            _makers[id(value)] = tools


def note_changed(value: Any, captures: Callable[[RunningTool], bool] = lambda _: False) -> None:
    """Mark the running tools that neither made nor capture the object, and the finished ones that made it."""
    if (scope := current()) is None:
        return
    with contained(scope.session, "noting an object that a tool changed"):
        running = {id(tool): tool for tool in running_tools()}
        makers = {id(tool): tool for tool in _makers.get(id(value), ())}
        for key, tool in (running | makers).items():
            if (key in running) != (key in makers) and not captures(tool):
                tool.mark_for_rerun()


def _init(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    note_made(instance)
    return wrapped(*args, **kwargs)


def _change(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    note_changed(instance)
    return wrapped(*args, **kwargs)


def watch(cls: type, *methods: str) -> None:
    """Hook the methods that change a class's objects. Those that the installed release lacks are left out."""
    patch(cls, "__init__", _init)
    for method in methods:
        if hasattr(cls, method):
            patch(cls, method, _change)
