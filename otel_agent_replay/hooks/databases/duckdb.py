"""Hooks for DuckDB. A database in memory lies within the process, so it is left to run in a replay too."""

from typing import Any

from ..patches import argument
from .drivers import hook_connect


def _is_in_memory(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    # DuckDB's names that are not files start with a colon, such as `:memory:` and `:default:`.
    return str(argument(args, kwargs, 0, "database", ":memory:")).startswith(":")


def install(duckdb: Any) -> None:
    hook_connect(duckdb, "connect", "duckdb.connect", unless=_is_in_memory)
