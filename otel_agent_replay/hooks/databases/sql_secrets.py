"""Reads an SQL statement for the parameters, literals and result columns that hold secrets."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from ...redact.names import KEYWORDS, LABEL_KEYWORDS
from .secret_marks import Mark, mark_for

_STRING = r"'(?:[^']++|'')*+'"
_ESCAPED = r"'(?:[^'\\]++|''|\\.)*+'"
_TOKEN = r"""--[^\n]*|/\*.*?(?:\*/|$)
    |(?P<string>{strings}|\$(?P<tag>[A-Za-z_]*)\$.*?\$(?P=tag)\$)
    |(?P<parameter>\?\d*|%[sbt]|%\(\w+\)[sbt]|[$:@]\w+)
    |(?P<number>\d[\w.]*)
    |(?P<name>\w+|"(?:[^"]++|"")*+"|`[^`]*+`)
    |(?P<sign>::\s*\w+(?:\[\])?|->>?|[<>!:=]+|\S)"""
_MYSQL_STRINGS = rf"""[XxNn]?{_ESCAPED}|"(?:[^"\\]++|""|\\.)*+\""""
_STRINGS = rf"[Ee]{_ESCAPED}|[XxNn]?{_STRING}"
_SESSION_COLUMN = "session_data"  # of Django's table of sessions
_HINTS = (*KEYWORDS, *LABEL_KEYWORDS, _SESSION_COLUMN, "identified", "'\\x", "x'")
_COMPARISONS = frozenset({"=", "==", "<>", "!=", ":=", "=>", "like", "ilike", "glob", "in", "is", "to"})
_CLAUSES = frozenset(
    {"and", "or", "where", "from", "select", "order", "group", "having", "limit", "offset", "returning", "on"}
    | {"when", "then", "else", "end", "union", "join", "values", "set", "for", "valid", ";"}
)
_HEX_LITERAL = re.compile(r"(?:[Ee]?'\\\\?x|[Xx]')((?:[\dA-Fa-f]{2}){6,})'")
_MAX_CACHED = 4096  # characters of a statement

_tables: dict[str, tuple[Mark | None, ...]] = {}
"""The marks of each table's columns, if this process has seen it created and it has a secret column."""


class _Kind(Enum):
    STRING = auto()
    PARAMETER = auto()
    NUMBER = auto()
    NAME = auto()
    SIGN = auto()


class _Token(NamedTuple):
    kind: _Kind
    text: str
    word: str  # in lower case
    start: int

    @property
    def mark(self) -> Mark | None:
        """The mark for a value under this name."""
        return _name_mark(self.text.strip("\"`'")) if self.kind in (_Kind.NAME, _Kind.STRING) else None


class Literal(NamedTuple):
    """A literal that is secret, or that is binary data and so may hide a secret."""

    value: str | bytes
    mark: Mark | None


class SqlSecrets(NamedTuple):
    """Where the secrets of a statement are. Nothing in it may be changed, since it is cached."""

    statement: str  # with `?` in place of each of `literals`
    literals: list[Literal]
    parameters: dict[int | str, Mark]  # by position, from 0, and by name
    aliases: dict[str, Mark]  # the result columns that are a secret column under another name


class CopyLayout(NamedTuple):
    """The columns and options of a `COPY`."""

    marks: tuple[Mark | None, ...]  # of its columns, as far as they are known
    has_header: bool
    delimiter: bytes
    null: bytes
    quote: bytes  # empty unless it is CSV
    escape: bytes


def sql_secrets(statement: str, system: str) -> SqlSecrets:
    read = _read if len(statement) > _MAX_CACHED else _read_cached
    return read(statement, system in ("mysql", "mariadb"), len(_tables))


@lru_cache(maxsize=1024)
def column_mark(name: str) -> Mark | None:
    """Return the mark for a result's column, which SQLite and MySQL may name after its expression."""
    if "(" not in name and "|" not in name:
        return _name_mark(name)
    if re.match(r"(?i)\s*(?:count|length|exists|sum|avg|typeof)\b", name):
        return None
    return next(filter(None, map(mark_for, re.findall(r"\w+", name))), None)


def _name_mark(name: str) -> Mark | None:
    return Mark.SIGNED if name == _SESSION_COLUMN else mark_for(name)


def copy_layout(sql: str) -> CopyLayout:
    """Return how the last `COPY` in the SQL writes its rows."""
    return _Reader(_tokens(sql, is_mysql=False), {}).read_copy()


