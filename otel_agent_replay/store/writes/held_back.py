"""Keeps the spans of traces that cannot be written for now, so that all other traces go on.

A trace is blocked if its stored version, or that of a trace it is stitched to, is in a segment that cannot
be read. Its new spans wait in the inbox's folder, in a file that is no part of the backlog. The file's name
says what blocked it, so a listing is enough to tell whether another attempt is worthwhile.
"""

import os
import re
import time
import zlib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from ... import config
from ...errors import AgentReplayError, warn
from ...model.span import Span
from ...wire.otlp.signals import OtlpSignal
from ..errors import DamagedSegment, EncryptionMismatch, TooNew
from ..layout import Layout, new_segment_name, segment_of
from ..store import Store
from . import inbox

# Some causes leave no sign when they go away, such as a wrong permission or a release that is too old.
_RETRY_NS = 300 * 10**9
_NAME = re.compile(
    r"(?P<time>[0-9a-f]{16})-[0-9a-f]+_(?P<trace>[0-9a-f]+)_(?P<timing>live|past)"
    r"_(?P<fingerprint>[0-9a-f]{8})_(?P<segment>.*)\.held"
)
_UNREAD_NAME = re.compile(r"(?P<path>.+)\.(?P<time>[0-9a-f]{16})\.unread")

Blocked = dict[str, Exception]
"""The error that kept each trace from being written, by trace id."""


class HeldFile(NamedTuple):
    """A file of spans that are held back. It has none if they wait in the spool instead."""

    request: inbox.InboxRequest
    held_ns: int
    trace_id: str
    may_alert: bool
    fingerprint: str  # of the segment, when the spans were held back
    segment: str  # the one that could not be read, or "" if the cause was another


