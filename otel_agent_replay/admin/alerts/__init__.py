"""Webhooks: what is said to each kind of receiver, and how it gets there."""

import os

from ... import config
from ...store.layout import Layout


def are_sent_from_here(home: str) -> bool:
    """It costs `run` and `verify` one look at a file, so the rest is imported only if this holds."""
    if config.server():
        return False
    # A shared catalog may be slow to answer, and a recording must not wait for it to start.
    return bool((layout := Layout(home)).cluster) or os.path.exists(layout.webhooks_marker)


def send_waiting() -> None:
    if are_sent_from_here(home := config.home()):
        from .watcher import send_now

        send_now(home)