def without_literals(statement: str) -> str:
    """Return a statement with `?` in place of every string and number."""
    return _pattern(is_mysql=False).sub(lambda at: "?" if at["string"] or at["number"] else at[0], statement)


@lru_cache
def _pattern(*, is_mysql: bool) -> re.Pattern[str]:
    return re.compile(_TOKEN.format(strings=_MYSQL_STRINGS if is_mysql else _STRINGS), re.VERBOSE | re.DOTALL)


def _tokens(statement: str, *, is_mysql: bool) -> list[_Token]:
    return [
        _Token(_Kind[each.lastgroup.upper()], each[0], each[0].lower(), each.start())
        for each in _pattern(is_mysql=is_mysql).finditer(statement)
        if each.lastgroup
    ]


def _read(statement: str, is_mysql: bool, _: int) -> SqlSecrets:
    """The last argument keeps the cache from answering once more tables are known."""
    found = SqlSecrets(statement, [], {}, {})
    lowered = statement.lower()
    if not any(hint in lowered for hint in (*_HINTS, *_tables)):
        return found
    tokens = _tokens(statement, is_mysql=is_mysql)
    marks = _Reader(tokens, found.aliases).read()
    pieces, copied = [], 0
    positions: dict[object, int] = {}
    for at, token in enumerate(tokens):
        mark = marks.get(at)
        if token.kind is _Kind.PARAMETER:
            name = token.text.strip("?$:@") if token.text[0] != "%" else token.text[2:-2]
            # A name that comes again has the position of its first use.
            position = int(name) - 1 if name.isdigit() else positions.setdefault(name or at, len(positions))
            if mark:
                found.parameters[position] = found.parameters[name] = mark
        elif token.kind in (_Kind.STRING, _Kind.NUMBER):
            binary = _HEX_LITERAL.fullmatch(token.text)
            if mark or binary:
                value = bytes.fromhex(binary[1]) if binary else _decoded(token.text, is_mysql=is_mysql)
                found.literals.append(Literal(value, mark))
                pieces += [statement[copied : token.start], "?"]
                copied = token.start + len(token.text)
    return found._replace(statement="".join(pieces) + statement[copied:])


_read_cached = lru_cache(maxsize=512)(_read)


def _decoded(literal: str, *, is_mysql: bool) -> str:
    """Return the value of a string or number."""
    if literal[0] == "$":
        tag_size = literal.index("$", 1) + 1
        return literal[tag_size:-tag_size]
    if (quote := literal[-1]) not in "'\"":
        return literal
    text = literal[literal.index(quote) + 1 : -1].replace(quote * 2, quote)
    if not is_mysql and literal[0] not in "Ee":
        return text
    return re.sub(r"\\(.)", lambda at: {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}.get(at[1], at[1]), text)


