"""Detects the history that a model call resends, without a slow Python loop over the whole of it."""

from typing import Any


def repeated_from(old: list[Any], new: list[Any]) -> int | None:
    """Return the index from which the rest of `old` is repeated at the same place in `new`, or None.

    The messages before that index differ, as a system prompt does when it includes the current time.
    """
    if not old or len(new) < len(old) or new[len(old) - 1] is not old[-1]:
        return None
    start = next(index for index, message in enumerate(old) if new[index] is message)
    return start if (old[start:] if start else old) == new[start : len(old)] else None
