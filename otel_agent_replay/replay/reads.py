"""Serves what the agent read from its surroundings: clocks, random values, variables, files and stdin."""

import linecache
import os
import re
from collections import defaultdict, deque
from typing import Any

from ..hooks.ambient.clock import nanoseconds
from ..hooks.callers import line_hash
from ..hooks.real_clock import monotonic_ns
from ..hooks.session import MISSING
from ..model.effect import ReadKind
from ..model.span import Span
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind, read_rows
from ..wire.file_contents import FileContents
from .moved_files import MovedFiles

CLOCK_READS = frozenset({ReadKind.TIME, ReadKind.MONOTONIC, ReadKind.PERF_COUNTER})
FILE_READS = frozenset(
    {ReadKind.FILE, ReadKind.STAT, ReadKind.LSTAT, ReadKind.LISTDIR, ReadKind.SCANDIR, ReadKind.EXISTS}
)
STDIN_READS = frozenset({ReadKind.STDIN, ReadKind.STDIN_BYTES})
VARIABLE_READS = frozenset({ReadKind.VARIABLE, ReadKind.LIBRARY_VARIABLE, ReadKind.VARIABLE_NAMES})
_READS_OF_PATHS = FILE_READS | {ReadKind.DATABASE}
_READS_WITH_CONTENT = frozenset({ReadKind.FILE, ReadKind.DATABASE})

_QueueKey = tuple[str, ReadKind, str]
"""A scope, a kind and a key.

The key of a clock or a random value is its call stack: one line for each frame, with the file, the
function and the hash of the source line, separated by tabs.
"""


class EditedLines:
    """Works out which of today's source lines a recorded line was edited into."""

    def __init__(self, spans: list[Span], root: str) -> None:
        self._spans, self._root = spans, root
        self.moved = MovedFiles(spans, root)
        self._replacements: dict[tuple[str, str], str | None] = {}

    def is_same_line(self, recorded: list[str], today: list[str]) -> bool:
        """True if two frames of a read's key stand for one line, though it was edited or its file moved."""
        is_whole = len(recorded) == len(today) == 3
        if not (is_whole and (recorded[1] == today[1] or self._was_renamed(recorded, today))):
            return False
        return self.moved.is_same(recorded[0], today[0]) and (
            recorded[2] == today[2] or self._replacement(recorded[0], recorded[2], today[0]) == today[2]
        )

    def is_gone(self, stack: str) -> bool:
        """True if today's code lacks a line of this call stack, so that nothing can read under it."""
        return any(
            frame[-1] not in map(line_hash, linecache.getlines(os.path.join(self._root, frame[0])))
            for frame in _frames(stack)
        )

    def _was_renamed(self, recorded: list[str], today: list[str]) -> bool:
        """True if today's file no longer defines or calls the function that held the recorded line."""
        text = "".join(linecache.getlines(os.path.join(self._root, today[0])))
        return recorded[1].isidentifier() and not re.search(rf"\b{recorded[1]} ?[=(]", text)

    def _replacement(self, file: str, recorded_hash: str, todays_file: str) -> str | None:
        """Return the hash of the added line that is most like a removed one, or None."""
        if (file, recorded_hash) not in self._replacements:
            self._replacements[file, recorded_hash] = self._find_replacement(file, recorded_hash, todays_file)
        return self._replacements[file, recorded_hash]

    def _find_replacement(self, file: str, recorded_hash: str, todays_file: str) -> str | None:
        from difflib import get_close_matches

        sources = (json_attribute(span, names.SOURCE) for span in of_kind(self._spans, DataKind.SOURCE))
        recorded_text = next((source["text"] for source in sources if source["path"] == file), "")
        before = {line_hash(line): line.strip() for line in recorded_text.split("\n")}
        today = {
            line_hash(line): line.strip()
            for line in linecache.getlines(os.path.join(self._root, todays_file))
        }
        if recorded_hash in today or recorded_hash not in before:
            return None
        added = [line for key, line in today.items() if key not in before]
        closest = get_close_matches(before[recorded_hash], added, n=1, cutoff=0.3)
        return line_hash(closest[0]) if closest else None


