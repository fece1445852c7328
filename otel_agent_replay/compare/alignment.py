"""The longest common subsequence of two lists.

`difflib` takes cubic time on lists that repeat themselves, as an agent in a loop does.
"""

from collections.abc import Hashable, Sequence

Pair = tuple[int, int]

_WINDOW = 8192  # longer lists are aligned a window at a time, which keeps time and memory linear


def common(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """The positions of equal items, rising on both sides."""
    most = min(len(a), len(b))
    head = next((at for at in range(most) if a[at] != b[at]), most)
    tail = next((at for at in range(most - head) if a[-1 - at] != b[-1 - at]), most - head)
    pairs = [(at, at) for at in range(head)]
    i, j, a_end, b_end = head, head, len(a) - tail, len(b) - tail
    while i < a_end and j < b_end:
        found = _longest(a[i : min(i + _WINDOW, a_end)], b[j : min(j + _WINDOW, b_end)])
        a_goes_on, b_goes_on = a_end - i > _WINDOW, b_end - j > _WINDOW
        if not (a_goes_on or b_goes_on):
            pairs += [(i + x, j + y) for x, y in found]
            break
        # Near its edge, a window may have matched what belongs to the next.
        found = [pair for pair in found if max(pair) < _WINDOW // 2] or found[:1]
        pairs += [(i + x, j + y) for x, y in found]
        half = _WINDOW // 2
        i = max(pairs[-1][0] + 1 if found else i, i + half * a_goes_on * (len(found) < half // 8))
        j = max(pairs[-1][1] + 1 if found else j, j + half * b_goes_on * (len(found) < half // 8))
    return pairs + [(a_end + at, b_end + at) for at in range(tail)]


def stretches(pairs: list[Pair], a_size: int, b_size: int) -> list[tuple[range, range, Pair | None]]:
    """What is left over on each side before each pair, and then after the last."""
    found: list[tuple[range, range, Pair | None]] = []
    i = j = 0
    for pair in pairs:
        found.append((range(i, pair[0]), range(j, pair[1]), pair))
        i, j = pair[0] + 1, pair[1] + 1
    return [*found, (range(i, a_size), range(j, b_size), None)]


def _longest(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """The usual table, with a row in one integer: a clear bit marks where the length grows."""
    places: dict[Hashable, int] = {}
    for at, item in enumerate(a):
        places[item] = places.get(item, 0) | 1 << at
    rows = [full := (1 << len(a)) - 1]
    for item in b:
        matched = rows[-1] & places.get(item, 0)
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