class _Reader:
    """Finds the tokens that are compared with a secret column, or are put into one."""

    def __init__(self, tokens: list[_Token], aliases: dict[str, Mark]) -> None:
        self._tokens, self._aliases = tokens, aliases
        self._marks: dict[int, Mark] = {}

    def read(self) -> dict[int, Mark]:
        """Return the marks by the index of each token."""
        for at, token in enumerate(self._tokens):
            if token.word in ("into", "insert", "replace") and self._word(at + 1) not in ("into", "("):
                self._insert(at + 1)
            elif token.word == "table":
                self._create(at + 4 if self._word(at + 1) == "if" else at + 1)
            elif token.word == "identified":  # BY 'x', or WITH plugin BY 'x'
                self._expression(at + 4 if self._word(at + 1) == "with" else at + 2, Mark.SECRET)
            elif token.word in ("key", "rekey") and self._word(at - 1) == "pragma":  # SQLCipher's
                self._expression(at + 1, Mark.SECRET)
            elif (token.kind is _Kind.NAME or self._word(at - 1) in ("->", "->>")) and (mark := token.mark):
                self._column(at, mark)
        return self._marks

    def read_copy(self) -> CopyLayout:
        words = [token.word for token in self._tokens]
        at = max((at + 1 for at, word in enumerate(words) if word == "copy"), default=0)
        if self._word(at) == "(":
            marks, at = self._selected(at + 1), self._columns(at)[1]
        else:
            table, at = self._table(at)
            marks, at = self._columns(at) if self._word(at) == "(" else (_tables.get(table, ()), at)
        options: dict[str, bytes] = {}  # each word, with the string that follows it
        while (word := self._word(at)) not in (";", "where"):
            at += 2 if self._word(at + 1) == "as" else 1
            is_string = self._word(at) != ";" and self._tokens[at].kind is _Kind.STRING
            value = _decoded(self._tokens[at].text, is_mysql=False) if is_string else self._word(at)
            options[word.strip("'")] = value.encode(errors="replace")
        is_csv = "csv" in options
        quote = options.get("quote", b'"')[:1] if is_csv else b""
        return CopyLayout(
            marks,
            has_header=options.get("header", b"off") not in (b"off", b"false", b"0"),
            delimiter=options.get("delimiter", b"")[:1] or (b"," if is_csv else b"\t"),
            null=options.get("null", b"" if is_csv else b"\\N"),
            quote=quote,
            escape=options.get("escape", b"")[:1] or quote,
        )

    def _selected(self, at: int) -> tuple[Mark | None, ...]:
        """Return the marks of the columns of the SELECT that starts here, up to any `*`."""
        marks: list[Mark | None] = []
        while self._word(at) in ("select", ","):
            start, at = at + 1, self._expression(at + 1, None)
            if self._word(at - 1) == "*":
                break
            marks.append(next(filter(None, (token.mark for token in self._tokens[start:at])), None))
        return tuple(marks)

    def _word(self, at: int) -> str:
        """Return a token in lower case. Past either end there is `;`."""
        return self._tokens[at].word if 0 <= at < len(self._tokens) else ";"

    def _column(self, at: int, mark: Mark) -> None:
        before = at - 3 if self._word(at - 1) == "." else at - 1
        if before > 0 and self._word(before) in ("=", "<>", "!="):
            self._marks[before - 1] = mark
        after = at + 1
        while self._word(after) in (")", "not") or self._word(after).startswith("::"):
            after += 1
        if (word := self._word(after)) in _COMPARISONS:
            self._expression(after + 1, mark)
        elif word == "as" and self._word(at + 1) != ")":
            self._aliases[self._word(after + 1).strip('"`')] = mark
        elif word != ";" and self._tokens[after].kind in (_Kind.STRING, _Kind.PARAMETER):
            self._marks[after] = mark  # PASSWORD 'x'

    def _expression(self, at: int, mark: Mark | None) -> int:
        """Mark the expression that starts here, except for its subqueries. Return where it ends."""
        outer: list[Mark | None] = []
        cases = 0
        while (word := self._word(at)) != ";":
            if word in ("(", "["):
                outer.append(mark)
            elif outer:
                mark = outer.pop() if word in (")", "]") else None if word == "select" else mark
            elif word == "case" or (cases and word == "end"):
                cases += 1 if word == "case" else -1
            elif not cases and (word in (",", ")") or word in _CLAUSES):
                break
            is_condition = cases and self._word(at - 1) not in ("then", "else")
            if mark and not is_condition and self._tokens[at].kind is not _Kind.NAME:
                self._marks[at] = mark
            at += 1
        return at

    def _table(self, at: int) -> tuple[str, int]:
        """Return the name of a table without its schema, and the index after it."""
        while self._word(at + 1) == ".":
            at += 2
        return self._word(at).strip('"`'), at + 3 if self._word(at + 1) == "as" else at + 1

    def _columns(self, at: int) -> tuple[tuple[Mark | None, ...], int]:
        """Return the marks of the columns that a bracket lists or defines, and the index after it."""
        marks, depth = [], 0
        while (word := self._word(at)) != ";":
            depth += (word == "(") - (word == ")")
            at += 1
            if depth == 0:
                break
            if depth == 1 and word in ("(", ",") and at < len(self._tokens):
                marks.append(self._tokens[at + (self._word(at) == "[" and self._word(at + 1) != ";")].mark)
        return tuple(marks), at

    def _create(self, at: int) -> None:
        table, at = self._table(at)
        if self._word(at) == "(" and any(marks := self._columns(at)[0]):
            _tables[table] = marks

    def _insert(self, at: int) -> None:
        table, at = self._table(at)
        marks, at = self._columns(at) if self._word(at) == "(" else (_tables.get(table, ()), at)
        if not any(marks):
            return
        # Django and SQLAlchemy insert many rows with a SELECT from UNNEST or from VALUES.
        while (word := self._word(at)) not in ("values", "value", "unnest", ";"):
            at = self._row(at + 1, marks) if word == "select" else at + 1
        while self._word(at) in ("values", "value", "unnest", ",") and self._word(at + 1) == "(":
            at = self._row(at + 2, marks) + 1

    def _row(self, at: int, marks: tuple[Mark | None, ...]) -> int:
        """Mark a list of expressions, one for each column. Return where it ends."""
        columns = iter(marks)
        while self._word(at := self._expression(at, next(columns, None))) == ",":
            at += 1
        return at
