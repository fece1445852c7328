"""`import --discover`: finds coding agents' logs, and imports those that have changed."""

import glob
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .. import __version__, config
from ..errors import AgentReplayError
from ..model.span import Span
from ..wire import store_key
from .importer import ImportResult, store_batches
from .log_files import LogFile

VERSION = 1
_MEMORY = "discovered.json"


def places() -> dict[str, list[str]]:
    """Each tool's folder, and the patterns of its logs there."""

    def home(variable: str, usual: str) -> str:
        return os.path.abspath(os.path.expanduser(os.environ.get(variable, "").strip() or usual))

    found: dict[str, list[str]] = {}
    claude = ["projects/*/*.jsonl"]
    for folder, patterns in [
        (home("CLAUDE_CONFIG_DIR", "~/.claude"), claude),
        (home("CLAUDE_CONFIG_DIR", "~/.config/claude"), claude),
        (
            home("CODEX_HOME", "~/.codex"),
            [f"{part}sessions/**/*.jsonl{end}" for part in ("", "archived_") for end in ("", ".zst")],
        ),
        (home("COPILOT_HOME", "~/.copilot"), ["session-state/*/events.jsonl", "session-state/*.jsonl"]),
        (os.path.abspath(".loop"), ["*.ltf.jsonl"]),
    ]:
        found.setdefault(folder, []).extend(patterns)
    return found


def discover() -> ImportResult:
    """A log that cannot be read is reported, and does not stop the others."""
    folders = places()
    paths = sorted(
        {
            os.path.realpath(os.path.join(folder, name))
            for folder, patterns in folders.items()
            for pattern in patterns
            for name in glob.glob(pattern, root_dir=folder, recursive=True)
            if not os.path.basename(name).startswith("agent-")  # read with their session
        }
    )
    if not paths:
        return ImportResult([], 0, 0, [f"There is no session log in {', '.join(folders)}."])
    memory = _remembered()
    unchanged = _unchanged(memory, paths)
    seen = {path: memory[path] for path in unchanged}
    taken = {other for entry in seen.values() for other in entry["files"][1:]}
    notes = [f"{len(unchanged):,} log(s) had not changed since the last time."] if unchanged else []
    arrived: dict[str, None] = {}

    def parts() -> Iterator[tuple[list[Span], int]]:
        for path in (path for path in paths if path not in seen and path not in taken):
            file, traces, before = (
                LogFile(path),
                [],
                _marks([path, *memory.get(path, {}).get("files", [])[1:]]),
            )
            try:
                for spans, size in file.parts():
                    if len(spans) > 2:  # it has a step
                        traces.append(spans[0].trace_id)
                        yield spans, size
            except AgentReplayError as error:
                notes.append(str(error))
                continue
            notes.extend(file.notes)
            taken.update(file.others)
            arrived.update(dict.fromkeys(traces))
            marks = _marks([path, *file.others])
            # What changed during the reading is read again the next time.
            marks |= {key: mark for key, mark in before.items() if key in marks}
            seen[path] = {"files": [path, *file.others], "marks": marks}

    config.redaction_patterns()  # a bad pattern is the fault of no log
    imported = store_batches(parts(), arrived, notes)
    _remember(seen)
    return imported


def _marks(paths: list[str]) -> dict[str, list[int] | None]:
    """Of a log's files, and of the folder where Claude Code adds those of sub-agents."""
    found: dict[str, list[int] | None] = {}
    for path in [*paths, os.path.join(paths[0].removesuffix(".jsonl"), "subagents")]:
        found[path] = None
        with suppress(OSError):
            status = os.stat(path)
            found[path] = [status.st_size, status.st_mtime_ns]
    return found


def _unchanged(memory: dict[str, Any], paths: list[str]) -> list[str]:
    return [
        path for path in paths if path in memory and _marks(memory[path]["files"]) == memory[path]["marks"]
    ]


def _key() -> list[Any]:
    """Another collector has seen none of the logs, and another release may read more from them."""
    return [VERSION, __version__, config.server()]


def _remembered() -> dict[str, Any]:
    with (
        suppress(OSError, ValueError, LookupError, TypeError, AttributeError),
        open(os.path.join(config.home(), _MEMORY), "rb") as file,
    ):
        memory = json.loads(store_key.opened(config.home(), _MEMORY, file.read()))
        if memory["for"] == _key():
            return {
                path: {"files": [path, *map(str, entry["files"][1:])], "marks": entry["marks"]}
                for path, entry in memory["logs"].items()
            }
    return {}


def _remember(seen: dict[str, Any]) -> None:
    from ..wire.files import save_file

    os.makedirs(config.home(), 0o700, exist_ok=True)
    memory = json.dumps({"for": _key(), "logs": seen}).encode()
    save_file(os.path.join(config.home(), _MEMORY), [store_key.sealed(config.home(), _MEMORY, memory)])
