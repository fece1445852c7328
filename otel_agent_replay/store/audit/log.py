"""Appends to the audit log and reads it.

Writers are serialised by updating the single row of `audit_head`.
"""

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
_MAX_BATCH_BYTES = 16 * MIB  # more than a batch of the longest rows
_BATCHES_PER_QUERY = 16
_HASHING_KEY_PURPOSE = "audit hashing"


class AuditHead(NamedTuple):
    """The row of `audit_head`: the end of the chain, and the log's keys."""

    last_row: int = 0
    hash: str = rows.INITIAL_HASH
    public_key: str = ""
    signing_key: str = ""  # empty if it is kept outside the store
    hashing_key: str = ""  # encrypted with the signing key, so that it survives a change of that key
    policy: str = ""  # a hash of the owner and retention window that were last logged
    older: int = 0  # how many traces the store held before it had a log


class AuditKeyError(Unavailable):
    """The log's key is missing or wrong. Nothing can be logged, so any action that needs a row is refused."""


class AuditLog:
    """The audit log of one store."""

    def __init__(self, store: Store) -> None:
        self._store, self._db, self._home = store, store.database, store.layout.home

    def head(self) -> AuditHead:
        result = self._db.rows(f"SELECT {', '.join(AuditHead._fields)} FROM audit_head")
        return AuditHead(*result[0]) if result else AuditHead()

    def hashing_key(self) -> bytes:
        """Return the secret for keyed hashes. This begins the log if the store has none yet."""
        if not self.head().public_key:
            self.append_and_commit()
        head = self.head()
        try:
            return encryption.Cipher(self.signer(head).key, _HASHING_KEY_PURPOSE).open(
                bytes.fromhex(head.hashing_key)
            )
        except ValueError:
            raise self._damaged_error() from None

    def signer(self, head: AuditHead) -> Signer:
        """Return the signer for the key that the log uses, or raise an error that says how to supply it."""
        if (signer := configured_signer()) is None:
            if not head.signing_key:
                raise AuditKeyError(
                    f"The audit log of {self._store.layout.root} is signed with a key that is kept outside "
                    f"the store. Set {config.audit_key_file.variable} to its file."
                )
            try:
                signer = Signer(
                    encryption.Key(encrypted_cells.decrypt_text(self._home, head.signing_key), "The catalog")
                )
            except AgentReplayError:
                raise self._damaged_error() from None
        if signer.public_key != head.public_key:
            raise AuditKeyError(
                f"The audit log is signed with another key than the one in {config.audit_key_file.origin}. "
                "Set the key that the log uses, or unset it if the store keeps its own. "
                "After that, to switch to another key, run: agent-replay audit key --change-to FILE"
            )
        return signer

    def append_and_commit(self, *new_rows: AuditRow) -> None:
        """Append rows in a transaction of their own."""
        with self._db.transaction():
            self.append(new_rows)

    def append(self, new_rows: Sequence[AuditRow]) -> None:
        """Append rows. Call this inside the transaction that makes the change they describe."""
        head = self._lock_head()
        if not head.public_key:
            head, new_rows = self._begin(head), [*self._first_rows(), *new_rows]
        owner, window = rows.safe_cell(config.audit_owner()), rows.window_text(config.audit_retention_days())
        # Log a change of policy. A process with neither setting, such as an operator's shell, leaves it
        # alone.
        if (owner or config.audit_retention_days()) and head.policy != (
            policy := _policy_hash(owner, window)
        ):
            self._db.change("UPDATE audit_head SET policy = ?", policy)
            new_rows = [AuditRow(AuditEvent.LOG_POLICY, actor=owner, retention_policy=window), *new_rows]
        self._write(head, self.signer(head), new_rows)

    def change_key(self, key: encryption.Key, actor: str) -> str:
        """Change the signing key, and return the new public key.

        The old key signs a row that names the new one, which from then on signs for the whole chain.
        """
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
        """Yield the rows as they are stored, without checking them.

        A batch that cannot be read yields one link with an empty line. The columns may have been
        tampered with, so their types are not trusted.
        """
        query = (
            "SELECT last_row, first_row, format, previous, public_key, signature, body FROM audit_batches "
            f"WHERE last_row > ? AND last_row <= ? ORDER BY last_row LIMIT {_BATCHES_PER_QUERY}"
        )
        while batches := self._db.rows(query, after, until):
            for _, first_row, version, previous, public_key, signature, body in batches:
                if isinstance(version, int) and version > rows.VERSION:
                    raise TooNew(self._db.name, version)
                first = first_row if isinstance(first_row, int) else 0
                lines = self._decode_batch(body)
                last, running_hash = first + len(lines) - 1, str(previous)
                for number, line in enumerate(lines, first):
                    running_hash = rows.chain_hash(running_hash, number, line)
                    link_previous = str(previous) if number == first else ""
                    if number == last:
                        yield ChainLink(
                            number, line, running_hash, link_previous, str(public_key), str(signature)
                        )
                    else:
                        yield ChainLink(number, line, running_hash, link_previous)
            after = batches[-1][0]

    def first_row(self) -> int:
        result = self._db.rows("SELECT first_row FROM audit_batches ORDER BY last_row LIMIT 1")
        return result[0][0] if result else 0

    def last_row(self) -> int:
        return int(self._db.rows("SELECT coalesce(max(last_row), 0) FROM audit_batches")[0][0])

    def _lock_head(self) -> AuditHead:
        """Lock the head against other writers, and return the position to append at."""
        # This changes nothing, but takes the row's lock in a database that locks single rows.
        if not self._db.change("UPDATE audit_head SET last_row = last_row"):
            raise self._damaged_error()
        head = self.head()
        newest = self._db.rows("SELECT last_row, signature FROM audit_batches ORDER BY last_row DESC LIMIT 1")
        number, signature = newest[0] if newest else (0, "")
        if number == head.last_row and is_signed(head.public_key, number, head.hash, str(signature)):
            return head
        # The head was tampered with. Continuing from a hash that this key never signed would authenticate
        # every row before it, but tampering must not stop ingestion either. So the chain restarts, and the
        # break stays visible.
        return head._replace(last_row=max(head.last_row, number), hash=rows.INITIAL_HASH)

    def _begin(self, head: AuditHead) -> AuditHead:
        """Create the log's keys. The signing key is stored in the catalog unless a key file is configured."""
        generated_key = "" if config.audit_key_file() else encryption.new_key()
        signer = configured_signer() or Signer(encryption.Key(generated_key, "A new key"))
        self._set_keys(
            signer, generated_key and encrypted_cells.encrypt_text(self._home, generated_key), os.urandom(32)
        )
        return self.head()._replace(last_row=head.last_row, hash=head.hash)

    def _first_rows(self) -> list[AuditRow]:
        """Return the rows that begin the log, with one for each trace that is already stored."""
        older = self._db.rows("SELECT trace_id FROM traces ORDER BY trace_id")
        return [
            AuditRow(AuditEvent.LOG_BEGUN),
            *(AuditRow(AuditEvent.FOUND, trace_id=trace_id) for (trace_id,) in older),
        ]

    def _set_keys(self, signer: Signer, stored_key: str, secret: bytes) -> None:
        sealed = encryption.Cipher(signer.key, _HASHING_KEY_PURPOSE).seal(secret).hex()
        update = "UPDATE audit_head SET public_key = ?, signing_key = ?, hashing_key = ?"
        self._db.change(update, signer.public_key, stored_key, sealed)

    def _write(self, head: AuditHead, signer: Signer, new_rows: Sequence[AuditRow]) -> None:
        """Chain the rows after the head, and store them in compressed, signed batches."""
        number, running_hash, now = head.last_row, head.hash, rows.time_text(moment(time.time_ns()))
        for start in range(0, len(new_rows), _BATCH_ROWS):
            first, previous = number + 1, running_hash
            lines = [rows.line_of(row, now) for row in new_rows[start : start + _BATCH_ROWS]]
            for line in lines:
                number += 1
                running_hash = rows.chain_hash(running_hash, number, line)
            body = encrypted_cells.encrypt_bytes(self._home, zlib.compress("\n".join(lines).encode()))
            signature = signer.sign(number, running_hash)
            batch = number, first, rows.VERSION, previous, signer.public_key, signature, body
            self._db.change("INSERT INTO audit_batches VALUES (?, ?, ?, ?, ?, ?, ?)", *batch)
        if new_rows:
            self._db.change("UPDATE audit_head SET last_row = ?, hash = ?", number, running_hash)

    def _decode_batch(self, body: bytes) -> list[str]:
        try:
            packed = encrypted_cells.decrypt_bytes(self._home, body)
            return zlib.decompressobj().decompress(packed, _MAX_BATCH_BYTES).decode().split("\n")
        except (ValueError, TypeError, zlib.error):
            return [""]

    def _damaged_error(self) -> AuditKeyError:
        return AuditKeyError(
            f"The audit log's head or keys in {self._db.name} were removed or changed. "
            "Keep a copy as evidence, and restore it from a backup."
        )


def configured_signer() -> Signer | None:
    """Return the signer for the key file in the settings, or None if none is set."""
    if not (path := config.audit_key_file()):
        return None
    try:
        return Signer(encryption.from_file(os.path.abspath(path)))
    except AgentReplayError as error:
        raise AuditKeyError(f"{config.audit_key_file.origin} cannot be used. {error}") from None


def _policy_hash(owner: str, window: str) -> str:
    return rows.chain_hash(owner, 0, window)[:16]
