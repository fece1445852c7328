"""Chooses how a command starts its worker processes."""

import sys
from typing import Any


def worker_context() -> Any:
    """Return a `multiprocessing` context that forks, except on macOS.

    There, a forked process can crash when it looks up a proxy or a host name.
    """
    from multiprocessing import get_context

    return get_context("spawn" if sys.platform == "darwin" else "fork")
