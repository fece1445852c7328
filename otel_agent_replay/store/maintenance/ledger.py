"""Keeps copies of the holds and tombstones in files, since a rebuild cannot recover them from the spans.

Code that changes holds, or calls `restore`, must hold the erasure lock exclusively.
"""

import json
import os
import re
from collections.abc import Iterable

from ...errors import AgentReplayError
from ...wire import files
from ...wire.files import sync
from ..audit.user_actions import erase_traces
from ..catalog.holds import Hold
from ..errors import TooNew
from ..layout import Layout, new_segment_name
from ..store import Store

VERSION = 1

_HOLDS_FILE = "holds.json"
_ERASED_FILE = "erased.txt"  # in an embedded store
_ERASED_FOLDER = "erased"  # in a shared store, with one object for each erasure
_HEADER = b"agent-replay erased %d\n" % VERSION


def sync_holds(store: Store) -> list[Hold]:
    """Return the holds that are in either the catalog or the file, and add the missing ones to each."""
    known = {hold.trace_id for hold in store.catalog.holds.all()}
    for hold in _saved_holds(store):
        if hold.trace_id not in known:
            store.catalog.holds.put(hold)
    all_holds = store.catalog.holds.all()
    save_holds(store, all_holds)
    return all_holds


def save_holds(store: Store, all_holds: list[Hold]) -> None:
    """Replace the file of holds, or delete it if there are none."""
    objects, path = store.layout.objects, os.path.join(store.layout.root, _HOLDS_FILE)
    content = json.dumps({"version": VERSION, "holds": [hold._asdict() for hold in all_holds]}).encode()
    if not all_holds:
        objects.remove([path])
    elif objects.content(path) != content:
        with objects.replacing(path) as file:
            file.write(content)


def record_erased(store: Store, trace_ids: Iterable[str]) -> None:
    """Add traces to the durable list of erased ids."""
    path = os.path.join(store.layout.home, _ERASED_FILE)
    if store.layout.cluster:  # an object cannot be appended to
        path = os.path.join(store.layout.root, _ERASED_FOLDER, f"{new_segment_name()}.txt")
        with store.layout.objects.replacing(path) as file:
            file.write(_HEADER + _lines(trace_ids))
    elif os.path.exists(path):
        with open(path, "ab") as log:
            # The newline ends any partial line that a crash left.
            log.write(b"\n" + _lines(trace_ids))
            log.flush()
            sync(log.fileno())
    else:
        with files.replacing(path) as file:
            file.write(_HEADER + _lines(store.catalog.tombstones.all()))


def restore(store: Store) -> None:
    """Give a new or outdated catalog the holds and tombstones that it lacks."""
    sync_holds(store)
    layout, erased = store.layout, set[str]()
    for path in _erasure_files(layout):
        text = (layout.objects.content(path) or b"").decode("ascii", "replace")
        if (header := re.match(r"agent-replay erased (\d{1,9})\n", text)) and int(header[1]) > VERSION:
            raise TooNew(path, int(header[1]))
        erased.update(re.findall(r"\b[0-9a-f]{32}\b", text))
    erase_traces(
        store, erased - store.catalog.tombstones.among(erased), "erased before the catalog was restored"
    )


def copy(source: Layout, destination: Layout) -> None:
    """Replace the destination's files of holds and erased ids with the source's."""
    erased = b"\n".join(source.objects.content(path) or b"" for path in _erasure_files(source))
    contents = {
        _HOLDS_FILE: source.objects.content(os.path.join(source.root, _HOLDS_FILE)),
        f"{_ERASED_FOLDER}/copied.txt" if destination.cluster else _ERASED_FILE: erased,
    }
    for name, content in contents.items():
        path = os.path.join(destination.root, name)
        destination.objects.remove([path])
        if content:
            with destination.objects.replacing(path) as file:
                file.write(content)


def _erasure_files(layout: Layout) -> list[str]:
    if not layout.cluster:
        return [os.path.join(layout.home, _ERASED_FILE)]
    return [file.path for file in layout.objects.listing(os.path.join(layout.root, _ERASED_FOLDER))]


def _lines(trace_ids: Iterable[str]) -> bytes:
    return "".join(f"{trace_id}\n" for trace_id in trace_ids).encode()


def _saved_holds(store: Store) -> list[Hold]:
    path = os.path.join(store.layout.root, _HOLDS_FILE)
    if (content := store.layout.objects.content(path)) is None:
        return []
    try:
        data = json.loads(content)
        if data["version"] > VERSION:
            raise TooNew(path, data["version"])
        return [
            Hold(str(hold["trace_id"]), int(hold["since_ns"]), hold["reason"] and str(hold["reason"]))
            for hold in data["holds"]
        ]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise AgentReplayError(
            f"{path} is damaged, so it is not certain which runs are held. Restore it from a backup. "
            "Or move it away, and check `agent-replay hold --list` before you prune."
        ) from None
