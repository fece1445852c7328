"""Writes a run to a file: a bundle, OTLP, or a DuckDB database."""

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .. import __version__
from ..admin.backend import audit_export
from ..backend.loaded_run import LoadedRun
from ..backend.loader import load
from ..errors import AgentReplayError
from ..model.span import Span
from ..wire import bundle, encryption
from ..wire.files import save_file
from .remaining_secrets import without_remaining_secrets

_ContentBuilder = Callable[[LoadedRun, dict[str, list[Span]], str], Iterable[bytes]]


@dataclass(slots=True)
class ExportResult:
    """What was written to the file."""

    trace_id: str
    traces: dict[str, list[Span]]  # all that the file holds, the run's own included
    size: int  # in bytes
    live: bool  # the run is still being recorded


def export(
    name: str, path: str, export_format: str, *, with_earlier: bool = False, encrypt: bool = False
) -> ExportResult:
    """Write a run as `bundle`, `otlp` or `duckdb`.

    A request or job is written with its host process, and a host with the runs that it hosted.
    """
    key = encryption.configured() if encrypt else None
    if encrypt and not key:
        raise AgentReplayError(
            f"--encrypt needs a key, which `agent-replay keygen` makes. {encryption.SET_KEY_ADVICE}"
        )
    loaded = load(name)
    traces = without_remaining_secrets(loaded.bundle(with_earlier=with_earlier, with_hosted=True).traces)
    builders: dict[str, _ContentBuilder] = {
        "bundle": functools.partial(_bundle_content, key=key),
        "otlp": _otlp_content,
        "duckdb": _duckdb_content,
    }
    build_content = builders[export_format]
    audit_export(name, loaded.trace_id, export_format)
    size = save_file(path, build_content(loaded, traces, path))
    return ExportResult(loaded.trace_id, traces=traces, size=size, live=loaded.live)


def _bundle_content(
    loaded: LoadedRun, traces: dict[str, list[Span]], _: str, key: encryption.Key | None
) -> Iterable[bytes]:
    return [bundle.encode(bundle.Bundle(loaded.trace_id, traces, key), f"otel-agent-replay {__version__}")]


def _otlp_content(loaded: LoadedRun, traces: dict[str, list[Span]], path: str) -> Iterable[bytes]:
    from ..store.segments.derive import run_of
    from . import otlp

    messages = (each for spans in traces.values() for each in otlp.messages(spans, run_of(spans, live=False)))
    if path.lower().endswith(".jsonl"):
        return otlp.as_json_lines(messages)
    # Concatenated protobuf messages parse as one message, so they need no framing.
    return otlp.as_json(messages) if path.lower().endswith(".json") else messages


def _duckdb_content(loaded: LoadedRun, traces: dict[str, list[Span]], path: str) -> Iterable[bytes]:
    from ..store.query.standalone import database_of

    if os.path.exists(f"{path}.wal"):  # DuckDB would apply this write-ahead log to the new file
        raise AgentReplayError(
            f"{path} is open in another program, or {path}.wal was left. Choose another path."
        )
    return database_of([(spans, loaded.live and key == loaded.trace_id) for key, spans in traces.items()])
