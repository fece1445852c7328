"""One pass over the spool: send what is new, remove what the collector has, and keep to the size limit."""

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
from .shipper import FlushResult, waiting

if TYPE_CHECKING:
    from .exporter import Exporter

# The collector writes a trace anew each time that it grows, so one in progress is sent less often.
_FIRST_NEWS_SECONDS = 2
_LATER_NEWS_SECONDS = 10
_REFUSED_SECONDS = 60
_TURN_SECONDS = 12


class SpoolSender:
    def __init__(self, home: str) -> None:
        self._home = home
        self._dropped: list[str] = []
        self._refused: dict[str, float] = {}

    @cached_property
    def _exporter(self) -> "Exporter":
        from .exporter import Exporter

        return Exporter(address.configured())

    def warm_up(self) -> None:
        """Pay for the imports while the agent runs, not when it waits to exit."""
        with suppress(Exception):
            _ = self._exporter

    def outcome(self, problem: str | None) -> FlushResult:
        dropped, self._dropped = self._dropped, []
        return FlushResult(problem, dropped)

    def send(self, *, eager: bool) -> str | None:
        """Says why something is left, if it is. `eager` puts nothing off, and waits for other senders."""
        if not spool.waiting(self._home):
            return None
        deadline = time.monotonic() + _TURN_SECONDS
        try:
            while True:
                with files.locked(lock_path(self._home, "shipper"), wait=False) as held:
                    if held:
                        spool_cleanup.tidy(self._home)
                        if problem := self._send_all(eager):
                            self._dropped += spool_cleanup.make_room(self._home)
                        return problem
                if not eager:
                    return None
                if time.monotonic() > deadline:  # senders must not pile up behind a stalled collector
                    return "another process is still sending"
                time.sleep(0.02)
        except OSError as error:
            return f"the spool in {self._home} cannot be used ({error.strerror or error})"

    def _send_all(self, eager: bool) -> str | None:
        """Newest first, so that a run which has just ended does not wait behind a backlog."""
        problem = None
        paths = [path for path in waiting(self._home) if not path.endswith(spool.REPLAY_SUFFIX)]
        for path in sorted(paths, key=spool_cleanup.changed_at, reverse=True):
            if not eager and time.monotonic() < self._refused.get(path, 0):
                continue
            try:
                _ = self._exporter
            except (AgentReplayError, ImportError) as error:
                return str(error).rstrip(".")
            try:
                self._send_file(path, eager)
            except FileNotFoundError:  # a reader of this store has taken it in
                outbox.forget(path)
            except Exception as error:
                if isinstance(error, NotSent) and not isinstance(error, SpansRefused):
                    return str(error)
                self._refused[path] = time.monotonic() + _REFUSED_SECONDS
                problem = problem or str(error).rstrip(".")
        return problem

    def _send_file(self, path: str, eager: bool, *, as_host: bool = False) -> SpoolPosition | None:
        """Gives how far the collector has the file."""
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
                spans = _listed(shipment, SpoolPosition(name, progress.offset), host)
            elif shipment.root:  # a range with no manifest would look like a loss
                break
            self._exporter.send(part for span in spans for part in parts.split(span))
            outbox.save(path, progress := after)
            if shipment.at_end:
                break
        if not file.live and progress.last:
            spool_cleanup.remove(self._home, path, progress.offset)
        return SpoolPosition(name, progress.offset)

    def _send_host(self, root: Span) -> SpoolPosition | None:
        """A request's replay needs what its server had recorded by then, so that goes first."""
        if host := root.attributes.get(names.HOST):
            with suppress(FileNotFoundError):
                path = spool.path_for(self._home, host)
                # A host that is gone was sent to its end.
                return self._send_file(path, True, as_host=True) or (
                    None if os.path.exists(path) else manifests.WHOLE
                )
        return None


def _is_due(path: str) -> bool:
    if sent := spool_cleanup.changed_at(path + outbox.SUFFIX):
        return time.time() - sent >= _LATER_NEWS_SECONDS
    root = spool_reader.first_span(path)
    return root is not None and time.time() - root.start_ns / 1e9 >= _FIRST_NEWS_SECONDS


def _listed(shipment: outbox.Shipment, start: SpoolPosition, host: SpoolPosition | None) -> list[Span]:
    """The spans as the collector will read them, and then their manifest."""
    from ..wire.otlp import protobuf as otlp_protobuf

    assert shipment.root is not None
    marked = (
        replace(s, attributes={names.SHIPPED: manifests.VERSION} | s.attributes) for s in shipment.spans
    )
    spans, after = otlp_protobuf.decode(otlp_protobuf.encode(marked)), shipment.progress
    return [
        *spans,
        manifests.manifest(spans, start, after.offset, last=after.last, host=host, like=shipment.root),
    ]
