"""Appends to the log and reads it. Writers take turns on the one row of `audit_head`."""

import os
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import config
from ...config.limits import MIB
from ...errors import AgentReplayError
from ...model.run import moment
from ...wire import encryption
from ..catalog import encrypted_cells
from ..errors import TooNew, Unavailable
from ..store import Store
from . import rows
from .keys import Signer, is_signed
from .rows import AuditEvent, AuditRow, ChainLink

_BATCH_ROWS = 1000
_BATCH_BYTES = 16 * MIB  # more than a batch of the longest rows
_PAGE = 16
_HASHING = "audit hashing"


class AuditHead(NamedTuple):
    last_row: int = 0
    hash: str = rows.START
    public_key: str = ""
    signing_key: str = ""  # empty if it is kept outside the store
    hashing_key: str = ""  # sealed under the signing key, so that it outlasts a change of that
    policy: str = ""
    older: int = 0  # how many traces the store held before it had a log


class NoKey(Unavailable):
    """Nothing can be logged, and so nothing is done that would have to be."""


class AuditLog:
    def __init__(self, store: Store) -> None:
        self._store, self._db, self._home = store, store.database, store.layout.home

    def head(self) -> AuditHead:
        found = self._db.rows(f"SELECT {', '.join(AuditHead._fields)} FROM audit_head")
        return AuditHead(*found[0]) if found else AuditHead()

    def hashing_key(self) -> bytes:
        """Begins the log if need be."""
        if not self.head().public_key:
            self.note()
        head = self.head()
        try:
            return encryption.Cipher(self.signer(head).key, _HASHING).open(bytes.fromhex(head.hashing_key))
        except ValueError:
            raise self._damaged() from None

    def signer(self, head: AuditHead) -> Signer:
        if (signer := configured_signer()) is None:
            if not head.signing_key:
                raise NoKey(
                    f"The audit log of {self._store.layout.root} is signed with a key that is kept outside "
                    f"the store. Set {config.audit_key_file.variable} to its file."
                )
            try:
                signer = Signer(
                    encryption.Key(encrypted_cells.opened(self._home, head.signing_key), "The catalog")
                )
            except AgentReplayError:
                raise self._damaged() from None
        if signer.public_key != head.public_key:
            raise NoKey(
                f"The audit log is signed with another key than that of {config.audit_key_file.origin}. "
                "Give the key that it has, or none if that is the store's own. To change it, then run: "
                "agent-replay audit key --change-to FILE"
            )
        return signer

    def note(self, *added: AuditRow) -> None:
        with self._db.transaction():
            self.append(added)

    def append(self, added: Sequence[AuditRow]) -> None:
        """Within the transaction that makes the change which the rows tell of."""
        head = self._claim()
        if not head.public_key:
            head, added = self._begin(head), [*self._first_rows(), *added]
        owner, window = rows.cell(config.audit_owner()), rows.window_text(config.audit_retention_days())
        # A process that has neither setting, such as an operator's shell, changes nothing.
        if (owner or config.audit_retention_days()) and head.policy != (policy := _policy(owner, window)):
            self._db.change("UPDATE audit_head SET policy = ?", policy)
            added = [AuditRow(AuditEvent.LOG_POLICY, actor=owner, retention_policy=window), *added]
        self._write(head, self.signer(head), added)

    def change_key(self, key: encryption.Key, actor: str) -> str:
        """The old key names the new one, which then signs for the whole chain. Gives its public key."""
        secret, new = self.hashing_key(), Signer(key)
        with self._db.transaction():
            self.append([AuditRow(AuditEvent.KEY_CHANGED, actor=actor, detail=new.public_key)])
            self._set_keys(new, "", secret)
            self._write(
                self.head(), new, [AuditRow(AuditEvent.KEY_IN_USE, actor=actor, detail=new.public_key)]
            )
        self._db.empty_log()
        return new.public_key

    def links(self, after: int = 0, until: int = 2**63 - 1) -> Iterator[ChainLink]:
        """As they are stored, right or wrong. A batch that cannot be read is one link with no text."""
        query = (
            "SELECT last_row, first_row, format, previous, public_key, signature, body FROM audit_batches "
            f"WHERE last_row > ? AND last_row <= ? ORDER BY last_row LIMIT {_PAGE}"
        )
        while batches := self._db.rows(query, after, until):
            for _, first, form, previous, public_key, signature, body in batches:
                if isinstance(form, int) and form > rows.VERSION:
                    raise TooNew(self._db.name, form)
                running, first = str(previous), first if isinstance(first, int) else 0
                lines = self._lines(body)
                for number, line in enumerate(lines, first):
                    running = rows.chained(running, number, line)
                    ending = (str(public_key), str(signature)) if number == first + len(lines) - 1 else ()
                    yield ChainLink(number, line, running, str(previous) if number == first else "", *ending)
            after = batches[-1][0]

    def first_row(self) -> int:
        found = self._db.rows("SELECT first_row FROM audit_batches ORDER BY last_row LIMIT 1")
        return found[0][0] if found else 0

    def last_row(self) -> int:
        return int(self._db.rows("SELECT coalesce(max(last_row), 0) FROM audit_batches")[0][0])

    def _claim(self) -> AuditHead:
        # Where a database locks rows and not the whole catalog, this is what makes writers take turns.
        if not self._db.change("UPDATE audit_head SET last_row = last_row"):
            raise self._damaged()
        head = self.head()
        newest = self._db.rows("SELECT last_row, signature FROM audit_batches ORDER BY last_row DESC LIMIT 1")
        number, signature = newest[0] if newest else (0, "")
        if number == head.last_row and is_signed(head.public_key, number, head.hash, str(signature)):
            return head
        # To go on from a hash that this key never signed would vouch for every row before it. Nor must
        # tampering stop ingest. So the chain starts again, and the break stays for all to see.
        return head._replace(last_row=max(head.last_row, number), hash=rows.START)

    def _begin(self, head: AuditHead) -> AuditHead:
        own = "" if config.audit_key_file() else encryption.new_key()
        signer = configured_signer() or Signer(encryption.Key(own, "A new key"))
        self._set_keys(signer, own and encrypted_cells.sealed(self._home, own), os.urandom(32))
        return self.head()._replace(last_row=head.last_row, hash=head.hash)

    def _first_rows(self) -> list[AuditRow]:
        older = self._db.rows("SELECT trace_id FROM traces ORDER BY trace_id")
        return [
            AuditRow(AuditEvent.LOG_BEGUN),
            *(AuditRow(AuditEvent.FOUND, trace_id=key) for (key,) in older),
        ]

    def _set_keys(self, signer: Signer, kept: str, secret: bytes) -> None:
        sealed = encryption.Cipher(signer.key, _HASHING).seal(secret).hex()
        update = "UPDATE audit_head SET public_key = ?, signing_key = ?, hashing_key = ?"
        self._db.change(update, signer.public_key, kept, sealed)

    def _write(self, head: AuditHead, signer: Signer, added: Sequence[AuditRow]) -> None:
        number, running, now = head.last_row, head.hash, rows.time_text(moment(time.time_ns()))
        for at in range(0, len(added), _BATCH_ROWS):
            first, previous = number + 1, running
            lines = [rows.line_of(row, now) for row in added[at : at + _BATCH_ROWS]]
            for line in lines:
                number += 1
                running = rows.chained(running, number, line)
            body = encrypted_cells.sealed_bytes(self._home, zlib.compress("\n".join(lines).encode()))
            signature = signer.sign(number, running)
            batch = number, first, rows.VERSION, previous, signer.public_key, signature, body
            self._db.change("INSERT INTO audit_batches VALUES (?, ?, ?, ?, ?, ?, ?)", *batch)
        if added:
            self._db.change("UPDATE audit_head SET last_row = ?, hash = ?", number, running)

    def _lines(self, body: bytes) -> list[str]:
        try:
            packed = encrypted_cells.opened_bytes(self._home, body)
            return zlib.decompressobj().decompress(packed, _BATCH_BYTES).decode().split("\n")
        except (ValueError, TypeError, zlib.error):
            return [""]

    def _damaged(self) -> NoKey:
        return NoKey(
            f"The audit log's head or keys in {self._db.name} were removed or changed. "
            "Keep a copy as evidence, and restore it from a backup."
        )


def configured_signer() -> Signer | None:
    if not (path := config.audit_key_file()):
        return None
    try:
        return Signer(encryption.from_file(os.path.abspath(path)))
    except AgentReplayError as error:
        raise NoKey(f"{config.audit_key_file.origin} is of no use. {error}") from None


def _policy(owner: str, window: str) -> str:
    return rows.chained(owner, 0, window)[:16]
