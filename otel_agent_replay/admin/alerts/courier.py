"""The process that alerts where no collector runs. It closes stdout once each alert has had a first try."""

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

_LOOK_SECONDS = 0.05
_IDLE_SECONDS = 0.5


def main(home: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    sender, deadline = AlertSender(home), now_ms() + limits.ALERT_LINGER_SECONDS * 1000
    with ThreadPoolExecutor(1) as pool:  # an alert need not wait for the upkeep that follows its commit
        assembly = pool.submit(_assemble, home)
        while not assembly.done():
            sender.dispatch()
            time.sleep(_LOOK_SECONDS)
    while sender.dispatch() and now_ms() < deadline:
        time.sleep(_LOOK_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with files.locked(Layout(home).lock("courier"), wait=False) as is_alone:
        while is_alone and now_ms() < deadline and (sender.dispatch() or _retries_before(home, deadline)):
            time.sleep(_IDLE_SECONDS)
    sender.stop(limits.ALERT_SECONDS)


def _assemble(home: str) -> None:
    with Store(home) as store:
        catch_up(store)


def _retries_before(home: str, deadline: int) -> bool:
    with Store(home) as store:
        return Deliveries(store).retries_before(deadline)


if __name__ == "__main__":
    main(sys.argv[1])
