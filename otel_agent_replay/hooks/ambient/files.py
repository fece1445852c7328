"""Files that the agent opens. What it read is kept; what it writes in a replay goes to the overlay."""

import builtins
import hashlib
import io
import os
import stat
from typing import Any

from ...config.limits import BODY_BYTES, MIB
from ...wire.jsontext import unpack
from ..patches import argument, patch, replaced
from ..session import MISSING, Scope, contained, current, within
from . import paths

MIXED = object()
"""Marks a file that someone else may have written to."""


def _open(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    path, mode = argument(args, kwargs, 0, "file"), argument(args, kwargs, 1, "mode", "r")
    if scope is None or not isinstance(mode, str) or argument(args, kwargs, 7, "opener") is not None:
        return wrapped(*args, **kwargs)
    writes = not set(mode).isdisjoint("wax+")
    full = paths.watched(scope, path, libraries_too=not writes)
    if full is None:
        return wrapped(*args, **kwargs)
    replaces = "w" in mode or "x" in mode
    reads = not writes or ("+" in mode and not replaces)
    writers = scope.session.state.writers
    foreign = writers.get(full, scope.parent) is not scope.parent
    recorded = scope.session.recall(scope, "file" if reads else "write", paths.key(scope, full))
    if recorded is not MISSING and reads and full in writers and not (foreign or recorded.get("foreign")):
        recorded = MISSING  # the agent reads back what it wrote
    try:
        with within(None):
            if recorded is MISSING or recorded.get("large"):
                file = wrapped(*args, **kwargs)
            elif "errno" in recorded:
                raise paths.failure(recorded["errno"], path)
            else:
                file = _open_as_recorded(
                    scope, full, recorded, writes, lambda **more: wrapped(*args, **kwargs | more)
                )
    except OSError as error:
        if error.errno:
            scope.session.remember(
                scope, "file" if reads else "write", paths.key(scope, full), {"errno": error.errno}
            )
        raise
    with contained(scope.session, "recording a file"), within(None):
        if reads:
            _remember_content(scope, full, file.fileno(), foreign)
        else:
            scope.session.remember(scope, "write", paths.key(scope, full), {})
        if writes:
            writers[full] = scope.parent if replaces or (full in writers and not foreign) else MIXED
    return file


def _open_as_recorded(scope: Scope, full: str, recorded: dict[str, Any], writes: bool, do_open: Any) -> Any:
    if not writes:
        copy = scope.session.stand_in(unpack(recorded["content"]))
        return do_open(opener=lambda _, flags: os.open(copy, flags))
    os.makedirs(os.path.dirname(full), exist_ok=True)
    if "content" in recorded:
        with open(full, "wb") as before:
            before.write(unpack(recorded["content"]))
    try:
        return do_open()
    except FileExistsError:  # left by the recorded run
        os.remove(full)
        return do_open()


def _remember_content(scope: Scope, full: str, fd: int, foreign: bool) -> None:
    status, key = os.fstat(fd), paths.key(scope, full)
    if not stat.S_ISREG(status.st_mode):
        return
    if status.st_size > BODY_BYTES:
        scope.session.remember(scope, "file", key, {"large": True})
        scope.session.gap(
            f"{key} is larger than {BODY_BYTES // MIB} MiB, so a replay reads it from the disk."
        )
        return
    value = stored_once(scope, os.pread(fd, status.st_size, 0))
    scope.session.remember(scope, "file", key, value | ({"foreign": True} if foreign else {}))


def stored_once(scope: Scope, content: bytes) -> dict[str, Any]:
    """The content and a reference for it, or only the reference if the run holds it already."""
    known, digest = scope.session.state.contents, hashlib.sha256(content).digest()
    if digest in known:
        return {"ref": known[digest]}
    with within(None):  # not the digest, which would let someone test guesses at a redacted secret
        known[digest] = os.urandom(6).hex()
    return {"ref": known[digest], "content": content}


def install() -> None:
    patch(builtins, "open", _open)
    replaced[id(io.open)] = builtins.open
    vars(io)["open"] = builtins.open
