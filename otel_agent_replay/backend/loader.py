"""Reads runs by name.

Replay starts here, so whatever is slow to import is imported where it is needed.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .. import config
from ..errors import AgentReplayError
from ..model.run import Run
from ..model.span import Span
from ..store.catalog import run_names
from ..store.catalog.catalog import CatalogEntry
from ..store.store import Store
from ..wire import attributes
from ..wire.parts import joined
from .catch_up import catch_up, current_store

if TYPE_CHECKING:
    from ..store.query.results import Parameters, QueryResult
    from ..store.query.search import Conditions
    from ..wire.bundle import Bundle
    from .collector_client import CollectorClient


@dataclass(slots=True)
class LoadedRun:
    """A run's spans, with those that its replay needs."""

    trace_id: str
    spans: list[Span]
    trusted: bool  # it came from this store's own spool, and so did its host and all of `hosted()`
    live: bool
    host: list[Span]  # empty if it has none
    _read_hosted: Callable[[], list[list[Span]]] = field(repr=False, compare=False)

    def __post_init__(self) -> None:
        self.spans, self.host = joined(self.spans), joined(self.host)

    def hosted(self) -> list[list[Span]]:
        """The traces hosted by this run's host, or by this run if it has none, oldest first.

        Those that began after a hosted run may be left out.
        """
        return list(map(joined, self._read_hosted()))

    def bundle(self, *, with_earlier: bool, with_hosted: bool) -> "Bundle":
        from ..wire.bundle import Bundle

        traces = [self.spans, self.host]
        if with_hosted and not self.host:
            traces += self.hosted()
        elif with_earlier and self.host:
            traces += [trace for trace in self.hosted() if _start(trace) < _start(self.spans)]
        return Bundle(self.trace_id, {trace[0].trace_id: trace for trace in traces if trace})

    def weigh_host(self, run: Run) -> None:
        """A request or job is only as whole as the recording of its process."""
        from ..ingest.recorded import loss_around

        if run.host and run.fidelity == "exact" and (loss := loss_around(self.spans, self.host)):
            run.fidelity = "view-only"
            run.gaps.append(loss)


def is_file(name: str) -> bool:
    """Whether a run's name is a path. A stored run comes before a file that is named like one."""
    return os.path.isfile(name) and not run_names.is_name(name)


def remote_client(home: str | None = None) -> "CollectorClient | None":
    """The collector that AGENT_REPLAY_SERVER names, unless a store's folder is given."""
    if home or not config.server():
        return None
    from .connection import connect

    return connect()


def load_stored(name: str, home: str) -> LoadedRun | None:
    with Store(home) as store:
        catch_up(store, quick=True)
        entry = run_names.find(store.catalog, name)
        if entry is None and store.writable:
            catch_up(store)
            entry = run_names.find(store.catalog, name)
        return _from_store(store, entry) if entry else None


def load(name: str, home: str | None = None) -> LoadedRun:
    """`name` is an id, a unique prefix of one, `last`, or the path of a bundle, OTLP file or log."""
    place = home or config.server() or config.home()
    if run_names.is_name(name):
        client = remote_client(home)
        if loaded := _from_server(client, name) if client else load_stored(name, place):
            return loaded
    if os.path.exists(name) and not (run_names.is_name(name) and os.path.isdir(name)):
        return _from_file(name)
    if not (home or config.server()):
        place = config.store() or place
    if name.strip().lower() == "last":
        raise AgentReplayError(f"There is no run in {place} yet. Record one: agent-replay run agent.py")
    raise AgentReplayError(
        f"There is no run {name!r} in {place}, and no such file. `agent-replay ls --all` lists the runs."
    )


def load_run(name: str, home: str | None = None) -> Run:
    return assembled(load(name, home), name)


def load_to_classify(name: str, *, priced: bool) -> Run:
    """As `load_run`, but a log is read fast and held small. It keeps its secrets: send it nowhere."""
    if is_file(name):
        from ..ingest.logs.spans import completed
        from .log_files import LogFile, log_in

        if log := log_in(LogFile(name), to_keep=False):
            return completed(log, priced=priced or log.run.budget_usd is not None)
    return load_run(name)


