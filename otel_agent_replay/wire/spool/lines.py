"""One line of a spool file: a record as JSON, which an encrypted store seals and writes in base64."""

import json
import os
from binascii import a2b_base64, b2a_base64
from typing import Any

from ...errors import AgentReplayError
from ..encryption import Cipher
from ..store_key import key_of

CLEAR, SEALED = 1, 2
"""The format's versions."""

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class LineCodec:
    """The lines of one file, which lies in the spool of a store."""

    def __init__(self, path: str, *, create: bool = False) -> None:
        key = key_of(os.path.dirname(os.path.dirname(path)), create=create)
        self._path, self._cipher = path, Cipher(key, f"spool/{os.path.basename(path)}") if key else None
        self.are_sealed = key is not None
        self._format: dict[str, Any] = {"spool": SEALED, "check": key.check} if key else {"spool": CLEAR}

    def header(self, **more: str) -> bytes:
        return _encode(self._format | more).encode()

    def line(self, record: dict[str, Any]) -> bytes:
        text = _encode(record).encode("utf-8", "backslashreplace")
        return b2a_base64(self._cipher.seal(text), newline=False) if self._cipher else text

    def text(self, line: bytes) -> bytes:
        """The JSON in a line. Raises `ValueError` for a damaged one."""
        if self._cipher is None or line.startswith(b'{"spool":'):
            return line
        return self._cipher.open(a2b_base64(line.strip(), strict_mode=True))

    def record(self, line: bytes) -> Any:
        record = json.loads(self.text(line))
        if "spool" in record:
            self._check(record)
        return record

    def _check(self, header: dict[str, Any]) -> None:
        """Such a file must stay as it is: taken for damaged, it would be deleted."""
        if header["spool"] > SEALED:
            raise AgentReplayError(
                f"{self._path} was written by a newer release (spool format {header['spool']}). "
                "Upgrade otel-agent-replay to read it."
            )
        if header.get("check") != self._format.get("check"):
            how = "with another key than this store's" if "check" in header else "without this store's key"
            raise AgentReplayError(
                f"{self._path} was recorded {how}, or is damaged. Move it to the store that it belongs to."
            )
