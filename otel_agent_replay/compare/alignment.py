"""Finds the longest common subsequence of two lists.

`difflib` is not used because it takes cubic time on repetitive lists, such as the steps of an agent in a
loop.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

Pair = tuple[int, int]  # the index of an item in each of the two lists

_WINDOW = 8192  # longer lists are aligned a window at a time, which keeps time and memory linear


class Stretch(NamedTuple):
    """The unmatched indexes of each list that come before a matched pair."""

    removed: range
    added: range
    pair: Pair | None  # None for the stretch after the last pair


def common(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """Return the index pairs of a common subsequence, in increasing order.

    It is the longest one unless the lists differ over more than one window.
    """
    shorter = min(len(a), len(b))
    head = next((index for index in range(shorter) if a[index] != b[index]), shorter)
    tail = next((index for index in range(shorter - head) if a[-1 - index] != b[-1 - index]), shorter - head)
    pairs = [(index, index) for index in range(head)]
    i, j, a_end, b_end = head, head, len(a) - tail, len(b) - tail
    while i < a_end and j < b_end:
        found = _longest_common(a[i : min(i + _WINDOW, a_end)], b[j : min(j + _WINDOW, b_end)])
        a_has_more, b_has_more = a_end - i > _WINDOW, b_end - j > _WINDOW
        if not (a_has_more or b_has_more):
            pairs += [(i + x, j + y) for x, y in found]
            break
        # Keep only the first half: near its end, a window may match items that belong to the next one.
        found = [pair for pair in found if max(pair) < _WINDOW // 2] or found[:1]
        pairs += [(i + x, j + y) for x, y in found]
        if found:
            next_i, next_j = pairs[-1][0] + 1, pairs[-1][1] + 1
        else:
            next_i, next_j = i, j
        # With hardly any matches, advance by half a window, or the lists would be crossed item by item.
        skip = _WINDOW // 2 if len(found) < _WINDOW // 16 else 0
        i = max(next_i, i + skip if a_has_more else i)
        j = max(next_j, j + skip if b_has_more else j)
    return pairs + [(a_end + index, b_end + index) for index in range(tail)]


def stretches(pairs: list[Pair], a_size: int, b_size: int) -> list[Stretch]:
    """Split two lists at their matched pairs. The last stretch holds what follows the last pair."""
    found: list[Stretch] = []
    i = j = 0
    for pair in pairs:
        found.append(Stretch(range(i, pair[0]), range(j, pair[1]), pair))
        i, j = pair[0] + 1, pair[1] + 1
    return [*found, Stretch(range(i, a_size), range(j, b_size), None)]


def _longest_common(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """Return the index pairs of a longest common subsequence, by the bit-parallel algorithm.

    Each row of the usual dynamic-programming table is one integer, in which a clear bit marks a column where
    the length grows.
    """
    positions: dict[Hashable, int] = {}
    for index, item in enumerate(a):
        positions[item] = positions.get(item, 0) | 1 << index
    rows = [full := (1 << len(a)) - 1]
    for item in b:
        matched = rows[-1] & positions.get(item, 0)
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & full)
    pairs, i, j = [], len(a), len(b)
    while i and j:
        if rows[j] >> (i - 1) & 1:
            i -= 1
        else:
            j -= 1
            if rows[j] >> (i - 1) & 1:
                i -= 1
                pairs.append((i, j))
    return pairs[::-1]
