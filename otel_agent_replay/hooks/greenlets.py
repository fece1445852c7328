"""Hooks for gevent, whose greenlets take the place of threads and whose sockets are a class of their own."""

from contextvars import Context
from typing import Any

from . import lanes
from .containment import contained
from .session import current, within
from .sockets import blocking, lookups


def _on_spawn(greenlet: Any) -> None:
    """Give a greenlet the scope that starts it, and a lane. It would begin with an empty context."""
    if (scope := current()) is None:
        return
    with contained(scope.session, "starting a greenlet"):
        # `Greenlet` keeps its function in the private `_run`.
        child = lanes.lane().child(getattr(greenlet, "_run", greenlet), scope)
        if greenlet.gr_context is None:  # a context that the agent gave may be shared, and is left alone
            greenlet.gr_context = context = Context()
            context.run(within(scope).__enter__)
            context.run(lanes.in_lane(child).__enter__)


def install_greenlets(module: Any) -> None:
    module.Greenlet.add_spawn_callback(_on_spawn)


def install_sockets(module: Any) -> None:
    blocking.install_gevent(module.socket)
    lookups.install_in(module)
