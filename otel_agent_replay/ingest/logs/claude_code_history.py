"""Finds the records that a Claude Code log copied from another session, so that they count only once.

A branch marks its copies with `forkedFrom`, and a resumed session keeps the earlier session's id on them.
`--fork-session` leaves no mark, so its copies are found by comparing the log with those beside it.
"""

import math
import os
import re
import struct
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache
from typing import NamedTuple

from ...errors import AgentReplayError
from ...providers.loose_json import JsonObject, as_object, as_text
from .source import LogSource

CONVERSATION_TYPES = ("assistant", "user", "system")

_SESSION_FILE = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl")
_CLOCK_SLACK_SECONDS = 2  # some file systems round a file's times
_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _BTIME_OFFSET = -100, 0x800, 256, 80  # from Linux's statx(2)


class CopiedHistory:
    """Tells which of one log's records another log in its folder counts."""

    def __init__(self, path: str) -> None:
        folder, name = os.path.split(os.path.abspath(path))
        named = _SESSION_FILE.fullmatch(name)
        self.own_id = named[1] if named else None  # known if the file has the name that Claude Code gave it
        self._logs: dict[str, _SessionLog] = {}
        with suppress(OSError):
            self._logs = _session_logs(folder, tuple(os.listdir(folder))) if named else {}
        own = self._logs.get(self.own_id or "")
        originals = [log for log in self._logs.values() if own and log is not own and own.is_fork_of(log)]
        self._inherited = {key for log in originals for key in log.unmarked_records}

    def holds(self, record: JsonObject) -> bool:
        if _is_resumed(record, self.own_id, self._logs):
            return True
        return bool(self._inherited) and _key(record) in self._inherited


class _RecordKey(NamedTuple):
    """What a record and its copy have in common."""

    timestamp: str
    id: str  # of the model's message, or else of the record


class _Opening(NamedTuple):
    """How a log starts."""

    first_answer: _RecordKey
    time: float  # of that answer
    is_midway: bool  # True if it starts at a compaction, as the fork of a compacted session does


class _SessionLog:
    """One of the logs in a folder, which is read only as far as a comparison needs."""

    def __init__(self, path: str, session_id: str, sessions_in_folder: Container[str]) -> None:
        self._path, self._id, self._sessions_in_folder = path, session_id, sessions_in_folder
        self._modified = os.path.getmtime(path)

    def is_fork_of(self, other: "_SessionLog") -> bool:
        """True if the other log has this one's first answer too, and is the older of the two."""
        own = self._opening
        if own is None or other._modified < own.time - _CLOCK_SLACK_SECONDS or other._opening is None:
            return False
        if own.first_answer == other._opening.first_answer:
            return (other._began, other._id) < (self._began, self._id)
        return own.is_midway and other._opening.time < own.time and own.first_answer in other.unmarked_records

    @cached_property
    def unmarked_records(self) -> set[_RecordKey]:
        """The keys of the records that are not marked as copies."""
        return {
            _key(record)
            for record in self._conversation()
            if not (record.get("forkedFrom") or _is_resumed(record, self._id, self._sessions_in_folder))
        }

    @cached_property
    def _began(self) -> float:
        """When the file was created, which tells an original from its fork however they grow later.

        If the file is a later copy, or that time is unknown, the time of its last record stands in.
        """
        last_record = max((_seconds(key.timestamp) for key in self.unmarked_records), default=math.inf)
        return min(_creation_time(self._path), last_record)

    @cached_property
    def _opening(self) -> _Opening | None:
        """None if the log has no answer yet, or one that cannot be identified."""
        is_midway = False
        for record in self._conversation():
            is_midway |= bool(record.get("isCompactSummary"))
            if record["type"] == "assistant":
                key = _key(record)
                return _Opening(key, _seconds(key.timestamp), is_midway) if all(key) else None
        return None

    def _conversation(self) -> Iterator[JsonObject]:
        """Yield the log's messages as far as it can be read. Any damage is reported when it is imported."""
        with suppress(AgentReplayError):
            for record in LogSource(self._path).records():
                if record.get("type") in CONVERSATION_TYPES:
                    yield record


@lru_cache(maxsize=4)
def _session_logs(folder: str, names: tuple[str, ...]) -> dict[str, _SessionLog]:
    """Return a folder's logs by session id. They are cached, since each is compared with all the others."""
    logs: dict[str, _SessionLog] = {}
    for name in names:
        if (named := _SESSION_FILE.fullmatch(name)) and os.path.isfile(path := os.path.join(folder, name)):
            logs[named[1]] = _SessionLog(path, named[1], logs)
    return logs


def _is_resumed(record: JsonObject, own_id: str | None, sessions_in_folder: Container[str]) -> bool:
    other = record.get("sessionId")
    return other != own_id and as_text(other) in sessions_in_folder


def _key(record: JsonObject) -> _RecordKey:
    message_id = as_text(as_object(record.get("message")).get("id"))
    return _RecordKey(as_text(record.get("timestamp")), message_id or as_text(record.get("uuid")))


def _seconds(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except (ValueError, OverflowError):
        return 0


def _creation_time(path: str) -> float:
    """Return when a file was created, or infinity if its file system does not say."""
    if sys.platform != "linux":
        return float(getattr(os.stat(path), "st_birthtime", math.inf))
    import ctypes  # on Linux, `os.stat` does not give this time

    statx, result = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_BYTES)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, result) != 0:
        return math.inf
    [known_fields] = struct.unpack_from("I", result)
    seconds, nanoseconds = struct.unpack_from("qI", result, _BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) if known_fields & _STATX_BTIME else math.inf
