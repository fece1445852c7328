"""Makes passes over the spool: sends what is new, removes what was sent, and enforces the size limit."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..errors import AgentReplayError
from ..model.span import Span
from ..wire import attributes as names
from ..wire import files, manifests, parts, spool
from ..wire.home import lock_path
from ..wire.manifests import SpoolPosition
from ..wire.spool import outbox
from ..wire.spool import reader as spool_reader
from . import address, spool_cleanup
from .errors import NotSent, SpansRefused
from .shipper import FlushResult, files_to_ship

if TYPE_CHECKING:
    from .exporter import Exporter

# The collector rewrites a trace each time that it grows, so a run in progress is sent only this often.
_FIRST_UPDATE_SECONDS = 2
_LATER_UPDATE_SECONDS = 10
_RETRY_REFUSED_SECONDS = 60
_LOCK_WAIT_SECONDS = 12


class SpoolSender:
    """Sends one store's spool to the configured collector."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._dropped: list[str] = []  # the runs dropped since the last flush
        self._retry_at: dict[str, float] = {}  # when to try each refused file again

    @cached_property
    def _exporter(self) -> "Exporter":
        from .exporter import Exporter

        return Exporter(address.configured())

    def warm_up(self) -> None:
        """Do the slow imports while the agent runs, so that they do not delay its exit."""
        with suppress(Exception):
            _ = self._exporter

    def flush_result(self, problem: str | None) -> FlushResult:
        """Return the reply to a flush. Each dropped run is reported only once."""
        dropped, self._dropped = self._dropped, []
        return FlushResult(problem, dropped)

    def send(self, *, eager: bool) -> str | None:
        """Make one pass. Return the reason if something could not be sent, and otherwise None.

        An `eager` pass postpones no file, and waits for its turn if another process is sending.
        """
        if not spool.list_files(self._home):
            return None
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        try:
            while True:
                with files.locked(lock_path(self._home, "shipper"), wait=False) as held:
                    if held:
                        spool_cleanup.tidy(self._home)
                        if problem := self._send_all(eager=eager):
                            self._dropped += spool_cleanup.make_room(self._home)
                        return problem
                if not eager:
                    return None
                if time.monotonic() > deadline:  # senders must not pile up behind a stalled collector
                    return "another process is still sending"
                time.sleep(0.02)
        except OSError as error:
            return f"the spool in {self._home} cannot be used ({error.strerror or error})"

    def _send_all(self, *, eager: bool) -> str | None:
        """Send the newest file first, so that a run which has just ended does not wait behind a backlog."""
        problem = None
        paths = [path for path in files_to_ship(self._home) if not path.endswith(spool.REPLAY_SUFFIX)]
        for path in sorted(paths, key=spool_cleanup.changed_at, reverse=True):
            if not eager and time.monotonic() < self._retry_at.get(path, 0):
                continue
            try:
                _ = self._exporter  # creating it checks the settings and the imports
            except (AgentReplayError, ImportError) as error:
                return str(error).rstrip(".")
            try:
                self._send_file(path, eager=eager)
            except FileNotFoundError:  # the local store has read and removed it
                outbox.forget(path)
            except Exception as error:
                if isinstance(error, NotSent) and not isinstance(error, SpansRefused):
                    return str(error)
                self._retry_at[path] = time.monotonic() + _RETRY_REFUSED_SECONDS
                problem = problem or str(error).rstrip(".")
        return problem

    def _send_file(self, path: str, *, eager: bool, as_host: bool = False) -> SpoolPosition | None:
        """Send what is new in a file. Return how far the collector has it, or None if it was skipped."""
        with files.locked(lock_path(self._home, "spool")), spool.claim(path) as file:
            name = spool.shipping_name(path)
        if file is None or name is None:
            return None
        progress, one_trace = outbox.progress(path, name), not spool.holds_counts(path)
        if file.live and not eager and not _is_due(path):
            return None
        while progress.offset < file.size or not (progress.last or file.live):
            shipment = outbox.next_shipment(path, progress, file.size, live=file.live, one_trace=one_trace)
            spans, after = shipment.spans, shipment.progress
            if shipment.root and (spans or after.last):
                host = None if as_host else self._send_host(shipment.root)
                spans = _with_manifest(shipment, SpoolPosition(name, progress.offset), host)
            elif shipment.root:  # no span changed, and a range without a manifest would look like a loss
                break
            self._exporter.send(part for span in spans for part in parts.split(span))
            progress = after
            outbox.save(path, progress)
            if shipment.at_end:
                break
        if not file.live and progress.last:
            spool_cleanup.remove(self._home, path, sent_size=progress.offset)
        return SpoolPosition(name, progress.offset)

    def _send_host(self, root: Span) -> SpoolPosition | None:
        """Send the recording of the process that served this request or job, and return how far it got.

        It goes first, because a replay of the request needs what that process had recorded by then.
        """
        if host := root.attributes.get(names.HOST):
            with suppress(FileNotFoundError):
                path = spool.path_for(self._home, host)
                if position := self._send_file(path, eager=True, as_host=True):
                    return position
                if not os.path.exists(path):  # it was sent to its end, and removed
                    return manifests.END_OF_HOST
        return None


def _is_due(path: str) -> bool:
    """True if it is time to send an update of a run that is still in progress."""
    if sent_at := spool_cleanup.changed_at(path + outbox.SUFFIX):
        return time.time() - sent_at >= _LATER_UPDATE_SECONDS
    root = spool_reader.first_span(path)
    return root is not None and time.time() - root.start_ns / 1e9 >= _FIRST_UPDATE_SECONDS


def _with_manifest(shipment: outbox.Shipment, start: SpoolPosition, host: SpoolPosition | None) -> list[Span]:
    """Return the shipment's spans, marked as shipped, and then their manifest."""
    from ..wire.otlp import protobuf as otlp_protobuf

    assert shipment.root is not None
    marked = (
        replace(span, attributes={names.SHIPPED: manifests.VERSION} | span.attributes)
        for span in shipment.spans
    )
    # The round trip makes the digests cover the spans exactly as the collector will read them.
    spans, after = otlp_protobuf.decode(otlp_protobuf.encode(marked)), shipment.progress
    return [
        *spans,
        manifests.manifest(spans, start, after.offset, last=after.last, host=host, like=shipment.root),
    ]
