"""Copies of the holds and tombstones in files of their own, since the spans cannot bring those back.

Callers that change holds, or `restore`, have `erasing.exclusively`.
"""

import json
import os
import re
from collections.abc import Iterable

from ...errors import AgentReplayError
from ...wire import files
from ...wire.files import sync
from ..audit.user_actions import erase
from ..catalog.holds import Hold
from ..errors import TooNew
from ..layout import Layout, new_segment_name
from ..store import Store

VERSION = 1

_HOLDS, _ERASED, _ERASURES = "holds.json", "erased.txt", "erased"
_HEADER = b"agent-replay erased %d\n" % VERSION


def holds(store: Store) -> list[Hold]:
    """A hold counts if either the catalog or the file has it. This brings each up to the other."""
    known = {hold.trace_id for hold in store.catalog.holds.all()}
    for hold in _saved_holds(store):
        if hold.trace_id not in known:
            store.catalog.holds.put(hold)
    save_holds(store, found := store.catalog.holds.all())
    return found


def save_holds(store: Store, kept: list[Hold]) -> None:
    objects, path = store.layout.objects, os.path.join(store.layout.root, _HOLDS)
    content = json.dumps({"version": VERSION, "holds": [hold._asdict() for hold in kept]}).encode()
    if not kept:
        objects.remove([path])
    elif objects.content(path) != content:
        with objects.replacing(path) as file:
            file.write(content)


def note_erased(store: Store, trace_ids: Iterable[str]) -> None:
    path = os.path.join(store.layout.home, _ERASED)
    if store.layout.cluster:  # an object cannot be appended to
        path = os.path.join(store.layout.root, _ERASURES, f"{new_segment_name()}.txt")
        with store.layout.objects.replacing(path) as file:
            file.write(_HEADER + _lines(trace_ids))
    elif os.path.exists(path):
        with open(path, "ab") as end:
            end.write(b"\n" + _lines(trace_ids))  # the newline ends whatever a torn write left
            end.flush()
            sync(end.fileno())
    else:
        with files.replacing(path) as file:
            file.write(_HEADER + _lines(store.catalog.tombstones.all()))


def restore(store: Store) -> None:
    """Give a new or outdated catalog the holds and tombstones that it lacks."""
    holds(store)
    layout, erased = store.layout, set[str]()
    for path in _erasures(layout):
        text = (layout.objects.content(path) or b"").decode("ascii", "replace")
        if (header := re.match(r"agent-replay erased (\d{1,9})\n", text)) and int(header[1]) > VERSION:
            raise TooNew(path, int(header[1]))
        erased.update(re.findall(r"\b[0-9a-f]{32}\b", text))
    erase(store, erased - store.catalog.tombstones.among(erased), "erased before the catalog was restored")


def copy(source: Layout, destination: Layout) -> None:
    erased = b"\n".join(source.objects.content(path) or b"" for path in _erasures(source))
    contents = {
        _HOLDS: source.objects.content(os.path.join(source.root, _HOLDS)),
        f"{_ERASURES}/copied.txt" if destination.cluster else _ERASED: erased,
    }
    for name, content in contents.items():
        destination.objects.remove([path := os.path.join(destination.root, name)])
        if content:
            with destination.objects.replacing(path) as file:
                file.write(content)


def _erasures(layout: Layout) -> list[str]:
    if not layout.cluster:
        return [os.path.join(layout.home, _ERASED)]
    return [each.path for each in layout.objects.listing(os.path.join(layout.root, _ERASURES))]


def _lines(trace_ids: Iterable[str]) -> bytes:
    return "".join(f"{key}\n" for key in trace_ids).encode()


def _saved_holds(store: Store) -> list[Hold]:
    path = os.path.join(store.layout.root, _HOLDS)
    if (content := store.layout.objects.content(path)) is None:
        return []
    try:
        data = json.loads(content)
        if data["version"] > VERSION:
            raise TooNew(path, data["version"])
        return [
            Hold(str(each["trace_id"]), int(each["since_ns"]), each["reason"] and str(each["reason"]))
            for each in data["holds"]
        ]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise AgentReplayError(
            f"{path} is damaged, so it is not certain which runs are held. Restore it from a backup. "
            "Or move it away, and check `agent-replay hold --list` before you prune."
        ) from None
