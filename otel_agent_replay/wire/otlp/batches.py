"""Groups spans into requests that any collector's default limits admit."""

from collections.abc import Iterable, Iterator

from ...config.limits import MIB
from ...model.span import Span
from ..jsontext import dumps

# A quarter of gRPC's default, which leaves room for a collector on the way to merge a few.
REQUEST_BYTES = 1 * MIB

_OVERHEAD_BYTES = 256


def batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for span in spans:
        content = [
            span.name,
            span.status_message,
            span.attributes,
            [event.attributes for event in span.events],
        ]
        more = len(dumps(content).encode()) + _OVERHEAD_BYTES
        if batch and size + more > REQUEST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(span)
        size += more
    if batch:
        yield batch
