"""Groups spans into requests that are small enough for any collector's default limits."""

from collections.abc import Iterable, Iterator

from ...config.limits import MIB
from ...model.span import Span
from ..lossless_json import dumps

# A quarter of gRPC's default, which leaves room for a collector on the way to merge a few.
REQUEST_BYTES = 1 * MIB

_OVERHEAD_BYTES = 256  # an allowance for a span's ids, times and framing


def batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Yield the spans in order, in lists of about `REQUEST_BYTES` at most. A larger span goes alone."""
    batch: list[Span] = []
    batch_size = 0
    for span in spans:
        content = [
            span.name,
            span.status_message,
            span.attributes,
            [event.attributes for event in span.events],
        ]
        span_size = len(dumps(content).encode()) + _OVERHEAD_BYTES
        if batch and batch_size + span_size > REQUEST_BYTES:
            yield batch
            batch, batch_size = [], 0
        batch.append(span)
        batch_size += span_size
    if batch:
        yield batch
