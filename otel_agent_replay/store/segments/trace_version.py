"""What is about to be written of one trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...model.span import Span

if TYPE_CHECKING:
    from ...ingest.dialects.parsed_span import ParsedSpan
    from ...ingest.trace_links import TraceLink


@dataclass(slots=True)
class TraceVersion:
    """All that a trace is to hold from now on."""

    spans: list[Span]
    trusted: int  # the machine that may trust it, or 0
    spool_file: str | None = None
    spool_bytes: int | None = None
    # Of other people's tracing.
    ties: "Sequence[TraceLink]" = ()
    run: str | None = None  # the trace that it is stitched to
    members: Sequence[str] = ()  # the traces that are stitched to it
    sightings: "list[ParsedSpan] | None" = None  # its own and theirs
