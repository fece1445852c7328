"""Finds the first difference between a recorded request and today's."""

import re
from collections.abc import Iterable
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple

from ..redact import Bindings, has_placeholder

ABSENT = "(absent)"
# In a request, the depth of the list `json.messages`.
_MESSAGES_DEPTH = 2

# In a line of a Python traceback, the folder that a library is installed in.
_LIBRARY_FOLDER = re.compile(r'(File \\?")[^"\n]*/(?:(?:site|dist)-packages|python3\.\d+)/')
# The end of Python's default `repr`, as in `<Item object at 0x7f3a2c001d90>`. No two runs share it.
_OBJECT_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{9,16}(?=>)")

_Lists = tuple[list[Any], list[Any]]


class MovedRoot(NamedTuple):
    """The project's folder as it was recorded and as it is today, where the two differ."""

    recorded: str
    today: str

    def update(self, text: str) -> str:
        """Return `text` with today's folder in place of the recorded one."""
        return text.replace(self.recorded, self.today)

    def update_paths(self, text: str) -> str:
        """Do so only where a path begins with the folder: not for `/app` in `/apps` or `celery/app`."""
        folder = rf"(?<![\w.-]){re.escape(self.recorded)}(?![\w-]|\.\w)"
        return re.sub(folder, lambda _: self.today, text)


class Difference(NamedTuple):
    """A place where two values differ, and what each of them has there."""

    path: tuple[str | int, ...]
    recorded: Any
    actual: Any

    def under(self, key: str | int) -> "Difference":
        """Return this difference as seen from the value that holds it under `key`."""
        return self._replace(path=(key, *self.path))

    def path_text(self) -> str:
        """Return the path as the user would write it, such as `messages[0].content`."""
        path = self.path[1:] if len(self.path) > 1 and self.path[0] == "json" else self.path
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


class Comparer:
    """Compares JSON values. It is not safe to use from two threads at once.

    Types count, so `1`, `1.0` and `true` all differ. The order of an object's keys does not. A redaction
    placeholder matches any text the first time, and only that text afterwards.
    """

    def __init__(self, bindings: Bindings, moved_root: MovedRoot | None = None) -> None:
        self.bindings, self._moved_root = bindings, moved_root
        # For the id of a recorded message, the object that matched it. Each request of a conversation
        # repeats the earlier messages, and this saves comparing them again.
        self._equal_messages: dict[int, Any] = {}
        # The recorded and actual messages of the last match, which the next request usually starts with.
        self._last_messages: _Lists = [], []

    def difference(self, recorded: Any, actual: Any, *, commit: bool = True) -> Difference | None:
        """Return the first difference, or None.

        Placeholders are bound only with `commit`, and only if everything matches.
        """
        self._trial_bindings, self._trial_messages = self.bindings.copy(), dict[int, Any]()
        self._trial_last = self._last_messages
        found = self._compare(recorded, actual, 0)
        if found is None and commit:
            self.bindings.update(self._trial_bindings)
            self._equal_messages |= self._trial_messages
            self._last_messages = self._trial_last
        return found

    def _compare(self, recorded: Any, actual: Any, depth: int) -> Difference | None:
        recorded_type = type(recorded)
        if recorded_type is not type(actual):
            is_same = False
        elif recorded_type is dict:
            return self._compare_dicts(recorded, actual, depth)
        elif recorded_type is list:
            return self._compare_lists(recorded, actual, depth)
        elif recorded_type is str:
            is_same = self._is_same_text(recorded, actual)
        elif recorded_type is int:  # a secret number has a placeholder that is a number
            is_same = recorded == actual or self._trial_bindings.matches(str(recorded), str(actual))
        else:
            is_same = recorded == actual or (recorded != recorded and actual != actual)  # NaN
        return None if is_same else Difference((), recorded, actual)

    def _is_same_text(self, recorded: str, actual: str) -> bool:
        if recorded == actual or self._trial_bindings.matches(recorded, actual):
            return True
        moved, matches = self._moved_root, self._trial_bindings.matches
        if "Traceback (most recent call last)" in recorded:  # as a log handler writes to a table
            recorded, actual = (_LIBRARY_FOLDER.sub(r"\1", text) for text in (recorded, actual))
            if matches(recorded, actual):
                return True
        if " at 0x" in recorded:
            recorded, actual = (_OBJECT_ADDRESS.sub("", text) for text in (recorded, actual))
            if recorded == actual or matches(recorded, actual):
                return True
        if moved is None or moved.recorded not in recorded:
            return False
        return matches(moved.update(recorded), actual) or matches(moved.update_paths(recorded), actual)

    def _compare_lists(self, recorded: list[Any], actual: list[Any], depth: int) -> Difference | None:
        matched_before, start = self._equal_messages.get, 0
        if depth == _MESSAGES_DEPTH and recorded and type(recorded[0]) is dict:
            start = min(map(_shared_length, self._last_messages, (recorded, actual)))
            if len(recorded) >= len(self._trial_last[0]) or start:
                self._trial_last = recorded.copy(), actual.copy()
        for index, (old, new) in enumerate(zip(recorded[start:], actual[start:], strict=False), start):
            if matched_before(id(old), ABSENT) is new and new is not ABSENT:
                continue
            if found := self._compare(old, new, depth + 1):
                return found.under(index)
            if depth == _MESSAGES_DEPTH and type(old) is dict:  # nothing changes a parsed message later
                self._trial_messages[id(old)] = new
        if len(recorded) == len(actual):
            return None
        index = min(len(recorded), len(actual))
        return Difference((index,), _item_or_absent(recorded, index), _item_or_absent(actual, index))

    def _compare_dicts(
        self, recorded: dict[str, Any], actual: dict[str, Any], depth: int
    ) -> Difference | None:
        extra_keys = [key for key in actual if key not in recorded]
        for key, old in recorded.items():
            actual_key = key if key in actual else self._take_equivalent_key(key, extra_keys)
            if actual_key is None:
                return Difference((key,), old, ABSENT)
            if found := self._compare(old, actual[actual_key], depth + 1):
                return found.under(key)
        return Difference((extra_keys[0],), ABSENT, actual[extra_keys[0]]) if extra_keys else None

    def _take_equivalent_key(self, key: str, extra_keys: list[str]) -> str | None:
        """Remove and return the extra key that differs from `key` only by a secret or a moved folder."""
        candidates: Iterable[str] = extra_keys if has_placeholder(key) or self._moved_root else ()
        equivalent = next((other for other in candidates if self._is_same_text(key, other)), None)
        if equivalent is not None:
            extra_keys.remove(equivalent)
        return equivalent


def _shared_length(first: list[Any], second: list[Any]) -> int:
    """Return how many of the very same objects two lists start with."""
    return next(compress(count(), map(is_not, first, second)), min(len(first), len(second)))


def _item_or_absent(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else ABSENT
