"""Marks a value that is secret only because of where it stands, such as a cell in the column `password`.

A marked value is `{MARK: value}`. A mark is a secret's name, so every redactor removes what is under it, and
a replay matches it as it does any placeholder. In a result, `as` gives the type that the value must keep.
"""

import json
import re
from functools import lru_cache
from typing import Any

from ...model.terms import Term
from ...redact import has_placeholder, is_secret_label, is_secret_name
from ...redact.harmless import is_exempt, is_often_ordinary
from ...redact.placeholders import as_digits, highest_placeholder
from ...redact.vault import is_wordy
from . import signed_form
from .cells import raw_cell, stored_cell


class Mark(Term):
    """How sure a name is. Each is spelled as a field that redaction treats in that way."""

    SECRET = "$secret"
    TOKEN = "$token"  # plain words under it are removed there, but not from other text
    PIN = "$pin"  # only digits are secret
    SIGNED = "$signed"  # a Django session, which is no secret itself, and is decoded for redaction to search


class _Type(Term):
    """What a marked value was, if a placeholder's text cannot stand in for it."""

    INTEGER = "integer"
    DIGITS = "digits"
    UUID = "uuid"
    BYTES = "bytes"  # the value is in hex
    JSON_STRING = "json string"  # the value is a string in a JSON text, decoded and without its quotes


