"""Tells a log's format from its content, and reads it."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Protocol

from ...config.limits import UNKNOWN_RECORDS
from ...providers.loose_json import Object
from . import atif, claude_code, codex, copilot, ltf, message_lists
from .session import LogSession
from .source import DamagedLog, LogSource, UnreadableLog

_OTLP = frozenset(["resourceSpans", "resourceLogs", "resourceMetrics", "resource_spans", "resource_logs"])
_LIKE_A_LOG = re.compile(r'"(role|schema_version|sessionId|ltf_version|payload)"\s*:')


class LogFormat(Protocol):
    NAME: str

    def recognises(self, record: Object) -> bool:
        """Whether this record shows that its file has this format."""

    def read(self, records: Iterator[Object], source: LogSource) -> list[LogSession]: ...


FORMATS: list[LogFormat] = [claude_code, codex, copilot, ltf, atif, message_lists]


def read(source: LogSource) -> list[LogSession] | None:
    """None if the file has none of the formats."""
    records = source.records()
    try:
        for record in islice(records, UNKNOWN_RECORDS):
            if not _OTLP.isdisjoint(record):
                break
            if found := next((each for each in FORMATS if each.recognises(record)), None):
                return found.read(chain([record], records), source)
    except DamagedLog as error:
        if _LIKE_A_LOG.search(error.head) and "resourceSpans" not in error.head:
            raise
    except UnreadableLog:
        if source.count or ".jsonl" in source.path:
            raise
    return None
