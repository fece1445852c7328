"""The next version of a trace, before it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...model.span import Span

if TYPE_CHECKING:
    from ...ingest.dialects.parsed_span import ParsedSpan
    from ...ingest.link_pairs import TraceLink


@dataclass(slots=True)
class TraceVersion:
    """Everything that a trace will hold once the write commits."""

    spans: list[Span]
    trusted: int  # the number of the machine that may trust it, or 0
    spool_file: str | None = None  # this and `spool_bytes` are set while it is being recorded
    spool_bytes: int | None = None
    # The rest is only set for third-party tracing, by `writes.linked_traces`.
    ties: "Sequence[TraceLink]" = ()
    run: str | None = None  # the leading trace that it is stitched to
    members: Sequence[str] = ()  # the traces that are stitched to it
    parsed_spans: "list[ParsedSpan] | None" = None  # its own and those of its members
