"""Which key a store has. Whatever reads or writes content asks here first, so a mismatch writes nothing."""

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
COPYING = "copying.json"
"""In a store that `copy` has not finished."""

_CONTENT = ("spool", "inbox", "segments", "catalog.sqlite")
_held: dict[str, Key | None] = {}


def key_of(home: str, *, create: bool = False) -> Key | None:
    """None for a store in clear. A new store takes the configured key, and `create` marks it so."""
    if home not in _held and os.path.exists(os.path.join(home, COPYING)):
        raise unfinished_copy(home)
    key = _held[home] if home in _held else encryption.configured()
    # Content is looked for first, because a new store gets its marker before any.
    in_use = key is not None and any(os.path.exists(os.path.join(home, name)) for name in _CONTENT)
    check = check_of(home)
    if key is None:
        if check is not None:
            raise AgentReplayError(
                f"The store, {home}, is encrypted, and needs its key. {encryption.HOW_TO_GIVE}"
            )
    elif check is None:
        if in_use:
            raise AgentReplayError(
                f"A key is set, but the store, {home}, is not encrypted. "
                "`agent-replay copy NEW_FOLDER` makes an encrypted copy. "
                "Or set AGENT_REPLAY_HOME to a new folder, or unset the key."
            )
        if create:
            _mark(home, key)
            return key_of(home)  # another process may have been first
    elif check != key.check:
        raise AgentReplayError(
            f"{key.origin} holds another key than the one that {os.path.join(home, MARKER)} names. "
            "Give the key that the store was made with. If this is it, restore that file from a backup."
        )
    return key


def unfinished_copy(place: str) -> AgentReplayError:
    return AgentReplayError(
        f"{place} is a copy that is not finished. Run the same `agent-replay copy` again to finish it."
    )


def check_of(home: str) -> str | None:
    """The check of the key that a store is marked with."""
    path = os.path.join(home, MARKER)
    if not os.path.exists(path):
        if not _has_encrypted_segments(home):
            return None
        if not os.path.exists(path):
            raise _unusable(path, "missing")
    try:
        with open(path, "rb") as file:
            marker = json.loads(file.read(4096))
        if marker["version"] > VERSION:
            raise AgentReplayError(
                f"{path} was written by a newer release. Upgrade otel-agent-replay to use this store."
            )
        return str(marker["check"])
    except OSError as error:
        raise _unusable(path, f"unreadable ({error.strerror})") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _unusable(path, "damaged") from None


def hold(home: str) -> None:
    """Settle a store's key for this process, whatever an agent does to its variables and folder."""
    _held[home] = key_of(home)


@contextmanager
def using(home: str, key: Key | None) -> Iterator[None]:
    """For the block, this key stands in for the configured one in one store."""
    _held[home] = key
    try:
        yield
    finally:
        del _held[home]


def sealed(home: str, name: str, content: bytes) -> bytes:
    """What to write to a small file of the store. `name` is its path there."""
    key = key_of(home, create=True)
    return bytes([VERSION]) + Cipher(key, name).seal(content) if key else content


def opened(home: str, name: str, stored: bytes) -> bytes:
    """The reverse. Raises `ValueError`."""
    if not (key := key_of(home)):
        return stored
    if stored[:1] != bytes([VERSION]):
        raise ValueError("it is not in a known format")
    return Cipher(key, name).open(stored[1:])


def _mark(home: str, key: Key) -> None:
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
            os.link(draft, path)  # unlike a rename, it never replaces another's
    finally:
        os.unlink(draft)


def _has_encrypted_segments(home: str) -> bool:
    with suppress(OSError), open(os.path.join(home, "segments", "spans", "empty.parquet"), "rb") as file:
        return file.read(4) == b"PARE"
    return False


def _unusable(path: str, how: str) -> AgentReplayError:
    return AgentReplayError(
        f"The store is encrypted, but {path}, which names its key, is {how}. "
        "Restore it from a backup, or copy it from any other store that has the same key."
    )
