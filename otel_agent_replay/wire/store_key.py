"""Finds out which key a store is encrypted with, and checks the configured key against it.

All code that reads or writes content asks here first, so nothing is written with the wrong key.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import AgentReplayError
from . import encryption
from .encryption import Cipher, Key
from .files import make_private_folder, sync

VERSION = 1
MARKER = "encryption.json"
"""The file that marks a store as encrypted, and holds the check value of its key."""
COPYING = "copying.json"
"""The file that marks a store which `copy` has not finished writing."""

_CONTENT_NAMES = ("spool", "inbox", "segments", "catalog.sqlite")
_fixed_keys: dict[str, Key | None] = {}  # by store, in place of the configured key


def key_of(home: str, *, create: bool = False) -> Key | None:
    """Return the store's key, or None if it is not encrypted.

    A new store takes the configured key, and with `create` it is marked as having it. Raises
    `AgentReplayError` if the configured key does not fit the store.
    """
    if home not in _fixed_keys and os.path.exists(os.path.join(home, COPYING)):
        raise unfinished_copy_error(home)
    key = _fixed_keys[home] if home in _fixed_keys else encryption.configured()
    # Look for content before the marker. Another process may be creating the store, and it writes the
    # marker first, so the other order could mistake it for a store with content and no marker.
    has_content = key is not None and any(os.path.exists(os.path.join(home, name)) for name in _CONTENT_NAMES)
    check = stored_key_check(home)
    if key is None:
        if check is not None:
            raise AgentReplayError(
                f"The store, {home}, is encrypted, and needs its key. {encryption.SET_KEY_ADVICE}"
            )
    elif check is None:
        if has_content:
            raise AgentReplayError(
                f"A key is set, but the store, {home}, is not encrypted. "
                "`agent-replay copy NEW_FOLDER` makes an encrypted copy. "
                "Or set AGENT_REPLAY_HOME to a new folder, or unset the key."
            )
        if create:
            _write_marker(home, key)
            return key_of(home)  # another process may have marked it first
    elif check != key.check:
        raise AgentReplayError(
            f"{key.origin} holds another key than the one that {os.path.join(home, MARKER)} names. "
            "Give the key that the store was made with. If this is it, restore that file from a backup."
        )
    return key


def unfinished_copy_error(place: str) -> AgentReplayError:
    """Return the error for using a store that `copy` has not finished writing."""
    return AgentReplayError(
        f"{place} is a copy that is not finished. Run the same `agent-replay copy` again to finish it."
    )


def stored_key_check(home: str) -> str | None:
    """Return the check value of the key that a store is marked with, or None if it is not encrypted."""
    path = os.path.join(home, MARKER)
    if not os.path.exists(path):
        if not _has_encrypted_segments(home):
            return None
        if not os.path.exists(path):  # another process may have just created the store
            raise _unusable_marker_error(path, "missing")
    try:
        with open(path, "rb") as file:
            marker = json.loads(file.read(4096))
        if marker["version"] > VERSION:
            raise AgentReplayError(
                f"{path} was written by a newer release. Upgrade otel-agent-replay to use this store."
            )
        return str(marker["check"])
    except OSError as error:
        raise _unusable_marker_error(path, f"unreadable ({error.strerror})") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _unusable_marker_error(path, "damaged") from None


def fix_key(home: str) -> None:
    """Fix a store's key for this process, even if the agent changes its variables or working folder."""
    _fixed_keys[home] = key_of(home)


@contextmanager
def using_key(home: str, key: Key | None) -> Iterator[None]:
    """Use this key for one store, in place of the configured one, until the block ends."""
    _fixed_keys[home] = key
    try:
        yield
    finally:
        del _fixed_keys[home]


def encrypt_file(home: str, name: str, content: bytes) -> bytes:
    """Return the bytes to write to a small file in the store, encrypted if the store is.

    `name` is the file's path within the store. Only the same name decrypts it.
    """
    key = key_of(home, create=True)
    return bytes([VERSION]) + Cipher(key, name).seal(content) if key else content


def decrypt_file(home: str, name: str, stored: bytes) -> bytes:
    """Return the content of a small file in the store, decrypted. Raises `ValueError` if it is damaged."""
    if not (key := key_of(home)):
        return stored
    if stored[:1] != bytes([VERSION]):
        raise ValueError("it is not in a known format")
    return Cipher(key, name).open(stored[1:])


def _write_marker(home: str, key: Key) -> None:
    make_private_folder(home)
    path = os.path.join(home, MARKER)
    draft = f"{path}.{os.urandom(6).hex()}.partial"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(fd, "w") as file:
            file.write(json.dumps({"version": VERSION, "check": key.check}) + "\n")
            file.flush()
            sync(fd)
        with suppress(FileExistsError):
            os.link(draft, path)  # unlike a rename, this never replaces another process's marker
    finally:
        os.unlink(draft)


def _has_encrypted_segments(home: str) -> bool:
    with suppress(OSError), open(os.path.join(home, "segments", "spans", "empty.parquet"), "rb") as file:
        return file.read(4) == b"PARE"  # how an encrypted Parquet file starts
    return False


def _unusable_marker_error(path: str, problem: str) -> AgentReplayError:
    return AgentReplayError(
        f"The store is encrypted, but {path}, which names its key, is {problem}. "
        "Restore it from a backup, or copy it from any other store that has the same key."
    )
