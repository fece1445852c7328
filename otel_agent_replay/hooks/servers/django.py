"""Hooks for Django's `runserver`: its autoreloader and its debugging page. `wsgi.py` has the requests."""

import os
from typing import Any

from ...model.effect import ReadKind
from ...wire.handover import Handover
from ..ambient import read
from ..patches import hidden_call, patch
from ..session import current, within
from . import debug_pages

_SERVING_VARIABLE = "RUN_MAIN"  # the autoreloader sets it to "true" in the child that serves


def _run_with_reloader(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the process that serves beside the one that restarts it, so that it replays by itself."""
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    serves = read(scope, ReadKind.VARIABLE, _SERVING_VARIABLE, lambda: os.environ.get(_SERVING_VARIABLE))
    if not scope.session.is_live:
        return args[0](*args[1:], **kwargs) if serves == "true" else None
    if serves == "true":
        return wrapped(*args, **kwargs)
    with within(None):
        if handover := Handover.received():
            os.environ.update(handover._replace(parent=handover.grandparent, pid=0).variables())
        return wrapped(*args, **kwargs)


def _debug_page(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if scope := current():
        debug_pages.add(scope.session)
    return wrapped(*args, **kwargs)


def install_autoreload(module: Any) -> None:
    patch(module, "run_with_reloader", _run_with_reloader)
    patch(module.BaseReloader, "run", hidden_call)


def install_debug(module: Any) -> None:
    patch(module, "technical_500_response", _debug_page)
