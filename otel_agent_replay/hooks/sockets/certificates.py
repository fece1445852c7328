"""What a client can ask about its TLS session, recorded once and answered in a replay."""

import base64
from contextlib import suppress
from typing import Any

from .turns import Facts


def facts_of(session: Any) -> Facts:
    """Return the facts of an `ssl.SSLObject`, or of the object in C that is behind one."""
    facts = Facts()
    with suppress(ValueError):  # it has been closed already
        facts |= Facts(
            cipher=session.cipher(),
            version=session.version(),
            alpn=session.selected_alpn_protocol(),
            peercert=session.getpeercert(False),
            der=base64.b64encode(session.getpeercert(True) or b"").decode(),
        )
    return facts


def as_tuples(value: Any) -> Any:
    """Return JSON with tuples for its lists, as `socket` and `ssl` give addresses and certificates."""
    if isinstance(value, dict):
        return {name: as_tuples(item) for name, item in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


class RecordedTls:
    """Answers for an `ssl.SSLObject` in a replay."""

    session, session_reused, server_side = None, False, False

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def getpeercert(self, binary_form: bool = False) -> Any:
        if binary_form:
            return base64.b64decode(self._facts.get("der", ""))
        return as_tuples(self._facts.get("peercert"))

    def cipher(self) -> Any:
        return as_tuples(self._facts.get("cipher"))

    def version(self) -> str | None:
        return self._facts.get("version")

    def selected_alpn_protocol(self) -> str | None:
        return self._facts.get("alpn")

    def compression(self) -> None: ...

    def pending(self) -> int:
        return 0
