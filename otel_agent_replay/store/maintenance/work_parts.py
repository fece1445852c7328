"""Upkeep is cut into parts, which one process does in turn, or a fleet of workers at once."""

from collections.abc import Callable

from ..store import Store

Task = Callable[[Store, list[str]], None]
"""Does one part. It may be repeated, or cut off at any point, and may run beside any other."""

Spread = Callable[[Store, Task, list[list[str]]], None]
"""Has a task done for every part."""


def in_turn(store: Store, task: Task, parts: list[list[str]]) -> None:
    for part in parts:
        task(store, part)
