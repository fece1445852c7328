"""Hooks for Psycopg 3, which connects through a class method of each connection class."""

from typing import Any

from .drivers import hook_connect


def install_sync(module: Any) -> None:
    # `psycopg.connect` is this method, bound once the package has imported this module.
    hook_connect(getattr(module, "Connection", None), "connect", "psycopg.connect")


def install_async(module: Any) -> None:
    hook_connect(getattr(module, "AsyncConnection", None), "connect", "psycopg.connect")
