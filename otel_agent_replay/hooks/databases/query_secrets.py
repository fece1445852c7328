"""Marks the secrets in a query and in its result, by the rules of its kind of database."""

import re
from functools import lru_cache
from typing import Any

from ...model.requests import QueryRequest, QueryResult
from .cells import stored_cell
from .copy_secrets import marked_copy
from .secret_marks import Mark, Marker, mark_for
from .sql_secrets import column_mark, copy_layout, sql_secrets

COPY_DATA = "COPY DATA"
"""The statement of the effect that ends a `COPY ... FROM STDIN`.

Its parameters hold the `data` that was sent, and the `COPY` that this is `of`, which is not stored again.
"""

_KEY_VALUE_SYSTEMS = ("redis", "valkey")
_DOCUMENT_SYSTEMS = ("mongodb",)
# Redis commands that take a key's values, with the index of the first.
_TAKE_VALUES = dict.fromkeys(["SET", "SETNX", "GETSET", "APPEND"], slice(1, 2)) | {
    **dict.fromkeys(["SETEX", "PSETEX", "LSET", "LREM", "JSON.SET"], slice(2, 3)),
    **dict.fromkeys(
        ["LPUSH", "RPUSH", "LPUSHX", "RPUSHX", "SADD", "SREM", "SISMEMBER", "SMISMEMBER"], slice(1, None)
    ),
    "AUTH": slice(-1, None),
}
# Those that take names and values in turn, with the index of the first name.
_TAKE_PAIRS = {"MSET": 0, "MSETNX": 0, "HSET": 1, "HMSET": 1, "HSETNX": 1, "CONFIG": 1, "CONFIG SET": 0}
_GIVE_VALUES = frozenset(
    {"GET", "GETDEL", "GETEX", "GETSET", "GETRANGE", "SET", "JSON.GET", "HVALS"}
    | {"LRANGE", "LINDEX", "LPOP", "RPOP", "SMEMBERS", "SPOP", "SRANDMEMBER"}
)
_GIVE_PAIRS = frozenset(["HGETALL", "HSCAN", "XRANGE", "XREVRANGE", "XREAD", "XREADGROUP", "CONFIG"])
# How Postgres, MySQL and MongoDB quote the value that broke a constraint.
_QUOTED_VALUES = (
    r"Key \((?P<name>.*?)\)=\((?P<value>.*)\)",
    r"Duplicate entry '(?P<value>.*)' for key '(?P<name>.*?)'",
    r'dup key: \{ (?P<name>[\w.]+): "(?P<value>.*?)"',
)
_MIN_QUOTED = 3
# Postgres quotes the whole row that broke a NOT NULL or a CHECK, without the names of its columns, and cuts
# each long value short with "...". A hash or a key is a long word with digits and letters, and no UUID.
_FAILING_ROW = re.compile(r"Failing row contains \((.*)\)")
_KEY_OR_HASH = re.compile(r"(?![\da-f]{8}-[\da-f]{4}-|.*(?:@|://))(?=.*\d)(?=.*[A-Za-z])[^\s{\[]{20,}")