def assembled(loaded: LoadedRun, name: str = "That") -> Run:
    """The run, assembled and priced."""
    from ..store.segments.derive import run_of

    run = run_of(loaded.spans, live=loaded.live)
    if run is None:
        raise AgentReplayError(f"{name} holds a trace, but no run. Export the run itself.")
    loaded.weigh_host(run)
    return run


def list_runs(wanted: "Conditions", home: str | None = None) -> list[Run]:
    if client := remote_client(home):
        return client.runs(wanted)
    from ..store.query import search

    with current_store(home or config.home()) as store:
        return search.runs(store, wanted)


def query(sql: str, parameters: "Parameters" = None, home: str | None = None) -> "QueryResult":
    if client := remote_client(home):
        return client.query(sql, parameters)
    from ..store.query import engine

    with current_store(home or config.home()) as store:
        try:
            return engine.query(store, lambda _: sql, parameters)
        except engine.BadQuery as error:
            raise engine.sql_error(error) from None


def _from_store(store: Store, entry: CatalogEntry) -> LoadedRun:
    found = store.read(filter(None, [entry.trace_id, entry.host]))
    run, host = found[entry.trace_id], found.get(entry.host or "")
    trusted = all(store.catalog.trusts(stored.entry) for stored in found.values())
    home = store.layout.home

    def hosted() -> list[list[Span]]:
        with Store(home) as reopened:
            entries = reopened.catalog.hosted_by(entry.host or entry.trace_id)
            # An imported trace can claim any host, and must not ride on that host's trust.
            wanted = [each.trace_id for each in entries if reopened.catalog.trusts(each) or not trusted]
            return [stored.spans for stored in reopened.read(wanted).values()]

    live = run.entry.spool_file is not None
    stitched = store.read(member.trace_id for member in store.catalog.stitched_to(entry.trace_id))
    spans = run.spans + [span for member in stitched.values() for span in member.spans]
    return LoadedRun(entry.trace_id, spans, trusted, live, host.spans if host else [], hosted)


def _from_file(path: str) -> LoadedRun:
    from ..wire import bundle

    if os.path.isfile(path) and not bundle.is_bundle(path):
        from .log_files import LogFile, log_in

        if log := log_in(file := LogFile(path), to_keep=True):
            return LoadedRun(log.run.trace_id, file.spans(log), False, False, [], list)
        from .otlp_runs import run_in

        spans, groups = run_in(path)
        return _untrusted(bundle.Bundle(spans[0].trace_id, groups), spans)
    return _unpacked(bundle.read(path))


def _from_server(client: "CollectorClient", name: str) -> LoadedRun | None:
    """Never trusted, since anyone who can reach a collector can forge a run."""
    from ..wire.manifests import arrival
    from .collector_client import NoSuchRun

    try:
        read, is_live = client.bundle(name, with_hosted=False)
    except NoSuchRun:
        return None
    loaded = _unpacked(read)

    def hosted() -> list[list[Span]]:
        return _unpacked(client.bundle(loaded.trace_id, with_earlier=True)[0]).hosted()

    live = is_live or not arrival(loaded.spans).finished
    return LoadedRun(loaded.trace_id, loaded.spans, False, live, loaded.host, hosted)


def _unpacked(read: "Bundle") -> LoadedRun:
    from ..ingest.assemble import is_ours

    spans = read.traces[read.trace_id]
    if not is_ours(spans):  # the other traces were stitched to it
        spans = spans + [span for trace in read.traces.values() if trace is not spans for span in trace]
    return _untrusted(read, spans)


def _start(spans: list[Span]) -> int:
    return min(span.start_ns for span in spans)


def _untrusted(read: "Bundle", spans: list[Span]) -> LoadedRun:
    host = _host_of(spans)

    def hosted() -> list[list[Span]]:
        traces = [trace for trace in read.traces.values() if _host_of(trace) == (host or read.trace_id)]
        return sorted(traces, key=_start)

    return LoadedRun(read.trace_id, spans, False, False, read.traces.get(host or "", []), hosted)


def _host_of(spans: list[Span]) -> str | None:
    return next(
        (str(span.attributes[attributes.HOST]) for span in spans if attributes.HOST in span.attributes), None
    )