class RecordedReads:
    """The values that one run read, in a queue for each scope, kind, key and lane."""

    def __init__(self, spans: list[Span], edits: EditedLines) -> None:
        self._edits = edits
        self._queues: dict[_QueueKey, dict[str, deque[Any]]] = defaultdict(dict)  # the inner key is the lane
        self._last_file_reads: dict[_QueueKey, Any] = {}
        self._recorded_keys: dict[_QueueKey, _QueueKey] = {}  # by today's, where the recording lacks that
        self._later_keys: list[_QueueKey] = []  # call stacks that only a longer run read under, in order
        self._contents = FileContents()
        self._clocks: dict[ReadKind, tuple[float, int]] = {}  # the last value served, and when it was served
        for scope, stored_kind, key, lane, values in read_rows(spans):
            kind = ReadKind(stored_kind)
            self._queues[scope, kind, key].setdefault(lane, deque()).extend(values)
            if kind in CLOCK_READS:
                self._clocks.setdefault(kind, (values[0], monotonic_ns()))
            elif kind in _READS_WITH_CONTENT:
                self._contents.add(values)
        if roots := of_kind(spans, DataKind.RUN):
            self._clocks.setdefault(ReadKind.TIME, (roots[0].start_ns, monotonic_ns()))

    def extend(self, spans: list[Span], *, their_scope: str, scope: str) -> None:
        """Add what a longer run of the same agent read after these reads ran out.

        What that run read in `their_scope` is queued in `scope`.
        """
        longer = RecordedReads(spans, self._edits)
        self._contents.add(longer._contents.values.values())
        for (read_in, kind, key), their_lanes in longer._queues.items():
            if kind in VARIABLE_READS or kind == ReadKind.WRITE:
                continue
            queue_key = scope if read_in == their_scope else read_in, kind, key
            is_new_stack = "\t" in key and queue_key not in self._queues
            if is_new_stack and not self._starts_alike(queue_key, their_lanes):
                self._later_keys.append(queue_key)
            lanes = self._queues[queue_key]
            for lane, values in their_lanes.items():
                queue = lanes.setdefault(lane, deque())
                queue.extend(list(values)[len(queue) :])

    def _starts_alike(self, queue_key: _QueueKey, lanes: dict[str, deque[Any]]) -> bool:
        """True if these values were served from another queue here, as they are to a line that was edited."""
        firsts = [queue[0] for queue in lanes.values() if queue]
        others = (each for key, each in self._queues.items() if key[:2] == queue_key[:2])
        return any(queue and queue[0] in firsts for each in others for queue in each.values())

    def first(self, scope: str, kind: ReadKind, key: str) -> Any:
        """Return a value that is recorded once however often it is read, or MISSING."""
        return next((queue[0] for queue in self._queues.get((scope, kind, key), {}).values()), MISSING)

    def take(self, scope: str, kind: ReadKind, key: str, lane: str) -> Any:
        """Remove and return the next value, or MISSING. A lane with no queue of its own uses any other's."""
        queue_key = scope, kind, key
        if queue_key not in self._queues and ("\t" in key or kind in _READS_OF_PATHS):
            if queue_key not in self._recorded_keys:
                self._recorded_keys[queue_key] = scope, kind, self._recorded_key(scope, kind, key)
            queue_key = self._recorded_keys[queue_key]
        lanes = self._queues.get(queue_key, {})
        queue = lanes[lane] if lane in lanes else next(filter(None, lanes.values()), None)
        if not queue:
            return MISSING
        try:
            value = queue.popleft()
        except IndexError:  # another thread took the last one
            return MISSING
        if kind in CLOCK_READS:
            self._clocks[kind] = value, monotonic_ns()
        elif isinstance(value, dict) and "ref" in value:
            if (content := self._contents.packed(value["ref"])) is None:
                return MISSING
            value = {name: value[name] for name in ("ref", "foreign") if name in value} | {"content": content}
        if kind in FILE_READS:
            self._last_file_reads[scope, kind, key] = value
        return value

    def substitute(self, scope: str, kind: ReadKind, key: str) -> Any:
        """Return a value for a read that the recording lacks, or MISSING.

        A clock runs on from the last time that was served, and a file stays as it was last served.
        """
        if kind in self._clocks:
            served, served_at = self._clocks[kind]
            return nanoseconds(served) + monotonic_ns() - served_at
        return self._last_file_reads.get((scope, kind, key), MISSING)

    def _recorded_key(self, scope: str, kind: ReadKind, key: str) -> str:
        """Return the key that a path or call stack had before its files were moved or its lines edited."""
        candidates = [each[2] for each in list(self._queues) if each[:2] == (scope, kind)]
        if kind in _READS_OF_PATHS:
            return next((each for each in candidates if self._edits.moved.is_same(each, key)), key)
        frames = _frames(key)
        for candidate in candidates:
            old_frames = _frames(candidate)
            if len(old_frames) == len(frames) and all(map(self._edits.is_same_line, old_frames, frames)):
                return candidate
        # The longer run's source is not kept, so its rewritten lines are paired in the order of their reads.
        for later in self._later_keys:
            is_free = later[:2] == (scope, kind) and later not in self._recorded_keys.values()
            if is_free and self._edits.is_gone(later[2]):
                return later[2]
        return key


def _frames(stack: str) -> list[list[str]]:
    """Split a call stack. An installed command that calls the agent is left out, as each has its own."""
    reader, *callers = (line.split("\t") for line in stack.split("\n"))
    return [reader, *(each for each in callers if not os.path.isabs(each[0]) or each[0].endswith(".py"))]
