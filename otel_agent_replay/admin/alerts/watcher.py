"""Has alerts sent from `run`, `verify` and `fix`. Nothing here may change how they end."""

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

_LOOK_SECONDS = 5


def send_now(home: str) -> None:
    """Waits a little, since a container ends with its command. The courier goes on by itself."""
    with suppress(OSError, KeyboardInterrupt):
        _prompt(home, limits.ALERT_EXIT_SECONDS)


class AlertWatcher:
    """Beside a recorded command: a server's requests fail long before it ends."""

    def __init__(self, home: str, own: str) -> None:
        self._home, self._own, self._since = home, own, time.time() - 1
        self._over = threading.Event()
        # The thread inherits this mask, and so takes none of the signals that the launcher waits for.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=self._watch, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def close(self, *, failed: bool) -> None:
        self._over.set()
        if failed or self._has_work():
            send_now(self._home)

    def _watch(self) -> None:
        while not self._over.wait(_LOOK_SECONDS):
            began = time.time() - 1  # a file's time may lag behind the clock
            if self._has_work():
                with suppress(OSError):
                    _prompt(self._home, None)
            self._since = began

    def _has_work(self) -> bool:
        for path in spool.waiting(self._home):
            with suppress(OSError):
                if (
                    path != self._own
                    and not spool.holds_counts(path)
                    and os.path.getmtime(path) >= self._since
                ):
                    return True
        with suppress(OSError, AgentReplayError), Store(self._home) as store:
            return bool(Deliveries(store).ready(now_ms()))
        return False


def _prompt(home: str, seconds: float | None) -> None:
    """Start a courier, and wait for its first tries."""
    courier = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.courier", home],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert courier.stdout
    with courier.stdout as pipe:
        select.select([pipe], [], [], seconds)
