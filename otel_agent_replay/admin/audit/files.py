"""The audit log as a file of CSV or JSON lines, and the check that needs only that file."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, TextIO

from ...config import limits
from ...errors import AgentReplayError
from ...store.audit import keys
from ...store.audit.chain import AuditCheckpoint, Chain, ChainReport
from ...store.audit.rows import VERSION, AuditRow, ChainLink
from ...store.errors import TooNew
from ...view.spreadsheet import csv_lines

COLUMNS = ("row", *AuditRow._fields, "logged_at", "previous_hash", "hash", "public_key", "signature")

_CELLS = len(AuditRow._fields) + 1
_compact = json.JSONEncoder(separators=(",", ":")).encode


def as_csv(links: Iterable[ChainLink]) -> Iterator[str]:
    return csv_lines(chain([COLUMNS], map(_cells, links)), for_excel=True)


def as_json_lines(links: Iterable[ChainLink]) -> Iterator[str]:
    for link in links:
        yield _compact({name: cell or None for name, cell in zip(COLUMNS, _cells(link), strict=True)}) + "\n"


def verify(path: str, public_key: str | None, checkpoint: AuditCheckpoint | None) -> ChainReport:
    if not (public_key or checkpoint):
        raise AgentReplayError(
            "Anyone can sign a file, so say whose it should be: --public-key KEY, or --checkpoint FILE. "
            "The log's owner gets them from `agent-replay audit key` and `agent-replay audit checkpoint`."
        )
    report = ChainReport()
    followed = Chain(report, [public_key] if public_key else [], checkpoint)
    with _opened(path) as file:
        for _ in followed.follow(_links(path, file, report)):
            continue
    followed.finish()
    return report


def public_key_from(given: str) -> str:
    """The key itself, or a file that holds it."""
    text = _short_text(given) if os.path.exists(given) else given.strip()
    if not keys.PUBLIC_KEY.fullmatch(text):
        raise AgentReplayError(
            "--public-key is neither a public key, which is ed25519: and 64 hex digits, nor a file with one. "
            "Give what `agent-replay audit key` prints."
        )
    return text


def checkpoint_from(path: str) -> AuditCheckpoint:
    return AuditCheckpoint.parsed(_short_text(path), path)


def _cells(link: ChainLink) -> list[Any]:
    cells = link.line.split("\t", _CELLS - 1)
    cells += [""] * (_CELLS - len(cells))
    return [link.number, *cells, link.previous, link.hash, link.public_key, link.signature]


def _short_text(path: str) -> str:
    with _opened(path) as file:
        return " ".join(file.read(limits.AUDIT_LINE_CHARACTERS).split())


@contextmanager
def _opened(path: str) -> Iterator[TextIO]:
    try:
        with open(path, "rb") as raw:
            encoding = "utf-16" if raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            yield io.TextIOWrapper(raw, encoding, "replace")
    except OSError as error:
        raise AgentReplayError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def _links(path: str, file: TextIO, report: ChainReport) -> Iterator[ChainLink]:
    """No cell holds a line break, so a row is a line."""
    lines: Iterator[tuple[int, str]] = ((at, line) for at, line in enumerate(_lines(path, file), 1) if line)
    first = next(lines, (0, ""))
    if is_json := first[1].startswith("{") and '"previous_hash"' in first[1]:
        lines = chain([first], lines)
    elif next(csv.reader([first[1]]), None) != list(COLUMNS):
        raise AgentReplayError(
            f"{path} is not an audit log, or its columns were changed. Give the file as "
            "`agent-replay audit export` wrote it: a spreadsheet changes what it saves."
        )
    for at, line in lines:
        try:
            number, *cells = _from_json(line) if is_json else next(csv.reader([line], strict=True))
            if len(cells) != len(COLUMNS) - 1 or str(int(number)) != number:
                raise ValueError
        except (ValueError, TypeError, csv.Error, RecursionError):
            report.add(f"Line {at:,} is not a row of the log.")
            continue
        previous, own, public_key, signature = cells[_CELLS:]
        if (form := re.match("v([0-9]{1,9}):", signature)) and int(form[1]) > VERSION:
            raise TooNew(path, int(form[1]))
        yield ChainLink(int(number), "\t".join(cells[:_CELLS]), own, previous, public_key, signature)


def _lines(path: str, file: TextIO) -> Iterator[str]:
    while line := file.readline(limits.AUDIT_LINE_CHARACTERS + 1):
        if len(line) > limits.AUDIT_LINE_CHARACTERS:
            raise AgentReplayError(
                f"{path} has a line of more than {limits.AUDIT_LINE_CHARACTERS:,} characters, so it is not "
                "an audit log. Give the file that `agent-replay audit export` wrote."
            )
        yield line.strip()


def _from_json(line: str) -> list[str]:
    # As pairs, since of two fields with one name, another reader may take the one that was not checked.
    pairs = json.loads(line, object_pairs_hook=tuple)
    if len(found := dict(pairs)) != len(pairs) or found.keys() != set(COLUMNS):
        raise ValueError
    cells = ["" if found[name] is None else found[name] for name in COLUMNS[1:]]
    if set(map(type, cells)) != {str}:
        raise ValueError
    return [repr(found["row"]), *cells]
