"""Adds the runs in files to the store."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from .. import config
from ..config.limits import MIB
from ..errors import AgentReplayError
from ..ingest.rebuilt import by_trace
from ..model.run import Run
from ..model.span import Span
from ..store import temporary
from ..store.query import search
from ..store.store import Store
from ..store.writes import intake
from ..wire import bundle
from ..wire.otlp.files import OtlpFile, is_otlp
from .catch_up import current_store
from .loader import remote_client
from .log_files import LogFile
from .redaction import scrub_spans, scrubber_for

_IDS_AT_ONCE = 200
_BATCH_BYTES = 16 * MIB
_BATCH_SPANS = 20_000
_BUNDLE_RATIO = 8  # roughly what its compression saves


@dataclass(slots=True)
class ImportResult:
    runs: list[Run]  # without their steps
    changed: int  # how many of them were new or grew
    other_traces: int  # those that are part of no run
    notes: list[str]


class _BundleFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.notes: list[str] = []

    def parts(self) -> Iterator[tuple[list[Span], int]]:
        spans = [span for trace in bundle.read(self.path).traces.values() for span in trace]
        yield spans, os.path.getsize(self.path) * _BUNDLE_RATIO


_File = _BundleFile | OtlpFile | LogFile
_Part = tuple[list[Span], int]  # with roughly their size


def import_paths(paths: list[str]) -> ImportResult:
    """All the files are checked before any is stored, so a bad one changes nothing."""
    with ExitStack() as copies:
        traces = {file: ids for path in paths for file, ids in _files_at(_rereadable(path, copies))}
        # A sub-agent's file is part of its session's run, unless that file is in turn part of it.
        taken: set[str] = set()
        logs = [file for file in traces if isinstance(file, LogFile)]
        for log in sorted(logs, key=lambda log: -len(log.others)):
            if os.path.realpath(log.path) in taken:
                del traces[log]
            else:
                taken.update(log.others)
        arrived = {key: None for ids in traces.values() for key in ids}
        notes = [note for file in traces for note in file.notes]
        if not arrived:
            where = paths[0] if len(paths) == 1 else "these files"
            nothing = f"There is no span in {where}. Give OTLP traces or logs; metrics are not kept."
            raise AgentReplayError(
                "\n".join([*notes, f"There is no conversation in {where} yet." if logs else nothing])
            )
        return store_batches((part for file in traces for part in file.parts()), arrived, notes)


def store_batches(parts: Iterable[_Part], arrived: dict[str, None], notes: list[str]) -> ImportResult:
    """`arrived` has the ids of the traces, at the latest when the parts have been read."""
    if client := remote_client():
        from .upload import send

        sent: dict[str, Run] = {}
        grown = others = 0
        # Traces whose ids are known go as one, since they may be stitched across batches.
        sendings: Iterable[tuple[Iterable[Span], list[str]]] = (
            [((span for part, _ in parts for span in part), list(arrived))]
            if arrived
            else ((batch, list(by_trace(batch))) for batch in _batches(parts))
        )
        for spans, ids in sendings:
            found, more, other = send(client, spans, ids)
            sent |= {run.trace_id: run for run in found}
            grown, others = grown + more, others + other
        found_ids = {key for run in sent.values() for key in [run.trace_id, *run.aliases]}
        erased = _note_erased([key for key in arrived if key not in found_ids], notes)
        return ImportResult(list(sent.values()), grown, max(others - erased, 0), notes)
    with current_store(config.home(), create=True) as store:
        scrubber = scrubber_for(store.layout)
        touched = {
            trace_id
            for batch in _batches(parts)
            for trace_id in intake.take(store, scrub_spans(scrubber, batch))
        }
        # A trace that is being stitched may change runs until the last batch.
        heads = {key: entry.run or key for key in arrived if (entry := store.catalog.entry(key))}
        wanted = list(dict.fromkeys(heads.values()))
        listed = search.runs(store, search.Conditions(traces=wanted, replays=True)) if wanted else []
    _note_erased([key for key in arrived if key not in heads], notes)
    runs = {run.trace_id: run for run in listed}
    changed = {heads[key] for key in touched if heads.get(key) in runs}
    hosts = {run.host for run in runs.values()}
    others = sum(head not in runs and head not in hosts for head in heads.values())
    return ImportResult([runs[key] for key in wanted if key in runs], len(changed), others, notes)


def _note_erased(missing: list[str], notes: list[str]) -> int:
    if erased := len(erased_among(missing)) if missing else 0:
        notes.append(
            f"Left out {erased:,} trace(s) of runs that were deleted or had expired. This store never takes "
            "those in again, but `show` and `replay` can read the file."
        )
    return erased


def _rereadable(path: str, copies: ExitStack) -> str:
    """A pipe gives its content once, and each file is read twice."""
    if os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):
        return path
    copy = os.path.join(copies.enter_context(temporary.folder()), os.path.basename(path))
    with open(path, "rb") as pipe, open(copy, "wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def _files_at(path: str) -> Iterator[tuple[_File, list[str]]]:
    """Each with the ids of its traces."""
    is_folder = os.path.isdir(path)
    inside = [
        os.path.join(folder, name) for folder, _, held in os.walk(path) for name in held if name[0] != "."
    ]
    is_empty = True
    for name in sorted(filter(os.path.isfile, inside)) if is_folder else [path]:
        file: _File
        if os.path.exists(name) and bundle.is_bundle(name):
            file = _BundleFile(name)
        elif (ids := (log := LogFile(name)).traces()) is not None:
            is_empty = False
            yield log, ids
            continue
        elif is_folder and not is_otlp(name):
            continue
        else:
            file = OtlpFile(name)
        is_empty = False
        yield file, list(dict.fromkeys(span.trace_id for spans, _ in file.parts() for span in spans))
    if is_empty:
        raise AgentReplayError(
            f"There is no bundle in {path}, and no OTLP file or session log. "
            f"`agent-replay export RUN -o FILE{bundle.SUFFIX}` writes a bundle."
        )


def _batches(parts: Iterable[_Part]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for spans, more in parts:
        batch += spans
        size += more
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_SPANS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def erased_among(trace_ids: list[str]) -> set[str]:
    if not (client := remote_client()):
        with Store(config.home()) as store:
            return store.catalog.tombstones.among(trace_ids)
    found: set[str] = set()
    with suppress(AgentReplayError):  # an older collector has erased nothing
        for at in range(0, len(trace_ids), _IDS_AT_ONCE):
            asked = {"traces": ",".join(trace_ids[at : at + _IDS_AT_ONCE])}
            found.update(client.call("GET", "erased", "erased", asked)["erased"])
    return found
