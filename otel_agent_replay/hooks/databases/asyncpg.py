"""Hooks for asyncpg's connection pools. Its `connect` is hooked like any other driver's."""

from typing import Any

from ..unrecorded_calls import refuse_in_replay
from .drivers import hook_connect


def install_pool(module: Any) -> None:
    pool = getattr(module, "Pool", None)
    # The private `_initialize` opens the pool's connections, so a replay leaves the pool empty.
    hook_connect(pool, "_initialize", "asyncpg.Pool.initialize")
    # Every query on a pool takes a connection through `_acquire`.
    refuse_in_replay(pool, "_acquire", "asyncpg.Pool.acquire")
