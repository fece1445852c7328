"""`doctor`: what a run holds, what it lacks, and how today differs from the day of its recording."""

import glob
import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any, NamedTuple

from ..edits.sources import RecordedSource, sources
from ..installation import installed
from ..model.effect import ReadKind
from ..model.kinds import Kind
from ..model.run import Fidelity, is_logged
from ..record.resource import git_commit
from ..wire import attributes as names
from ..wire.effects import of_kind, read_rows
from .target import ReplayTarget

# Reads that are counted, by the first word of their kind, so that `bits 14` falls under `bits`.
_COUNTED_READS = {
    "clock": (ReadKind.TIME, ReadKind.MONOTONIC, ReadKind.PERF_COUNTER),
    "random": (ReadKind.RANDOM, ReadKind.SEED, ReadKind.UUID, "bits", "bytes", "library", "temporary"),
    "stdin": (ReadKind.STDIN, ReadKind.PASSWORD),
}
# Reads that are listed by name.
_NAMED_READS = {ReadKind.VARIABLE: "variables", ReadKind.FILE: "files", ReadKind.DATABASE: "databases"}


@dataclass(slots=True)
class EnvironmentChange:
    """A version or a setting that differs. None means that it is absent."""

    name: str
    recorded: str | None
    today: str | None


@dataclass(slots=True)
class SourceChange:
    """A source file that differs from its recorded text."""

    path: str
    diff: str | None  # None if the file is missing


@dataclass(slots=True, kw_only=True)
class Examination:
    """What `doctor` found. Its fields are the members of `doctor --json`."""

    trace_id: str
    id: str
    fidelity: Fidelity
    trusted: bool  # this store recorded it
    folder: str
    steps: dict[Kind, int]
    queries: dict[str, int]  # by system
    reads: dict[str, Any]  # counts of the clock, random and stdin; names of variables, files and databases
    source_files: list[str]
    redactions: list[str]
    gaps: list[str]
    changed_sources: list[SourceChange] = field(default_factory=list)
    changed_packages: list[EnvironmentChange] = field(default_factory=list)
    changed_environment: list[EnvironmentChange] = field(default_factory=list)
    traced: bool = False  # it was rebuilt from other tracing
    logged: bool = False  # it was read from a session log
    proxied: bool = False  # it was recorded through the proxy, which sees no code


class _Installation(NamedTuple):
    """The Python that a replay would use."""

    version: str | None  # None unless it is this very Python
    packages: dict[str, str]


def examine(target: ReplayTarget, default_folder: str) -> Examination:
    """Compare a run with its project today, which is in `default_folder` unless the recording says where."""
    run, folder = target.run, target.folder(default_folder)
    files = sources(target.host, folder)
    examination = Examination(
        trace_id=run.trace_id,
        id=run.id,
        fidelity=run.fidelity,
        trusted=target.loaded.trusted,
        folder=folder,
        steps=dict(Counter(step.kind for step in run.steps)),
        queries=_count_queries(target),
        reads=_summarise_reads(target),
        source_files=sorted(source.path for source in files),
        redactions=run.redactions,
        gaps=target.gaps(),
        changed_sources=[
            SourceChange(source.path, _diff(source, folder, trusted=target.loaded.trusted))
            for source in files
            if source.changed
        ],
        traced=target.rebuilt is not None,
        logged=is_logged(run),
        proxied=not target.capabilities.can_replace_code,
    )
    if target.interpreters and target.capabilities.has_packages:
        context = target.context
        examination.changed_packages = changed_packages(target)
        examination.changed_environment = _differing(
            {
                "python": (context.get("python"), _installation(target).version or context.get("python")),
                "platform": (context.get("platform"), sys.platform),
                "git commit": (run.git_commit, git_commit(folder)),
            }
        )
        if not context.get("hash_seed"):
            examination.gaps.append(
                "The hash seed is unknown, so a set of strings may come out in another order. "
                "Set PYTHONHASHSEED, or record with `agent-replay run`."
            )
    return examination


def changed_packages(target: ReplayTarget) -> list[EnvironmentChange]:
    """Return the Python packages that were installed, removed or upgraded since the recording."""
    if not target.capabilities.has_packages:
        return []
    recorded, today = dict(target.context.get("packages", {})), _installation(target).packages
    return _differing({name: (recorded.get(name), today.get(name)) for name in sorted(recorded | today)})


def _differing(pairs: dict[str, tuple[str | None, str | None]]) -> list[EnvironmentChange]:
    return [
        EnvironmentChange(name, recorded, today)
        for name, (recorded, today) in pairs.items()
        if recorded != today
    ]


def _installation(target: ReplayTarget) -> _Installation:
    executable = target.executable(target.interpreters[0])
    if executable == sys.executable:
        return _Installation(".".join(map(str, sys.version_info[:3])), installed(sys.path))
    prefix = glob.escape(os.path.dirname(os.path.dirname(executable)))
    return _Installation(None, installed(glob.glob(f"{prefix}/lib*/python*/*-packages")))


def _count_queries(target: ReplayTarget) -> dict[str, int]:
    queries = (span.attributes for span in of_kind(target.loaded.spans, Kind.QUERY))
    return dict(Counter(str(each.get("db.system.name")) for each in queries if names.BACKGROUND not in each))


def _summarise_reads(target: ReplayTarget) -> dict[str, Any]:
    counts = dict.fromkeys(_COUNTED_READS, 0)
    named: dict[str, set[str]] = {group: set() for group in _NAMED_READS.values()}
    for _, kind, key, _, values in read_rows(target.spans_with_host):
        is_our_setting = kind == ReadKind.VARIABLE and key.startswith("AGENT_REPLAY_")
        is_connection_state = kind == ReadKind.DATABASE and key.startswith(":")
        was_found = any(value and not (isinstance(value, dict) and "errno" in value) for value in values)
        if kind in _NAMED_READS and was_found and not (is_our_setting or is_connection_state):
            named[_NAMED_READS[kind]].add(key)
        for group, first_words in _COUNTED_READS.items():
            if kind.partition(" ")[0] in first_words:
                counts[group] += len(values)
    return {**counts, **{group: sorted(keys) for group, keys in named.items()}}


def _diff(source: RecordedSource, folder: str, *, trusted: bool) -> str | None:
    """Return how a file has changed, or None if it is missing.

    A trace from elsewhere may name any file, so one outside the project gets an empty diff.
    """
    if source.today is None:
        return None
    if not (trusted or os.path.realpath(source.today_path).startswith(os.path.realpath(folder) + os.sep)):
        return ""
    lines = unified_diff(source.recorded.splitlines(), source.redacted_today().splitlines(), n=1, lineterm="")
    return "\n".join(list(lines)[2:])  # without the two lines that name the files