def write_unblocked(
    store: Store, trace_ids: Collection[str], write: Callable[[list[str]], object]
) -> Blocked:
    """Call `write` for as many of the traces as it accepts, and return the others.

    An error that concerns the whole store, such as a full disk, is raised.
    """
    blocked: Blocked = {}
    groups = [sorted(trace_ids)]
    while groups:
        if not (group := groups.pop()):
            continue
        try:
            write(group)
        except Exception as error:
            if not _is_local(error):
                raise
            segment = _segment_behind(error)
            culprits = {entry.trace_id for entry in store.catalog.entries(group) if entry.segment == segment}
            if culprits or len(group) == 1:
                blocked |= dict.fromkeys(culprits or group, error.with_traceback(None))
                groups.append([trace_id for trace_id in group if trace_id not in blocked])
            else:  # the error does not say which trace it is about, so each half is tried alone
                groups += group[len(group) // 2 :], group[: len(group) // 2]
    return blocked


def hold(store: Store, blocked: Blocked, spans: dict[str, list[Span]], alertable: Collection[str]) -> None:
    """Keep the spans of the blocked traces durably, and warn."""
    if not blocked:
        return
    from ...wire.otlp import protobuf as otlp_protobuf  # protobuf is slow to import

    fingerprints = _fingerprints(store, map(_segment_behind, blocked.values()))
    for trace_id, error in blocked.items():
        segment, timing = _segment_behind(error), "live" if trace_id in alertable else "past"
        name = f"{new_segment_name()}_{trace_id}_{timing}_{fingerprints[segment]}_{segment}.held"
        content = otlp_protobuf.encode(spans.get(trace_id, []))
        inbox.write(store.layout, os.path.join(store.layout.inbox, name), content)
    causes = [_explanation(error) for error in blocked.values()]
    for cause in dict.fromkeys(causes):
        warn(f"New spans of {causes.count(cause):,} trace(s) are held back until they can be stored. {cause}")


def files(layout: Layout, *, urgent: bool = False) -> list[HeldFile]:
    """Return the files that are held back, oldest first."""
    return sorted(
        HeldFile(
            inbox.InboxRequest(path, OtlpSignal.TRACES, size, changed_ns),
            int(name["time"], 16),
            name["trace"],
            name["timing"] == "live",
            name["fingerprint"],
            name["segment"],
        )
        for path, size, changed_ns in layout.objects.listing(layout.inbox, urgent=urgent)
        if (name := _NAME.fullmatch(os.path.basename(path)))
    )


def due(store: Store, held: list[HeldFile]) -> list[HeldFile]:
    """Return the files that are worth another attempt. Those of one trace are always tried together."""
    fingerprints = _fingerprints(store, (file.segment for file in held))
    trace_ids = store.catalog.tombstones.among({file.trace_id for file in held}) | {
        file.trace_id
        for file in held
        if file.fingerprint != fingerprints[file.segment] or _is_long_ago(file.held_ns)
    }
    return [file for file in held if file.trace_id in trace_ids]


def remind(layout: Layout, held: list[HeldFile]) -> None:
    """Warn that spans are still held back, and say what brings them in."""
    for segment in dict.fromkeys(file.segment for file in held):
        count = len({file.trace_id for file in held if file.segment == segment})
        cause = "Storing them failed. Upgrade otel-agent-replay, or report this as a bug."
        if segment:
            cause = (
                f"{layout.file('spans', segment)} cannot be read. Restore it from a backup, or upgrade if a "
                "newer release wrote it. Or, if you can do without its runs, move it out of the store, "
                "then run `agent-replay compact --rebuild`."
            )
        warn(f"New spans of {count:,} trace(s) are still held back. {cause}")


def hold_unread(layout: Layout, request: inbox.InboxRequest) -> None:
    """Take a request that cannot be read out of the backlog, once other collectors have had their chance."""
    if _is_long_ago(request.changed_ns):
        with suppress(FileNotFoundError):
            layout.objects.move(request.path, f"{request.path}.{time.time_ns():016x}.unread")


def retry_unread(layout: Layout, *, remind: bool, at_once: bool) -> None:
    """Put the requests that have been held for a while, or `at_once` all of them, back into the inbox.

    `remind` warns of the others.
    """
    for path in sizes(layout):
        if not (name := _UNREAD_NAME.fullmatch(path)):
            continue
        if at_once or _is_long_ago(int(name["time"], 16)):
            with suppress(FileNotFoundError):
                layout.objects.move(path, name["path"])
        elif remind:
            warn(f"{path} could not be read. Check its permissions, or upgrade if a newer release wrote it.")


def unreadable_requests(layout: Layout) -> list[str]:
    """Return the paths of the requests that cannot be opened, whether or not they have left the backlog."""
    paths = []
    for request in inbox.waiting(layout):
        try:
            inbox.read(layout, request)
        except FileNotFoundError:  # it has been stored, or has just been renamed and is listed below
            continue
        except (TooNew, EncryptionMismatch, OSError, ValueError):
            paths.append(request.path)
    unread = filter(None, map(_UNREAD_NAME.fullmatch, sizes(layout)))
    return paths + [name[0] for name in unread if not name["path"].endswith((".tail", ".held"))]


def sizes(layout: Layout, *, urgent: bool = False) -> dict[str, int]:
    """Return the size of each file that is held back, whether its spans are blocked or it is unread."""
    listed = layout.objects.listing(layout.inbox, urgent=urgent)
    return {path: size for path, size, _ in listed if path.endswith((".held", ".unread"))}


def _is_long_ago(moment_ns: int) -> bool:
    return abs(time.time_ns() - moment_ns) > _RETRY_NS


def _is_local(error: Exception) -> bool:
    """True if the error may concern only some of the traces. One that nobody foresaw counts as such."""
    if isinstance(error, DamagedSegment | TooNew):
        return True
    return not isinstance(error, AgentReplayError | OSError | MemoryError) and not config.strict()


def _segment_behind(error: Exception) -> str:
    return segment_of(error.path) if isinstance(error, DamagedSegment | TooNew) else ""


def _explanation(error: Exception) -> str:
    if isinstance(error, AgentReplayError):
        return str(error)
    return f"Storing them failed ({type(error).__name__}: {error}). Please report this as a bug."


def _fingerprints(store: Store, segments: Iterable[str]) -> dict[str, str]:
    """Return a checksum for each segment, which changes when its file is replaced or it loses a trace."""
    layout = store.layout
    listed = {segment_of(file.path): file[1:] for file in layout.objects.listing(layout.folder("spans"))}
    states = {name: (listed.get(name), len(store.catalog.entries_in(name))) for name in set(segments)}
    return {name: f"{zlib.crc32(repr(state).encode()):08x}" for name, state in states.items()}
