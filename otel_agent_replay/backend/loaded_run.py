"""A run's spans as they were loaded, before they are assembled into a `Run`.

A server or worker process is recorded as one trace, the host. Each request or job that it handles is a
hosted run with a trace of its own, and cannot be replayed without the host's.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Self

from ..model.run import Fidelity, Run
from ..model.span import Span
from ..wire import attributes
from ..wire.parts import joined

if TYPE_CHECKING:
    from ..wire.bundle import Bundle


@dataclass(slots=True)
class LoadedRun:
    """A run's spans, with the related traces that its replay needs."""

    trace_id: str
    spans: list[Span]
    _: KW_ONLY
    trusted: bool = False  # it came from this store's own spool, and so did its host and all of `hosted()`
    live: bool = False  # it is still being recorded
    host: list[Span] = field(default_factory=list)  # empty if it has none
    read_hosted: Callable[[], list[list[Span]]] = field(default=list, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.spans, self.host = joined(self.spans), joined(self.host)

    @classmethod
    def from_bundle(cls, bundle: "Bundle") -> Self:
        """Return a bundle's main run, which is never trusted."""
        from ..ingest.assemble import is_own_format

        spans = bundle.traces[bundle.trace_id]
        if not is_own_format(spans):  # the bundle's other traces were stitched to this one
            spans = spans + [span for trace in bundle.traces.values() if trace is not spans for span in trace]
        return cls.among(bundle.traces, bundle.trace_id, spans)

    @classmethod
    def among(cls, traces: dict[str, list[Span]], trace_id: str, spans: list[Span]) -> Self:
        """Return an untrusted run of `spans`, whose host and hosted runs are looked up in `traces`."""
        host_id = _host_id(spans)

        def read_hosted() -> list[list[Span]]:
            hosted = [trace for trace in traces.values() if _host_id(trace) == (host_id or trace_id)]
            return sorted(hosted, key=_start_ns)

        return cls(trace_id, spans, host=traces.get(host_id or "", []), read_hosted=read_hosted)

    def hosted(self) -> list[list[Span]]:
        """Return the traces hosted by this run's host, or by this run if it has no host, oldest first.

        If this run is itself hosted, the traces that began after it may be left out.
        """
        return list(map(joined, self.read_hosted()))

    def bundle(self, *, with_earlier: bool, with_hosted: bool) -> "Bundle":
        """Return the run and its host as a bundle.

        For a hosted run, `with_earlier` adds those that began before it. For a host, `with_hosted` adds all
        the runs that it hosted.
        """
        from ..wire.bundle import Bundle

        traces = [self.spans, self.host]
        if with_hosted and not self.host:
            traces += self.hosted()
        elif with_earlier and self.host:
            traces += [trace for trace in self.hosted() if _start_ns(trace) < _start_ns(self.spans)]
        return Bundle(self.trace_id, {trace[0].trace_id: trace for trace in traces if trace})

    def mark_host_data_loss(self, run: Run) -> None:
        """Mark a request or job as view-only if the recording of its host process has lost data."""
        from ..ingest.recorded import describe_related_loss

        if (
            run.host
            and run.fidelity == Fidelity.EXACT
            and (loss := describe_related_loss(self.spans, self.host))
        ):
            run.fidelity = Fidelity.VIEW_ONLY
            run.gaps.append(loss)


def _start_ns(spans: list[Span]) -> int:
    return min(span.start_ns for span in spans)


def _host_id(spans: list[Span]) -> str | None:
    return next(
        (str(span.attributes[attributes.HOST]) for span in spans if attributes.HOST in span.attributes), None
    )
