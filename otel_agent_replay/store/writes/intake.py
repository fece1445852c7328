"""Stores untrusted spans: those from imported files, and those in the collector's inbox."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from google.protobuf.message import DecodeError

from ...config.limits import MIB
from ...errors import warn
from ...ingest.rebuilt import spans_by_trace
from ...model.span import Span
from ...wire.otlp import logs as otlp_logs
from ...wire.otlp import protobuf as otlp_protobuf
from ...wire.otlp.signals import OtlpSignal
from ..alerts.alert_events import strip_import_marks
from ..errors import EncryptionMismatch, TooNew
from ..layout import Layout
from ..segments.pieced_text import PiecePool
from ..store import Store
from . import held_back, inbox, tails
from .writer import merge_untrusted_spans, rewrite_traces

# A batch becomes one segment. Until then it takes about ten times its size in memory.
_BATCH_BYTES = 8 * MIB
_BATCH_SPANS = 20_000
_PREFETCHED_REQUESTS = 8
_FOLLOW_SECONDS = 3  # how long a pass takes in new requests too, while readers may be waiting for it

_Batch = dict[inbox.InboxRequest, list[Span]]


def store_spans(store: Store, spans: list[Span], *, may_alert: bool = False) -> list[str]:
    """Store spans, and return the ids of the traces that changed.

    `may_alert` lets their failures raise alerts. The spans of a trace that cannot be written, as when its
    segment is damaged, are held back durably.
    """
    if not spans:
        return []
    imported, traces = strip_import_marks(spans), spans_by_trace(spans)
    alertable = traces.keys() - imported if may_alert else set()
    changed: list[str] = []

    def write(trace_ids: list[str]) -> None:
        changed.extend(
            rewrite_traces(
                store,
                trace_ids,
                lambda trace_id, stored: merge_untrusted_spans(traces[trace_id], stored),
                alertable=alertable,
            )
        )

    held_back.hold(store, held_back.write_unblocked(store, traces, write), traces, alertable)
    return list(dict.fromkeys(changed))


def retry_held(store: Store, held: list[held_back.HeldFile]) -> None:
    """Try again to store spans that were held back. Those that are still blocked get a new file."""
    for may_alert in True, False:
        waiting = [file.request for file in reversed(held) if file.may_alert == may_alert]
        while waiting:
            batch = _read_batch(store.layout, waiting)
            store_spans(store, [span for spans in batch.values() for span in spans], may_alert=may_alert)
            store.layout.objects.remove(request.path for request in batch)


def drain_inbox(store: Store, between_batches: Callable[[], None], *, wait: bool = True) -> None:
    """Store every request that has been acknowledged so far.

    With `wait` off, as in a collector, the lanes that another process is working on are skipped, and a
    burst of requests is followed for a while. A file is deleted only after its spans are committed.
    """
    for claimed in _claim_requests(store, wait=wait):
        waiting = claimed[::-1]  # a stack, with the oldest on top
        deferred: _Batch = {}
        follow_until = 0 if wait or store.layout.cluster else time.monotonic() + _FOLLOW_SECONDS
        while waiting:
            if time.monotonic() < follow_until:
                burst = _burst_after(store.layout, claimed)
                claimed, waiting = claimed + burst, burst[::-1] + waiting
            deferred = _store_batch(store, deferred, waiting)
            if waiting:
                between_batches()


def fold_tails(store: Store, by_trace: dict[str, list[tails.Tail]], *, wait: bool) -> None:
    """Rewrite each trace with the spans of its tails, and then delete those.

    With `wait` off, a trace is skipped if another process may be folding it. The lock only saves work.
    """
    layout = store.layout
    for trace_id, trace_tails in by_trace.items():
        with store.locked(f"tails-{int(trace_id, 16) % inbox.LANES}", wait=wait) as has_lock:
            if not has_lock:
                continue
            pool = PiecePool()  # the tails of a conversation repeat its history
            decoded = {
                tail.request.path: list(map(pool.share, spans))
                for tail in trace_tails
                if (spans := _decode(layout, tail.request)) is not None
            }
            store_spans(store, [span for spans in decoded.values() for span in spans], may_alert=True)
            layout.objects.remove(decoded)


def _claim_requests(store: Store, *, wait: bool) -> Iterator[list[inbox.InboxRequest]]:
    """Yield lists of requests, holding the locks of their lanes until the next list is asked for.

    Only enough lanes to fill a batch are locked at once, which leaves the rest to other collectors. The
    locks only save work: storing a request twice changes nothing.
    """
    if not store.layout.cluster:
        with store.locked("inbox"):
            yield inbox.waiting(store.layout)
        return
    sizes: dict[str, int] = {}
    for request in inbox.waiting(store.layout):
        sizes[request.lane] = sizes.get(request.lane, 0) + request.size
    untried, busy = list(sizes), list[str]()
    while untried or (wait and busy):
        with ExitStack() as locks:
            lanes: list[str] = []
            # Block only while holding no other lane, so that two processes cannot deadlock.
            if not untried:
                lanes.append(busy.pop(0))
                locks.enter_context(store.locked(f"inbox-{lanes[0]}"))
                untried, busy = busy, []
            while untried and sum(sizes[lane] for lane in lanes) < _BATCH_BYTES:
                lane = untried.pop(0)
                if locks.enter_context(store.locked(f"inbox-{lane}", wait=False)):
                    lanes.append(lane)
                else:
                    busy.append(lane)
            if lanes:
                yield [request for request in inbox.waiting(store.layout) if request.lane in lanes]


def _burst_after(layout: Layout, claimed: list[inbox.InboxRequest]) -> list[inbox.InboxRequest]:
    """Return the requests that have arrived since these, if they are many.

    A pass that ends in the middle of a burst stores unfinished traces, which the next must write again.
    """
    known = {request.path for request in claimed}
    arrived = [request for request in inbox.waiting(layout) if request.path not in known]
    return arrived if sum(request.size for request in arrived) >= _BATCH_BYTES // 2 else []


def _store_batch(store: Store, deferred: _Batch, waiting: list[inbox.InboxRequest]) -> _Batch:
    """Commit the deferred spans and the next batch from `waiting`.

    Return the spans that are deferred in turn.
    """
    fresh = _read_batch(store.layout, waiting)
    batch = deferred | fresh
    deferred_traces = _incomplete_traces(batch, fresh) if waiting else set()
    if spans := [
        span
        for request_spans in batch.values()
        for span in request_spans
        if span.trace_id not in deferred_traces
    ]:
        store_spans(store, tails.divert(store, spans), may_alert=True)
    deferred = {}
    for request, request_spans in batch.items():
        if rest := [span for span in request_spans if span.trace_id in deferred_traces]:
            deferred[request] = rest
    store.layout.objects.remove(request.path for request in batch if request not in deferred)
    return deferred


def _read_batch(layout: Layout, waiting: list[inbox.InboxRequest]) -> _Batch:
    """Take enough requests to fill a batch from the end of `waiting`, and decode them."""
    batch: _Batch = {}
    size = count = 0
    while waiting and size < _BATCH_BYTES and count < _BATCH_SPANS:
        layout.objects.expect(upcoming.path for upcoming in reversed(waiting[-_PREFETCHED_REQUESTS:]))
        request = waiting.pop()
        if (request_spans := _decode(layout, request)) is not None:
            batch[request] = request_spans
            size, count = size + request.size, count + len(request_spans)
    return batch


def _incomplete_traces(batch: _Batch, fresh: _Batch) -> set[str]:
    """Return the traces that start late in the batch and have no root span yet.

    More of their spans are probably in the next batch, so storing them here would write them twice.
    """
    late: set[inbox.InboxRequest] = set()
    size = count = 0
    for request, request_spans in reversed(fresh.items()):
        size, count = size + request.size, count + len(request_spans)
        if size > _BATCH_BYTES // 2 or count > _BATCH_SPANS // 2:
            break
        late.add(request)
    not_new = {
        span.trace_id
        for request, request_spans in batch.items()
        for span in request_spans
        if span.parent_id is None or request not in late
    }
    return {span.trace_id for request in late for span in batch[request]} - not_new


def _decode(layout: Layout, request: inbox.InboxRequest) -> list[Span] | None:
    """Decode a request. Return None if it is gone or cannot be read."""
    try:
        decode = (
            otlp_protobuf.decode_leniently
            if request.signal == OtlpSignal.TRACES
            else otlp_logs.decode_leniently
        )
        return decode(inbox.read(layout, request))[0]
    except FileNotFoundError:  # another process has stored it
        return None
    except (TooNew, EncryptionMismatch, OSError) as error:
        warn(f"A request is left out until it can be read. {error}")
        held_back.hold_unread(layout, request)
    except (DecodeError, ValueError, RecursionError) as error:
        layout.objects.move(request.path, request.path + ".damaged")
        warn(f"{request.path} is damaged ({error}). It was set aside with the ending .damaged.")
    return None
