"""The background process that sends alerts where no collector runs.

It closes stdout once each alert has been tried once, which tells its parent that it need not wait any
longer. It then stays for a while to retry.
"""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from ...backend.catch_up import catch_up
from ...config import limits
from ...store.alerts.deliveries import Deliveries, now_ms
from ...store.layout import Layout
from ...store.store import Store
from ...wire import files
from .sender import AlertSender

_POLL_SECONDS = 0.05
_RETRY_POLL_SECONDS = 0.5


def main(home: str) -> None:
    # The thread that started this process may block all signals.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    sender, deadline = AlertSender(home), now_ms() + limits.ALERT_LINGER_SECONDS * 1000
    # Catch up on a thread, so that an alert is sent as soon as it is queued, and not after the maintenance.
    with ThreadPoolExecutor(1) as pool:
        catching_up = pool.submit(_catch_up, home)
        while not catching_up.done():
            sender.dispatch()
            time.sleep(_POLL_SECONDS)
    while sender.dispatch() and now_ms() < deadline:
        time.sleep(_POLL_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with files.locked(Layout(home).lock("courier"), wait=False) as got_lock:  # one courier is enough to retry
        while got_lock and now_ms() < deadline and (sender.dispatch() or _has_retry_before(home, deadline)):
            time.sleep(_RETRY_POLL_SECONDS)
    sender.stop(limits.ALERT_SECONDS)


def _catch_up(home: str) -> None:
    with Store(home) as store:
        catch_up(store)


def _has_retry_before(home: str, deadline: int) -> bool:
    with Store(home) as store:
        return Deliveries(store).retries_before(deadline)


if __name__ == "__main__":
    main(sys.argv[1])
