"""How a command starts the processes that share its work."""

import sys
from typing import Any


def workers() -> Any:
    """A `multiprocessing` context. On macOS, a fork may crash once it looks up a proxy or a host."""
    from multiprocessing import get_context

    return get_context("spawn" if sys.platform == "darwin" else "fork")
