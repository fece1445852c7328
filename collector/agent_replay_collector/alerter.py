"""Sends the store's alerts, on threads that ingest never waits for."""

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

_LOOK_SECONDS, _RETRY_SECONDS, _STOP_SECONDS = 0.5, 30.0, 1.0


class Alerter:
    def __init__(self, layout: Layout, scheme: str, http: socket.socket) -> None:
        host, port = http.getsockname()[:2]
        where = f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else ports.address_of(http)
        self._layout, self._address = layout, f"{scheme}://{where}"
        self._sender, self._stopping = AlertSender(layout.home), threading.Event()

    def start(self) -> None:
        with suppress(OSError, AgentReplayError), Store(self._layout.home) as store:
            webhooks.Webhooks(store).warn_if_lost()
        threading.Thread(target=self._work, name="alerter", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._sender.stop(_STOP_SECONDS)

    def _work(self) -> None:
        has_noted, rest = False, _LOOK_SECONDS
        while not self._stopping.wait(rest):
            try:
                if (noted := webhooks.collector_address(self._layout)) is not None:
                    # Of a shared store's collectors, the last to start keeps the note.
                    if noted != self._address and not (noted and has_noted and self._layout.cluster):
                        webhooks.note_collector(self._layout, self._address)
                    has_noted = True
                    self._sender.dispatch()
                rest = _LOOK_SECONDS
            except Exception as error:
                expected = isinstance(error, AgentReplayError | OSError)
                _log.error("agent-replay: Alerts will be tried again. %s", error, exc_info=not expected)
                rest = min(4 * rest, _RETRY_SECONDS)
