"""Hooks for deepagents, whose tools are LangChain's and are found as those are.

Its default backend keeps files in the graph's state, and writes them there without a `Command`.
"""

from typing import Any

from ..patches import argument, patch
from . import langgraph


def _send_files_update(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = wrapped(*args, **kwargs)
    langgraph.record_write("files", argument(args, kwargs, 0, "update"))
    return result


def install(module: Any) -> None:
    if hasattr(module.StateBackend, "_get_config"):  # earlier releases return each change in a `Command`
        patch(module.StateBackend, "_send_files_update", _send_files_update)
