"""Hooks `signal.signal`, to see what the agent's handlers raise. The agent gets its own handlers back."""

from importlib import import_module
from typing import Any

from .interruptions import unwatched, watch_registered_handlers, watched
from .patches import patch


def _signal(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return unwatched(wrapped(*args[:1], *map(watched, args[1:]), **kwargs))


def install() -> None:
    watch_registered_handlers()
    # The functions of `signal` look these up on each call, so this also covers names imported earlier.
    module = import_module("_signal")
    patch(module, "signal", _signal)
    patch(module, "getsignal", lambda wrapped, _, args, kwargs: unwatched(wrapped(*args, **kwargs)))
