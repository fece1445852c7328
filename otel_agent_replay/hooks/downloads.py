"""What the hooks share for files that a library downloads once and keeps in a cache.

A download is set-up, not a step. A recording hides how the library got it, and keeps the content with the
process, whether or not the cache had it. A replay is given that content as often as it asks, or never.
"""

import builtins
import os
from collections.abc import Callable
from typing import Any

from ..config.limits import DOWNLOAD_BYTES, MIB
from ..model.effect import ReadKind
from ..redact import has_placeholder
from ..wire.lossless_json import unpack_bytes
from ..wire.own_errors import raise_if_thrown_in
from .containment import contained
from .interruptions import is_interruption
from .session import MISSING, Scope, current, process_session, within
from .sign_in import described_error, error_from

Record = dict[str, Any]
"""What is kept of a download. `content` holds bytes, and `error` a failure."""

_latest: dict[str, Record] = {}  # by key, what was last recorded (without its content) or served
_folders: dict[str, str] = {}  # by key, where a replay has put the recorded files


def replayed(key: str) -> Record | None:
    """Return a download's record, or raise its error. None means: let the library do as it would."""
    scope, session = current(), process_session()
    if scope is None or scope.session.is_live or session is None:
        return None
    if (record := session.recorded_read(Scope(session), ReadKind.DOWNLOAD, key)) is not MISSING:
        if "content" in record:
            record = record | {"content": unpack_bytes(record["content"])}
        _latest[key] = record
        session.record_read(Scope(session), ReadKind.DOWNLOAD, key, record)
    if (record := _latest.get(key)) and "error" in record:
        raise _rebuilt(record["error"])
    return record


def _rebuilt(described: Record) -> Exception:
    """Return a recorded error. Its class may be from a client that the library imports only to download."""
    error, base = error_from(described), getattr(builtins, str(described.get("base")), None)
    if isinstance(base, type) and issubclass(base, Exception) and not isinstance(error, base):
        error = type(type(error).__name__, (base,), {"__module__": type(error).__module__})(*error.args)
    return error


def fetch(key: str, real: Callable[[], Any], describe: Callable[[Any], Record]) -> Any:
    """Call the library. A recording hides the call, and keeps what `describe` makes of its first result."""
    scope = current()
    if scope is None or not scope.session.is_live:  # a recording may hold the download as steps
        return real()
    try:
        with within(None):
            result = real()
    except Exception as error:
        if not is_interruption(error):
            with contained(scope.session, "recording a download"):
                base = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
                keep(key, {"error": described_error(error) | {"base": base.__name__}})
        raise
    if key not in _latest or "error" in _latest[key]:
        with contained(scope.session, "recording a download"), within(None):
            keep(key, describe(result))
    return result


def keep(key: str, record: Record) -> None:
    """Record a download with the process, since later requests and jobs use the same copy."""
    if (session := process_session()) is None or not session.is_live:
        return
    if len(record.get("content", b"")) > DOWNLOAD_BYTES:
        record = _too_large(key)
    _latest[key] = {name: value for name, value in record.items() if name != "content"}
    with within(None):
        session.record_read(Scope(session), ReadKind.DOWNLOAD, key, record)


def _too_large(key: str) -> Record:
    if session := process_session():
        session.gap(
            f"The download of {key} is larger than {DOWNLOAD_BYTES // MIB} MiB, so a replay reads it from "
            "the library's cache. Fill that cache on the machine that replays."
        )
    return {"large": True}


def keep_files(key: str, root: str, path: str) -> Record:
    """Record a file, or all those in a folder, under their names in `root`. Return the download's record."""
    found = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]
    found = [each for each in found if os.path.isfile(each)]
    record: Record = {"root": root, "path": os.path.relpath(path, root), "files": []}
    if sum(map(os.path.getsize, found)) > DOWNLOAD_BYTES:
        return record | _too_large(key)
    for each in found:
        record["files"].append(name := os.path.relpath(each, root))
        with open(each, "rb") as file:
            keep(f"{key} {name}", {"content": file.read()})
    return record


def restore_files(key: str, record: Record, *, in_place: bool = False) -> str:
    """Return a root with the recorded files: the recording's if it has them, or else a scratch folder.

    Native code can read either. `in_place` puts them in the recording's root, through the overlay.
    """
    if key not in _folders:
        contents = {
            name: (replayed(f"{key} {name}") or {}).get("content", b"")
            for name in record["files"]
            if not os.path.isabs(name) and os.pardir not in name.split(os.sep)
        }
        root, scope = record["root"], current()
        with within(None):
            if scope and not all(_holds(os.path.join(root, name), data) for name, data in contents.items()):
                root = root if in_place else scope.session.scratch_file(b"") + ".cache"
                for name, data in contents.items():
                    os.makedirs(os.path.dirname(path := os.path.join(root, name)), 0o700, exist_ok=True)
                    with open(path, "wb") as file:
                        file.write(data)
        _folders[key] = root
    return _folders[key]


def _holds(path: str, content: bytes) -> bool:
    """True if the file has this content. Where redaction has changed that, the file is taken on trust."""
    try:
        with open(path, "rb") as file:
            return file.read() == content or has_placeholder(content.decode("latin-1"))
    except OSError as error:
        raise_if_thrown_in(error)
        return False
