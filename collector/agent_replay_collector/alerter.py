"""Sends the store's alerts from background threads, so that ingestion never waits for a webhook."""

import logging
import socket
import threading
from contextlib import suppress

from otel_agent_replay.admin.alerts.sender import AlertSender
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.alerts import webhooks
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.store import Store

from . import ports

_log = logging.getLogger(__package__)

_POLL_SECONDS = 0.5
_MAX_RETRY_SECONDS = 30.0
_STOP_SECONDS = 1.0


class Alerter:
    """Polls the queue of alerts, and records this collector's address for the links in them."""

    def __init__(self, layout: Layout, scheme: str, http: socket.socket) -> None:
        host, port = http.getsockname()[:2]
        authority = f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else ports.address_of(http)
        self._layout, self._address = layout, f"{scheme}://{authority}"
        self._sender, self._stopping = AlertSender(layout.home), threading.Event()

    def start(self) -> None:
        with suppress(OSError, AgentReplayError), Store(self._layout.home) as store:
            webhooks.Webhooks(store).warn_if_lost()
        threading.Thread(target=self._run, name="alerter", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._sender.stop(_STOP_SECONDS)

    def _run(self) -> None:
        has_recorded, delay = False, _POLL_SECONDS
        while not self._stopping.wait(delay):
            try:
                if (stored_address := webhooks.collector_address(self._layout)) is not None:
                    # In a shared store each collector records its address once, so the last to start wins.
                    is_overtaken = stored_address and has_recorded and self._layout.cluster
                    if stored_address != self._address and not is_overtaken:
                        webhooks.set_collector_address(self._layout, self._address)
                    has_recorded = True
                    self._sender.dispatch()
                delay = _POLL_SECONDS
            except Exception as error:
                expected = isinstance(error, AgentReplayError | OSError)
                _log.error("agent-replay: Alerts will be tried again. %s", error, exc_info=not expected)
                delay = min(4 * delay, _MAX_RETRY_SECONDS)
