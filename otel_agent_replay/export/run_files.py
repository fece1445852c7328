"""Writes a run to a file: a bundle, OTLP, or a DuckDB database."""

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .. import __version__
from ..admin.audit.operations import exported
from ..backend.loader import LoadedRun, load
from ..errors import AgentReplayError
from ..model.span import Span
from ..wire import bundle, encryption
from ..wire.files import save_file

_Writer = Callable[[LoadedRun, dict[str, list[Span]], str], Iterable[bytes]]


@dataclass(slots=True)
class ExportResult:
    trace_id: str
    traces: int
    size: int
    live: bool


def export(
    name: str, path: str, form: str, *, with_earlier: bool = False, encrypt: bool = False
) -> ExportResult:
    """A hosted run takes its host along, and a host takes the runs that it hosted."""
    key = encryption.configured() if encrypt else None
    if encrypt and not key:
        raise AgentReplayError(
            f"--encrypt needs a key, which `agent-replay keygen` makes. {encryption.HOW_TO_GIVE}"
        )
    loaded = load(name)
    traces = loaded.bundle(with_earlier=with_earlier, with_hosted=True).traces
    writers: dict[str, _Writer] = {
        "bundle": functools.partial(_bundle, key=key),
        "otlp": _otlp,
        "duckdb": _duckdb,
    }
    write = writers[form]
    exported(name, loaded.trace_id, form)
    return ExportResult(
        loaded.trace_id, len(traces), save_file(path, write(loaded, traces, path)), loaded.live
    )


def _bundle(
    loaded: LoadedRun, traces: dict[str, list[Span]], _: str, key: encryption.Key | None
) -> Iterable[bytes]:
    return [bundle.encode(bundle.Bundle(loaded.trace_id, traces, key), f"otel-agent-replay {__version__}")]


def _otlp(loaded: LoadedRun, traces: dict[str, list[Span]], path: str) -> Iterable[bytes]:
    from ..store.segments.derive import run_of
    from . import otlp

    messages = (each for spans in traces.values() for each in otlp.messages(spans, run_of(spans, live=False)))
    if path.lower().endswith(".jsonl"):
        return otlp.as_json_lines(messages)
    # Protobuf messages that are joined read as one.
    return otlp.as_json(messages) if path.lower().endswith(".json") else messages


def _duckdb(loaded: LoadedRun, traces: dict[str, list[Span]], path: str) -> Iterable[bytes]:
    from ..store.query.standalone import database_of

    if os.path.exists(f"{path}.wal"):  # DuckDB would apply it to the new file
        raise AgentReplayError(
            f"{path} is open in another program, or {path}.wal was left. Choose another path."
        )
    return database_of([(spans, loaded.live and key == loaded.trace_id) for key, spans in traces.items()])