class QuerySecrets:
    """The secrets of one query. `request` is its request with those marked."""

    def __init__(self, request: QueryRequest) -> None:
        self._original, self.request = request, request.copy()
        self.queued: list[QuerySecrets] = []  # the commands whose replies this one's lists
        self._marker = Marker(is_request=True)
        self._aliases: dict[str, Mark] = {}
        if request["system"] in _KEY_VALUE_SYSTEMS:
            self._mark_arguments()
        elif request["statement"] == COPY_DATA and "parameters" in request:
            parameters = self.request["parameters"] = request["parameters"].copy()
            layout = copy_layout(parameters.pop("of"))
            [parameters["data"]] = marked_copy([parameters["data"]], layout, self._marker)
        elif request["system"] not in _DOCUMENT_SYSTEMS:
            self._mark_sql()
        elif "parameters" in request:
            self.request["parameters"] = self._marker.fields(request["parameters"])

    def marked(self, result: QueryResult) -> QueryResult:
        """Return the query's result with its secrets marked."""
        marker, result = Marker(is_request=False), result.copy()
        if self._original["system"] in _DOCUMENT_SYSTEMS:
            return marker.fields(result)  # type: ignore[no-any-return]
        if "reply" in result and self._original["system"] in _KEY_VALUE_SYSTEMS:
            result["reply"] = self._marked_reply(result["reply"], marker)
        marks = [column_mark(name) or self._aliases.get(name.lower()) for name in result.get("columns", ())]
        if any(marks) and "rows" in result:
            result["rows"] = [list(map(marker.value, row, marks)) for row in result["rows"]]
        if result.get("native", {}).get("copy") == "out":
            pieces, layout = [piece for [piece] in result["rows"]], copy_layout(self._original["statement"])
            result["rows"] = [[piece] for piece in marked_copy(pieces, layout, marker)]
        if earlier := result.get("native", {}).get("earlier"):  # of a request with several statements
            result["native"] = result["native"] | {"earlier": list(map(self.marked, earlier))}
        return result

    def quoted_in(self, error: str) -> list[str]:
        """Return the secrets that the text of an error gives away."""
        found = [text for text in self._marker.texts if text in error]
        for pattern in _QUOTED_VALUES:
            for quoted in re.finditer(pattern, error):
                names, values = re.findall(r"[\w.]+", quoted["name"]), quoted["value"].split(", ")
                if len(names) != len(values):
                    names, values = (
                        [max(names, key=lambda name: bool(mark_for(name)), default="")],
                        [quoted["value"]],
                    )
                found += [value for name, value in zip(names, values, strict=True) if mark_for(name)]
        for row in _FAILING_ROW.findall(error):
            sent = repr(self._original)  # the query's own values were judged by their columns
            values = filter(_KEY_OR_HASH.fullmatch, row.split(", "))
            found += [value for value in values if value.removesuffix("...") not in sent]
        return [text for text in found if len(text) >= _MIN_QUOTED]

    def _mark_sql(self) -> None:
        request, marker = self.request, self._marker
        found = sql_secrets(request["statement"], request["system"])
        request["statement"], self._aliases = found.statement, found.aliases
        if found.literals:
            request["literals"] = [
                marker.value(stored_cell(value) if isinstance(value, bytes) else value, mark)
                for value, mark in found.literals
            ]
        if found.parameters and "parameters" in request:
            request["parameters"] = self._bound(request["parameters"], found.parameters)
        if found.parameters and "batch" in request:
            request["batch"] = [self._bound(each, found.parameters) for each in request["batch"]]

    def _bound(self, parameters: Any, marks: dict[int | str, Mark]) -> Any:
        if isinstance(parameters, dict):
            return {name: self._marker.value(item, marks.get(name)) for name, item in parameters.items()}
        if isinstance(parameters, list) and all(isinstance(each, list) for each in parameters):
            return [self._bound(each, marks) for each in parameters]
        if isinstance(parameters, list):
            return [self._marker.value(item, marks.get(at)) for at, item in enumerate(parameters)]
        return parameters

    def _mark_arguments(self) -> None:
        command, arguments = self._command()
        if not arguments:
            return
        marked, key_mark = list(arguments), Mark.SECRET if command == "AUTH" else _key_mark(arguments[0])
        if values := _TAKE_VALUES.get(command):
            marked[values] = self._marker.value(arguments[values], key_mark)
        elif command in _TAKE_PAIRS or command == "XADD":
            first = _TAKE_PAIRS.get(command, len(arguments) % 2)
            for at in range(first + 1, len(arguments), 2):
                mark = _key_mark(arguments[at - 1]) or (key_mark if command[0] == "H" else None)
                marked[at] = self._marker.value(arguments[at], mark)
        elif command == "HELLO" and "AUTH" in arguments[:-2]:
            at = arguments.index("AUTH") + 2
            marked[at] = self._marker.value(arguments[at], Mark.SECRET)
        self.request["parameters"] = marked

    def _command(self) -> tuple[str, list[Any]]:
        arguments = self._original.get("parameters")
        return self._original["statement"].upper(), arguments if isinstance(arguments, list) else []

    def _marked_reply(self, reply: Any, marker: Marker) -> Any:
        command, arguments = self._command()
        key_mark = _key_mark(arguments[0]) if arguments else None
        if self.queued and isinstance(reply, list) and len(reply) == len(self.queued):
            return [each._marked_reply(item, marker) for each, item in zip(self.queued, reply, strict=True)]
        if reply in ("OK", "QUEUED"):
            return reply
        if command in _GIVE_VALUES:
            return marker.value(reply, key_mark)
        if command == "HGET":
            return marker.value(reply, _key_mark(arguments[-1]) or key_mark) if arguments else reply
        if command in ("MGET", "HMGET") and isinstance(reply, list):
            names, key_mark = (arguments, None) if command == "MGET" else (arguments[1:], key_mark)
            if len(names) == len(reply):
                return [
                    marker.value(item, _key_mark(name) or key_mark)
                    for name, item in zip(names, reply, strict=True)
                ]
        if command.partition(" ")[0] in _GIVE_PAIRS:
            return _marked_pairs(reply, marker, key_mark if command == "HGETALL" else None)
        return reply


def _marked_pairs(reply: Any, marker: Marker, key_mark: Mark | None) -> Any:
    """Mark the values in every list of names and values that a reply holds."""
    if isinstance(reply, dict):
        return {key: _marked_pairs(item, marker, key_mark) for key, item in reply.items()}
    if not isinstance(reply, list):
        return reply
    return [
        marker.value(item, _key_mark(reply[at - 1]) or key_mark)
        if at % 2 and not isinstance(item, list)
        else _marked_pairs(item, marker, key_mark)
        if isinstance(item, list)
        else item
        for at, item in enumerate(reply)
    ]


def _key_mark(key: Any) -> Mark | None:
    return _text_key_mark(key) if isinstance(key, str) and len(key) < 512 else None


@lru_cache(maxsize=1024)
def _text_key_mark(key: str) -> Mark | None:
    """Return the mark for what is under a key such as `user:7:api_key`, or less surely `api_key:7:name`."""
    *others, last = map(mark_for, re.split(r"[:/.|]", key))
    if last or not any(others):
        return last
    return Mark.PIN if set(others) <= {None, Mark.PIN} else Mark.TOKEN
