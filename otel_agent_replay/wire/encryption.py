"""A key, and what it seals: AES-256-GCM under keys that HKDF-SHA256 derives, one for each file.

`cryptography` is imported only once there is a key. `docs/store-format.md` specifies the bytes.
"""

import os
import re
from functools import lru_cache
from typing import Any

from .. import config
from ..errors import AgentReplayError

PREFIX = "arkey1_"
HOW_TO_GIVE = "Set AGENT_REPLAY_KEY to it, or AGENT_REPLAY_KEY_FILE to a file that holds it."

_NONCE_BYTES = 12
_KEY_FILE_BYTES = 1024
_urandom = os.urandom  # as it is before any hook


class Key:
    def __init__(self, text: str, origin: str) -> None:
        """`origin` is what errors call it. They never quote the key."""
        if not re.fullmatch(PREFIX + "[0-9a-f]{64}", text):
            raise AgentReplayError(
                f"{origin} does not hold a key, which is {PREFIX} and 64 hex digits. "
                "Copy it again, or make one with `agent-replay keygen`."
            )
        self._secret, self.origin = bytes.fromhex(text.removeprefix(PREFIX)), origin
        self.check = self.derived("check")[:16].hex()  # tells keys apart, and gives nothing away

    def derived(self, purpose: str) -> bytes:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        return HKDF(SHA256(), 32, None, os.fsencode(f"agent-replay 1 {purpose}")).derive(self._secret)


class Cipher:
    """What is sealed for one purpose opens for no other."""

    def __init__(self, key: Key, purpose: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._aead: Any = AESGCM(key.derived(purpose))

    def seal(self, content: bytes) -> bytes:
        nonce = _urandom(_NONCE_BYTES)
        return nonce + bytes(self._aead.encrypt(nonce, content, None))

    def open(self, sealed: bytes) -> bytes:
        """Raises `ValueError` unless every bit is as it was written."""
        from cryptography.exceptions import InvalidTag

        try:
            return bytes(self._aead.decrypt(sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            raise ValueError("it fails authentication") from None


def new_key() -> str:
    return PREFIX + _urandom(32).hex()


def configured() -> Key | None:
    """The key that the settings give. A variable wins over the config file."""
    given = [setting for setting in (config.key, config.key_file) if setting()]
    given = [setting for setting in given if setting.variable in os.environ] or given
    if len(given) > 1:
        raise AgentReplayError(f"{given[0].origin} and {given[1].origin} are both set. Keep one of them.")
    if not given:
        return None
    if given[0] is config.key:
        return _parsed(config.key(), config.key.origin)
    return from_file(os.path.abspath(config.key_file()))


def pinned() -> dict[str, str]:
    """Variables that make a child find the same key, whatever its folder."""
    found = {name: os.environ.get(name) for name in (config.key.variable, config.key_file.variable)}
    if found[config.key_file.variable]:
        found[config.key_file.variable] = os.path.abspath(config.key_file())
    return {name: value for name, value in found.items() if value is not None}


@lru_cache(maxsize=8)
def from_file(path: str) -> Key:
    if os.path.basename(path).startswith(PREFIX) and not os.path.exists(path):
        raise AgentReplayError("A key was given where the path of a key file belongs. Put it in a file.")
    try:
        with open(path, "rb") as file:
            data = file.read(_KEY_FILE_BYTES)
    except OSError as error:
        raise AgentReplayError(
            f"The key file {path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return Key(text.strip(), f"The file {path}")


_parsed = lru_cache(maxsize=8)(Key)
