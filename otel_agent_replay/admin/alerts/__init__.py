"""Alerts on failed runs and finished verifications, and their delivery to webhooks."""

import os

from ... import config
from ...store.layout import Layout


def are_sent_from_here(home: str) -> bool:
    """True if this machine may have webhooks to send to. With a collector, the collector sends them.

    `run` and `verify` always call this, so it checks at most one file, and they import the rest of the
    package only if it is true.
    """
    if config.server():
        return False
    # A shared store is assumed to have webhooks: asking its catalog could delay the start of a recording.
    layout = Layout(home)
    return bool(layout.cluster) or os.path.exists(layout.webhooks_marker)


def send_waiting() -> None:
    """Send the queued alerts, if that is this machine's job."""
    if are_sent_from_here(home := config.home()):
        from .watcher import send_now

        send_now(home)
