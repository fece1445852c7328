"""Subprocesses: `subprocess`, asyncio's, `os.popen` and `os.system`."""

from . import lifecycle, spawn
from .spawn import is_vetted

__all__ = ["install", "is_vetted"]


def install() -> None:
    spawn.install()
    lifecycle.install()