_MARKS = tuple(Mark)
_JOINED = "$joined"  # a text, as a list of its plain and marked pieces
_DERIVED = re.compile(r"(?i)_?(?:hash(?:ed)?|digest|sha\d*|encrypted|ciphertext|json|blob|b64)(?:_\d+)?$")
_OTHER_SECRETS = ("session_key", "key_hash", "key_digest")
_HARMLESS = re.compile(r"(?i)t|f|true|false|null|\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?")
_UUID = re.compile(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{12}4[\da-f]{3}[89ab][\da-f]{15}")
_DOCUMENT = re.compile(r'\x01?\s*(?:\{.*\}|\[.*\]|".*")\s*', re.DOTALL)  # JSON, or a Postgres array
_LEAF = re.compile(r'"((?:[^"\\]++|\\.)*+)"(\s*:)?|(?<=[{,])([^\s"{}\[\],]++)(?=[,}])')
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
# The members of stored forms that have no room for a placeholder. Those with a dot are MongoDB's types.
_NOT_DATA = ("code", "converter", "$raw", "$ext", "$.objectId", "$.date", "$.extended")
_NESTED = (dict, list)
_MIN_GENERATED = 8
_MAX_NUMBER = 10**15
# Redaction searches later text for each secret number in turn, so only so many of a result's are remembered.
_REMEMBERED_NUMBERS = 100


@lru_cache(maxsize=4096)
def mark_for(name: str) -> Mark | None:
    """Return the mark for values under a column's or field's name, or None if they are ordinary."""
    name = name.rpartition(".")[2]
    name = name.lower() if name.isupper() else name  # capitals say nothing in SQL, unlike in a variable
    if is_exempt(name):
        return None
    stem = _DERIVED.sub("", name)
    if is_secret_name(name) or is_secret_name(stem) or name.endswith(_OTHER_SECRETS):
        return Mark.TOKEN if is_often_ordinary(name) else Mark.SECRET
    return Mark.PIN if is_secret_label(name) else None


class Marker:
    """Marks the secrets of one request or result.

    A request is never served, but it is compared. Its marks so depend on as little of a value as they can.
    """

    def __init__(self, *, is_request: bool) -> None:
        self.texts: list[str] = []  # all that were marked
        self._is_request = is_request
        self._numbers_left = _REMEMBERED_NUMBERS

    def value(self, value: Any, mark: Mark | None) -> Any:
        """Mark a stored cell, or each one in a list or a document."""
        if mark is None:
            return value
        if isinstance(value, list):
            return [self.value(item, mark) for item in value]
        if mark is Mark.SIGNED:
            return {mark: parts} if isinstance(value, str) and (parts := signed_form.parse(value)) else value
        if type(value) is int:
            return self._number(str(value), mark, _Type.INTEGER) or value
        if isinstance(value, str) and not _CONTROL.search(value, 1):
            return self._text(value, mark)
        if isinstance(value, str) or (isinstance(value, dict) and ("latin1" in value or "runs" in value)):
            return value if mark is Mark.PIN else self._bytes(raw_cell(value) or b"", mark)
        if not isinstance(value, dict):
            return value
        if "msgpack" in value and not isinstance(value["msgpack"], str):
            return self._generated_parts(value, mark)
        if "pickle" in value:
            return self._generated_parts(value, mark, every=str(value).count("{'text': ") == 1)
        return {key: item if key in _NOT_DATA else self.value(item, mark) for key, item in value.items()}

    def whole(self, text: str, mark: Mark) -> Any:
        """Mark a text as one value, whatever it holds."""
        return text if mark is Mark.SIGNED else self._typed(text, mark)

    def fields(self, value: Any) -> Any:
        """Mark whatever lies under a secret's name, at any depth of a document."""
        if type(value) is list:
            return [self.fields(item) if type(item) in _NESTED else item for item in value]
        if type(value) is not dict:
            return value
        marked = value.copy()
        for key, item in value.items():
            if mark := mark_for(key):
                marked[key] = self.value(item, mark)
            elif type(item) in _NESTED:
                marked[key] = self.fields(item)
        return marked

    def _text(self, text: str, mark: Mark) -> Any:
        if mark is not Mark.PIN and _DOCUMENT.fullmatch(text):
            return self._document(text, mark)
        if self._is_request:
            return self._typed(text, mark)
        if text.isascii() and text.isdigit():
            return self._number(text, mark, _Type.DIGITS) or text
        if mark is Mark.PIN or len(text) < 2 or _HARMLESS.fullmatch(text):
            return text
        return self._typed(text, mark, _Type.UUID if _UUID.fullmatch(text) else None)

    def _number(self, digits: str, mark: Mark, kind: _Type) -> Any:
        """Return the marked number, or None if it is so short that it is a count or a flag."""
        if self._is_request:
            self.texts.append(digits)
            return {mark: int(digits)}
        if len(digits) < (6 if mark is Mark.TOKEN else 3) or digits[0] == "-":
            return None
        self._numbers_left -= 1
        if self._numbers_left < 0 or len(digits) >= len(str(_MAX_NUMBER)):
            return self._typed(digits, Mark.SECRET, kind)
        return self._typed(digits, Mark.PIN, kind) if digits[0] == "0" else {mark: int(digits), "as": kind}

    def _bytes(self, raw: bytes, mark: Mark) -> Any:
        # A binary integer under this mark is a model's token, or a count of them.
        if mark is Mark.TOKEN and len(raw) <= 8 and raw.startswith(b"\0"):
            return stored_cell(raw)
        return self._typed(raw.hex(), mark, _Type.BYTES)

    def _typed(self, text: str, mark: Mark, kind: _Type | None = None) -> dict[str, Any]:
        self.texts.append(text)
        return {mark: text} if self._is_request or not kind else {mark: text, "as": kind, "size": len(text)}

    def _document(self, text: str, mark: Mark) -> Any:
        """Mark the strings of a JSON text or an array that may be secrets, and keep its structure."""
        pieces: list[Any] = []
        copied, is_named = 0, True  # True for a string with no key, or with a secret's
        for leaf in _LEAF.finditer(text):
            if leaf[2]:
                is_named = mark_for(leaf[1]) is not None
                continue
            group = 3 if leaf[3] else 1
            try:
                string = leaf[3] or json.loads(f'"{leaf[1]}"', strict=False)
            except ValueError:
                string = leaf[1]
            if (is_named or _looks_generated(string)) and not _HARMLESS.fullmatch(string):
                is_typed = _UUID.fullmatch(string) or (group == 3 and string.isdigit())
                marked = (
                    self._text(string, mark) if is_typed else self._typed(string, mark, _Type.JSON_STRING)
                )
                pieces += [text[copied : leaf.start(group)], marked]
                copied = leaf.end(group)
        return {_JOINED: [*pieces, text[copied:]]} if pieces else text

    def _generated_parts(self, value: Any, mark: Mark, *, every: bool = False) -> Any:
        """Mark the strings of a serialised object that may be secrets, or `every` one."""
        if isinstance(value, list):
            return [self._generated_parts(item, mark, every=every) for item in value]
        if isinstance(value, dict) and "latin1" not in value and "runs" not in value:
            return {
                key: item if key in _NOT_DATA else self._generated_parts(item, mark, every=every)
                for key, item in value.items()
            }
        is_secret = isinstance(value, dict) or (isinstance(value, str) and (every or _looks_generated(value)))
        return self.value(value, mark) if is_secret else value


def _looks_generated(text: str) -> bool:
    """True unless the text is words, an address or a date. Those are what else a set of credentials holds."""
    if has_placeholder(text):
        return True
    return len(text) >= _MIN_GENERATED and not (is_wordy(text) or " " in text or "://" in text)


def readable(value: Any) -> Any:
    """Return a request or a result as a screen shows it: each marked value is just its placeholder."""
    if isinstance(value, list):
        return [readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and isinstance(pieces := value.get(_JOINED), list):
        return "".join(str(readable(piece)) for piece in pieces)
    mark = next((each for each in _MARKS if each in value), None)
    if mark and value.keys() <= {mark, "as", "size"}:
        return value[mark]
    return {key: readable(item) for key, item in value.items()}


def unmarked(value: Any) -> Any:
    """Return a result without its marks. A secret that is still unknown becomes a value of its type."""
    if isinstance(value, list):
        return [unmarked(item) if isinstance(item, dict | list) else item for item in value]
    if not isinstance(value, dict):
        return value
    if _JOINED in value:
        return "".join(map(unmarked, value[_JOINED]))
    mark = next((each for each in _MARKS if each in value), None)
    if mark is None:
        return {key: unmarked(item) for key, item in value.items()}
    if mark is Mark.SIGNED:
        return signed_form.build(value[mark])
    text, size = str(value[mark]), value.get("size", 0)
    number = highest_placeholder(text)  # 0 if redaction spared it, or if today's run has shown the secret
    match value.get("as"):
        case _Type.INTEGER:
            return int(as_digits(text))
        case _Type.DIGITS:
            return as_digits(text)
        case _Type.UUID if number:
            uuid = f"00000000-0000-4000-8000-{number:012x}"
            return uuid if size == len(uuid) else uuid.replace("-", "")
        case _Type.BYTES:
            return stored_cell(bytes.fromhex(f"{number:0{size}x}"[-size:] if number else text))
        case _Type.JSON_STRING:
            return json.dumps(text, ensure_ascii=False)[1:-1]
    return text
