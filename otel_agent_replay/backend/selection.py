"""The one place that decides between the local store and a collector."""

from collections.abc import Callable
from typing import TypeVar

from .. import config
from .local_backend import LocalBackend
from .protocol import Backend

_Chosen = TypeVar("_Chosen", bound=Backend)


def open_backend(home: str | None = None) -> Backend:
    """Return the store in `home` if given, else the collector in AGENT_REPLAY_SERVER, else the usual store.

    Nothing is opened or contacted until a method is called.
    """
    return choose_backend(home, local=LocalBackend, collector=_collector_backend)


def choose_backend(
    home: str | None, *, local: Callable[[str], _Chosen], collector: Callable[[], _Chosen]
) -> _Chosen:
    """Make the choice that `open_backend` describes, between any two implementations."""
    if config.server() and not home:
        return collector()
    return local(home or config.home())


def _collector_backend() -> Backend:
    from .collector_backend import CollectorBackend  # it imports ssl and urllib, which are slow to load

    return CollectorBackend()
