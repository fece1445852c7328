"""Starts the courier process from `run`, `verify` and `fix`. No failure here may change how they end."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from ...config import limits
from ...errors import AgentReplayError
from ...store.alerts.deliveries import Deliveries, now_ms
from ...store.store import Store
from ...wire import spool

_POLL_SECONDS = 5


def send_now(home: str) -> None:
    """Start a courier, and wait briefly for it, since a container stops when its command ends.

    If the wait runs out, the courier carries on alone.
    """
    with suppress(OSError, KeyboardInterrupt):
        _start_courier(home, timeout=limits.ALERT_EXIT_SECONDS)


class AlertWatcher:
    """Sends alerts while a recorded command runs, since a server's requests can fail long before it exits."""

    def __init__(self, home: str, own_spool_file: str) -> None:
        self._home, self._own_spool_file = home, own_spool_file
        self._checked_at = time.time() - 1
        self._closed = threading.Event()
        # The thread inherits this mask, so it receives none of the signals that the launcher waits for.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=self._watch, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def close(self, *, failed: bool) -> None:
        self._closed.set()
        if failed or self._has_work():
            send_now(self._home)

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            check_started = time.time() - 1  # a file's modification time can lag behind the clock
            if self._has_work():
                with suppress(OSError):
                    _start_courier(self._home, timeout=None)
            self._checked_at = check_started

    def _has_work(self) -> bool:
        """True if an alert is due, or another run's spool file has changed since the last check."""
        for path in spool.list_files(self._home):
            with suppress(OSError):
                if (
                    path != self._own_spool_file
                    and not spool.holds_counts(path)
                    and os.path.getmtime(path) >= self._checked_at
                ):
                    return True
        with suppress(OSError, AgentReplayError), Store(self._home) as store:
            return bool(Deliveries(store).ready(now_ms()))
        return False


def _start_courier(home: str, *, timeout: float | None) -> None:
    """Start a courier, and wait until it has tried each alert once, or for `timeout` seconds."""
    courier = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.courier", home],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert courier.stdout
    with courier.stdout as pipe:
        select.select([pipe], [], [], timeout)
