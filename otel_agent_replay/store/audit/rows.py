"""A row of the log, its text, and the hash that chains it to the one before."""

import hashlib
import math
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from ... import config
from ...model.terms import Term

VERSION = 1
START = "0" * 64
"""What comes before the first row."""


_CELL_CHARACTERS = 200


class AuditEvent(Term):
    """What a row records. The events of a replay's steps also have the prefix `replay_`."""

    # The steps of a run.
    MODEL_CALL = "model_call"
    TOOL_CALL = "tool_call"
    APPROVAL = "approval"
    CORRECTION = "correction"  # a late span changed a step that was already logged
    VERIFICATION = "verification"
    # The life of a trace in the store.
    STORED = "stored"
    FOUND = "found"  # it was in the store before the log began
    KEPT = "kept"  # its earlier rows expired while it was still stored
    DELETED = "deletion"
    LOST = "lost"  # its file is gone, and a rebuild gave it up
    # What users do.
    READ = "read"
    EXPORT = "export"
    HOLD = "hold"
    HOLD_RELEASED = "hold_released"
    TOKEN_CREATED = "token_created"
    TOKEN_REVOKED = "token_revoked"
    # The log itself.
    LOG_BEGUN = "log_begun"
    LOG_POLICY = "log_policy"
    LOG_EXPIRED = "log_expired"
    LOG_EXPORTED = "log_exported"
    LOG_VERIFIED = "log_verified"
    KEY_CHANGED = "key_changed"
    KEY_IN_USE = "key_in_use"


class AuditRow(NamedTuple):
    event: str  # an `AuditEvent` when written, but a row that is read back may hold any text
    timestamp: str = ""  # when it happened, if that was before it was logged
    trace_id: str = ""
    span_id: str = ""
    actor: str = ""
    agent: str = ""
    origin: str = ""
    prompt_version: str = ""
    model: str = ""
    tool_name: str = ""
    tool_args_hash: str = ""
    approval_status: str = ""
    error_code: str = ""
    retention_policy: str = ""
    redaction_status: str = ""
    run_hash: str = ""
    detail: str = ""


class ChainLink(NamedTuple):
    """A row as it is chained. The first of a batch has `previous`, and the last a key and signature."""

    number: int
    line: str  # the row's cells and then the time of logging, between tabs
    hash: str
    previous: str = ""
    public_key: str = ""
    signature: str = ""

    def row(self) -> AuditRow:
        """Raises `TypeError` for a line that has too many cells."""
        return AuditRow(*self.line.split("\t")[:-1] or [""])

    def logged_at(self) -> str:
        return self.line.rpartition("\t")[2]


def line_of(row: AuditRow, now: str) -> str:
    """Its cells must have been through `cell`, unless they are our own words."""
    return "\t".join((row[0], row[1] or now, *row[2:], now))


def chained(previous: str, number: int, line: str) -> str:
    return hashlib.sha256(f"{previous}\t{number}\t{line}".encode(errors="replace")).hexdigest()


def signed_text(number: int, last_hash: str) -> bytes:
    return f"agent-replay audit {VERSION}\t{number}\t{last_hash}".encode(errors="replace")


@lru_cache(maxsize=1024)
def cell(text: str | None) -> str:
    """Made harmless before it is hashed, so that every export holds the very text that was signed."""
    text = (text or "")[:_CELL_CHARACTERS].replace(";", ",")  # at which Excel splits cells in some countries
    text = "".join(char if char.isprintable() else " " for char in text).strip()
    return text if not text or text[0].isalnum() or text[0] in "_'#" else f"'{text}"


def time_text(at: datetime) -> str:
    return at.isoformat(timespec="microseconds").replace("+00:00", "Z")


def window_text(days: float | None) -> str:
    return "forever" if days in (None, math.inf) else f"{days:f}".rstrip("0").rstrip(".") + "d"


def retention_of(agent: str | None) -> str:
    """The window that the settings give an agent's runs, such as "30d" or "forever"."""
    return window_text(config.retention_by_agent().get(agent or "", config.retention_days()))
