"""`import --discover`: finds coding agents' session logs, and imports those that have changed."""

import glob
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from .. import __version__, config
from ..errors import AgentReplayError
from ..wire import store_key
from .import_batches import ImportResult, SizedSpans
from .importer import import_chunks
from .log_files import LogFile

VERSION = 1  # of the state file
_STATE_FILE = "discovered.json"
_SPANS_OF_EMPTY_SESSION = 2

_FileStamps = dict[str, list[int] | None]
"""The size and modification time of each path, or None where it does not exist."""


class _ImportedLog(TypedDict):
    """What the state file holds about a log that was imported."""

    files: list[str]  # the log itself, and then its sub-agents' logs
    marks: _FileStamps


def log_folders() -> dict[str, list[str]]:
    """Return each coding agent's folder, with the glob patterns of its logs there."""

    def folder_from(variable: str, default: str) -> str:
        return os.path.abspath(os.path.expanduser(os.environ.get(variable, "").strip() or default))

    claude = ["projects/*/*.jsonl"]
    codex = [f"{prefix}sessions/**/*.jsonl{end}" for prefix in ("", "archived_") for end in ("", ".zst")]
    copilot = ["session-state/*/events.jsonl", "session-state/*.jsonl"]
    folders: dict[str, list[str]] = {}
    for folder, patterns in [
        (folder_from("CLAUDE_CONFIG_DIR", "~/.claude"), claude),
        (folder_from("CLAUDE_CONFIG_DIR", "~/.config/claude"), claude),
        (folder_from("CODEX_HOME", "~/.codex"), codex),
        (folder_from("COPILOT_HOME", "~/.copilot"), copilot),
        (os.path.abspath(".loop"), ["*.ltf.jsonl"]),
    ]:
        folders.setdefault(folder, []).extend(patterns)
    return folders


def discover() -> ImportResult:
    """Import the new and changed logs. One that cannot be read is reported, and does not stop the others."""
    folders = log_folders()
    paths = sorted(
        {
            os.path.realpath(os.path.join(folder, name))
            for folder, patterns in folders.items()
            for pattern in patterns
            for name in glob.glob(pattern, root_dir=folder, recursive=True)
            if not os.path.basename(name).startswith("agent-")  # a sub-agent's log is read with its session
        }
    )
    if not paths:
        return ImportResult(notes=[f"There is no session log in {', '.join(folders)}."])
    previous = _load_state()
    up_to_date = {
        path: previous[path] for path in paths if path in previous and _is_unchanged(previous[path])
    }
    included = {path for log in up_to_date.values() for path in log["files"][1:]}
    notes = [f"{len(up_to_date):,} log(s) had not changed since the last time."] if up_to_date else []
    trace_ids: dict[str, None] = {}

    def read_changed_logs() -> Iterator[SizedSpans]:
        for path in paths:
            if path in up_to_date or path in included:
                continue
            file, file_trace_ids = LogFile(path), []
            stamps_before = _stamps(previous[path]["files"] if path in previous else [path])
            try:
                for spans, size in file.parts():
                    if len(spans) > _SPANS_OF_EMPTY_SESSION:
                        file_trace_ids.append(spans[0].trace_id)
                        yield spans, size
            except AgentReplayError as error:
                notes.append(str(error))
                continue
            notes.extend(file.notes)
            included.update(file.included_paths)
            trace_ids.update(dict.fromkeys(file_trace_ids))
            files = [path, *file.included_paths]
            # Prefer the stamps from before the reading, so that a file that grew meanwhile is read again.
            stamps = {name: stamps_before.get(name, stamp) for name, stamp in _stamps(files).items()}
            up_to_date[path] = _ImportedLog(files=files, marks=stamps)

    config.redaction_patterns()  # fail on a bad pattern here, or every log would be blamed for it
    result = import_chunks(read_changed_logs(), trace_ids, notes)
    _save_state(up_to_date)
    return result


def _stamps(files: list[str]) -> _FileStamps:
    """Return the stamps of a log's files, and of the folder where Claude Code adds sub-agents' logs."""
    stamps: _FileStamps = {}
    for path in [*files, os.path.join(files[0].removesuffix(".jsonl"), "subagents")]:
        stamps[path] = None
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = [status.st_size, status.st_mtime_ns]
    return stamps


def _is_unchanged(log: _ImportedLog) -> bool:
    return _stamps(log["files"]) == log["marks"]


def _state_key() -> list[int | str]:
    """Return what the saved state is valid for.

    Another collector has received none of the logs, and another release may read more from them.
    """
    return [VERSION, __version__, config.server()]


def _load_state() -> dict[str, _ImportedLog]:
    """Return the logs imported earlier, by path. A missing, damaged or outdated file counts as empty."""
    with (
        suppress(OSError, ValueError, LookupError, TypeError, AttributeError),
        open(os.path.join(config.home(), _STATE_FILE), "rb") as file,
    ):
        state = json.loads(store_key.decrypt_file(config.home(), _STATE_FILE, file.read()))
        if state["for"] == _state_key():
            return {
                path: _ImportedLog(files=[path, *map(str, log["files"][1:])], marks=log["marks"])
                for path, log in state["logs"].items()
            }
    return {}


def _save_state(logs: dict[str, _ImportedLog]) -> None:
    from ..wire.files import save_file

    home = config.home()
    os.makedirs(home, 0o700, exist_ok=True)
    state = json.dumps({"for": _state_key(), "logs": logs}).encode()
    save_file(os.path.join(home, _STATE_FILE), [store_key.encrypt_file(home, _STATE_FILE, state)])
