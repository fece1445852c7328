"""`doctor`: what a run holds, what it lacks, and how today differs from the day of its recording."""

import glob
import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any

from ..edits.sources import RecordedSource, sources
from ..model.run import is_logged
from ..record.packages import installed
from ..record.resource import git_commit
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind
from .target import ReplayTarget

_READS = {
    "clock": ("time", "monotonic", "perf_counter"),
    "random": ("random", "bits", "bytes", "seed", "uuid", "library", "temporary"),
    "stdin": ("stdin", "password"),
}
_NAMED = {"variable": "variables", "file": "files", "database": "databases"}


@dataclass(slots=True)
class EnvironmentChange:
    name: str
    recorded: str | None
    today: str | None


@dataclass(slots=True)
class SourceChange:
    path: str
    diff: str | None  # None if the file is missing


@dataclass(slots=True)
class Examination:
    trace_id: str
    id: str
    fidelity: str
    trusted: bool
    folder: str
    steps: dict[str, int]
    reads: dict[str, Any]  # counts of the clock, random and stdin; names of variables, files and databases
    source_files: list[str]
    redactions: list[str]
    gaps: list[str]
    changed_sources: list[SourceChange] = field(default_factory=list)
    changed_packages: list[EnvironmentChange] = field(default_factory=list)
    changed_environment: list[EnvironmentChange] = field(default_factory=list)
    traced: bool = False  # it was rebuilt from other tracing
    logged: bool = False  # it was read from a session log
    proxied: bool = False  # its code was not seen


def examine(subject: ReplayTarget) -> Examination:
    run, folder = subject.run, subject.folder()
    files = sources(subject.host, folder)
    found = Examination(
        run.trace_id,
        run.id,
        run.fidelity,
        subject.loaded.trusted,
        folder,
        dict(Counter(step.kind for step in run.steps)),
        _reads(subject),
        sorted(source.path for source in files),
        run.redactions,
        subject.gaps(),
        [SourceChange(source.path, _diff(source, subject)) for source in files if source.changed],
        traced=subject.rebuilt is not None,
        logged=is_logged(run),
        proxied=subject.is_proxied,
    )
    if subject.interpreters and not (subject.rebuilt or subject.is_proxied or subject.has_node):
        context = subject.context
        python = _today(subject.executable(subject.interpreters[0]))[0]
        found.changed_packages = changed_packages(subject)
        found.changed_environment = _changes(
            {
                "python": (context.get("python"), python or context.get("python")),
                "platform": (context.get("platform"), sys.platform),
                "git commit": (run.git_commit, git_commit(folder)),
            }
        )
        if not context.get("hash_seed"):
            found.gaps.append(
                "The hash seed is unknown, so a set of strings may come out in another order. "
                "Set PYTHONHASHSEED, or record with `agent-replay run`."
            )
    return found


def changed_packages(subject: ReplayTarget) -> list[EnvironmentChange]:
    if subject.has_node:  # whose packages are not recorded
        return []
    recorded, today = (
        dict(subject.context.get("packages", {})),
        _today(subject.executable(subject.interpreters[0]))[1],
    )
    return _changes({name: (recorded.get(name), today.get(name)) for name in sorted(recorded | today)})


def _changes(pairs: dict[str, tuple[str | None, str | None]]) -> list[EnvironmentChange]:
    return [
        EnvironmentChange(name, recorded, today)
        for name, (recorded, today) in pairs.items()
        if recorded != today
    ]


def _today(executable: str) -> tuple[str | None, dict[str, str]]:
    """The version and packages of the Python that a replay would use."""
    if executable == sys.executable:
        return ".".join(map(str, sys.version_info[:3])), installed(sys.path)
    prefix = glob.escape(os.path.dirname(os.path.dirname(executable)))
    return None, installed(glob.glob(f"{prefix}/lib*/python*/*-packages"))


def _reads(subject: ReplayTarget) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(_READS, 0) | {group: set() for group in _NAMED.values()}
    spans = [*subject.loaded.spans, *(subject.host if subject.is_hosted else ())]
    for span in of_kind(spans, "reads"):
        for _, kind, key, _, values in json_attribute(span, names.READS, []):
            if kind in _NAMED and not (kind == "variable" and key.startswith("AGENT_REPLAY_")):  # our own
                found[_NAMED[kind]].update([key] if any(values) else [])
            for group, kinds in _READS.items():
                found[group] += len(values) if kind.partition(" ")[0] in kinds else 0
    return {group: sorted(value) if isinstance(value, set) else value for group, value in found.items()}


def _diff(source: RecordedSource, subject: ReplayTarget) -> str | None:
    """A trace from elsewhere may name any file, so only the project's own are shown."""
    if source.today is None:
        return None
    if not (subject.loaded.trusted or os.path.realpath(source.today_path).startswith(os.getcwd() + os.sep)):
        return ""
    lines = unified_diff(source.recorded.splitlines(), source.redacted_today().splitlines(), n=1, lineterm="")
    return "\n".join(list(lines)[2:])
