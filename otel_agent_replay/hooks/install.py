"""Puts every hook in place, once."""

import sys
from functools import cache

from . import approvals, callers, guarded_calls, lanes, mcp, patches, processes
from .ambient import clock, files, folders, literals, randomness, stdin, variables
from .databases import drivers, sqlite
from .http import aiohttp, client, httpx, telemetry
from .libraries import frameworks, langgraph
from .servers import asgi, others, wsgi
from .tools.stdout_log import watch_stdout

_BOUNDARIES = (
    *(literals, lanes, clock, randomness, variables, files, folders, stdin),
    *(approvals, processes, sqlite, drivers),
    *(httpx, client, aiohttp, telemetry, mcp, frameworks, langgraph, asgi, wsgi, others, guarded_calls),
)
# These keep a reference of their own to `open`.
_EARLY_BINDERS = ("bz2", "lzma", "tarfile")


@cache
def install() -> None:
    for boundary in _BOUNDARIES:
        boundary.install()
    watch_stdout()
    _rebind()


def _rebind() -> None:
    """Reach names that were imported before the hooks, as in `from time import time`."""
    for module in [*callers.user_modules(), *filter(None, map(sys.modules.get, _EARLY_BINDERS))]:
        for name, value in list(vars(module).items()):
            if id(value) in patches.replaced:
                setattr(module, name, patches.latest(value))
    # From Python 3.13, `Path.glob` goes through a class that keeps these too.
    for kind in vars(sys.modules["glob"]).values() if "glob" in sys.modules else ():
        for name, value in list(vars(kind).items()) if isinstance(kind, type) else ():
            if isinstance(value, staticmethod) and id(value.__func__) in patches.replaced:
                setattr(kind, name, staticmethod(patches.latest(value.__func__)))
