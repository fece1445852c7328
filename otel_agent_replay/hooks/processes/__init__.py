"""Hooks for child processes: those of `subprocess`, asyncio, `os.popen` and `os.system`."""

from . import lifecycle, spawn
from .spawn import is_vetted

__all__ = ["install", "is_vetted"]


def install() -> None:
    spawn.install()
    lifecycle.install()
