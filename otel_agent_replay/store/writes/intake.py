"""Takes in spans that anyone may have written: from files, and from the collector's inbox."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

from google.protobuf.message import DecodeError

from ...config.limits import MIB
from ...errors import warn
from ...ingest.rebuilt import by_trace
from ...model.span import Span
from ...wire.otlp import logs as otlp_logs
from ...wire.otlp import protobuf as otlp_protobuf
from ..alerts.alert_events import unmark_history
from ..errors import TooNew
from ..layout import Layout
from ..store import Store
from . import inbox
from .writer import from_outside, revise

# A batch becomes one segment, and is in memory some ten times over until then.
_BATCH_BYTES = 8 * MIB
_BATCH_SPANS = 20_000
_AHEAD = 8

_Batch = dict[inbox.InboxRequest, list[Span]]


def take(store: Store, spans: list[Span], *, are_news: bool = False) -> list[str]:
    """Gives the ids of the traces that changed."""
    history, traces = unmark_history(spans), by_trace(spans)
    news = traces.keys() - history if are_news else set()
    return revise(store, traces, lambda trace_id, stored: from_outside(traces[trace_id], stored), news)


def take_inbox(store: Store, between_batches: Callable[[], None], *, wait: bool = True) -> None:
    """All that has been acknowledged by now, or unless `wait` is on, what nobody else is taking.

    A file goes only once its spans are committed.
    """
    for claimed in _claims(store, wait):
        waiting = claimed[::-1]
        held: _Batch = {}
        while waiting:
            held = _take_batch(store, held, waiting)
            if waiting:
                between_batches()


def _claims(store: Store, wait: bool) -> Iterator[list[inbox.InboxRequest]]:
    """Lanes are claimed until they fill a batch, which leaves the others to other collectors.

    The locks only spare work: a request that is taken in twice changes nothing.
    """
    if not store.layout.cluster:
        with store.locked("inbox"):
            yield inbox.waiting(store.layout)
        return
    sizes: dict[str, int] = {}
    for delivery in inbox.waiting(store.layout):
        sizes[delivery.lane] = sizes.get(delivery.lane, 0) + delivery.size
    due, busy = list(sizes), list[str]()
    while due or (wait and busy):
        with ExitStack() as locks:
            lanes: list[str] = []
            if not due:  # it waits with no lane in hand, so no two can wait for each other
                lanes.append(busy.pop(0))
                locks.enter_context(store.locked(f"inbox-{lanes[0]}"))
                due, busy = busy, []
            while due and sum(map(sizes.__getitem__, lanes)) < _BATCH_BYTES:
                lane = due.pop(0)
                is_ours = locks.enter_context(store.locked(f"inbox-{lane}", wait=False))
                (lanes if is_ours else busy).append(lane)
            if lanes:
                yield [delivery for delivery in inbox.waiting(store.layout) if delivery.lane in lanes]


def _take_batch(store: Store, held: _Batch, waiting: list[inbox.InboxRequest]) -> _Batch:
    """Commits what was held and the next of what is waiting, but for what it holds back in turn."""
    fresh: _Batch = {}
    size = count = 0
    while waiting and size < _BATCH_BYTES and count < _BATCH_SPANS:
        store.layout.objects.expect(each.path for each in waiting[: -_AHEAD - 1 : -1])
        if (found := _spans_in(store.layout, delivery := waiting.pop())) is not None:
            fresh[delivery] = found
            size, count = size + delivery.size, count + len(found)
    batch = held | fresh
    later = _just_begun(batch, fresh) if waiting else set()
    if spans := [span for found in batch.values() for span in found if span.trace_id not in later]:
        take(store, spans, are_news=True)
    held = {}
    for delivery, found in batch.items():
        if rest := [span for span in found if span.trace_id in later]:
            held[delivery] = rest
    store.layout.objects.remove(delivery.path for delivery in batch if delivery not in held)
    return held


def _just_begun(batch: _Batch, fresh: _Batch) -> set[str]:
    """Traces that start late in the batch and have no root yet. They would be written twice."""
    late: set[inbox.InboxRequest] = set()
    size = count = 0
    for delivery, found in reversed(fresh.items()):
        size, count = size + delivery.size, count + len(found)
        if size > _BATCH_BYTES // 2 or count > _BATCH_SPANS // 2:
            break
        late.add(delivery)
    due = {
        span.trace_id
        for delivery, found in batch.items()
        for span in found
        if span.parent_id is None or delivery not in late
    }
    return {span.trace_id for delivery in late for span in batch[delivery]} - due


def _spans_in(layout: Layout, delivery: inbox.InboxRequest) -> list[Span] | None:
    try:
        decode = otlp_protobuf.decode_leniently if delivery.signal == "traces" else otlp_logs.decode_leniently
        return decode(inbox.read(layout, delivery))[0]
    except FileNotFoundError:  # another process has taken it in
        return None
    except TooNew as error:
        warn(str(error))
    except (DecodeError, ValueError, RecursionError) as error:
        layout.objects.move(delivery.path, delivery.path + ".damaged")
        warn(f"{delivery.path} is damaged ({error}). It was set aside with the ending .damaged.")
    return None
