"""Empty successes, for writes that an attempt captures and never sends, in the form that each hook stores."""

import re
from typing import Any

from ..hooks.databases.queries import sql_verb
from ..model.effect import Effect, Outcome
from ..model.kinds import Kind
from ..model.requests import MailRequest, QueryRequest, QueryResult, SocketRequest

_CHANGING_VERBS = ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE")
_OPENING_VERBS = ("BEGIN", "START", "SAVEPOINT")
_ENDING_VERBS = ("COMMIT", "END", "ROLLBACK", "ABORT")
_SESSION_VERBS = (*_OPENING_VERBS, *_ENDING_VERBS, "RELEASE", "SET", "RESET", "CONNECT")
_SQL_SYSTEMS = ("postgresql", "sqlite", "mysql")
_RETURNING = re.compile(r"\bRETURNING\s+([\w\s.,\"]+);?\s*\Z", re.IGNORECASE)
_INTEGER_TYPE = [0, 0, 23, 4, -1]  # a Postgres column's table, number, type id, size and modifier
_POSTGRES_SETTINGS = {
    "server_version": "16.0",
    "client_encoding": "UTF8",
    "server_encoding": "UTF8",
    "DateStyle": "ISO, MDY",
    "TimeZone": "UTC",
    "integer_datetimes": "on",
    "standard_conforming_strings": "on",
}
_REDIS_SAYS_OK = ("SET", "SETEX", "PSETEX", "MSET", "HMSET", "LSET", "LTRIM", "RENAME", "FLUSHDB", "FLUSHALL")
_REDIS_OPENS = ("MULTI", "DISCARD", "WATCH", "UNWATCH")
_MYSQL_GREETING = {
    "protocol_version": 10,
    "server_version": "8.0.0",
    "server_thread_id": [1],
    "server_capabilities": 0,
    "server_status": 0,
    "host_info": "",
}
_MONGODB_HELLO = {
    "ok": 1.0,
    "ismaster": True,
    "msg": "isdbgrid",  # a router, which takes transactions whatever the client's options are
    "minWireVersion": 0,
    "maxWireVersion": 21,
    "logicalSessionTimeoutMinutes": 30,
}
_MONGODB_SHARDED = 3  # PyMongo's number for that type of topology
_SMTP_CODES = {"connect": 220, "STARTTLS": 220, "AUTH": 235, "QUIT": 221, "DATA": 354}
_SMTP_FEATURES = "localhost\nSTARTTLS\nAUTH PLAIN LOGIN\n8BITMIME\nSMTPUTF8"


def only_prepares(effect: Effect) -> bool:
    """True if it opens a connection or steers a transaction, and so has no answer worth waiting for."""
    if effect.kind == Kind.SOCKET:
        return effect.request_as(SocketRequest)["protocol"] == "smtp" or _greeting(effect) is not None
    if effect.kind != Kind.QUERY:
        return False
    request = effect.request_as(QueryRequest)
    statement = request["statement"]
    if request["system"] == "redis":  # EXEC gives the replies of its commands, and a read's is not invented
        queued = _queued(effect)
        return statement in _REDIS_OPENS or (queued is not None and all(writes for _, writes in queued))
    if request["system"] not in _SQL_SYSTEMS:
        return False
    is_setting = bool(effect.details.get("setup") and effect.details.get("writes"))
    return is_setting or (sql_verb(statement) in _SESSION_VERBS and ";" not in statement.rstrip("; \n"))


def fits(earlier: Outcome | None, effect: Effect) -> bool:
    """False if an identical request's outcome cannot be reused, as that of an EXEC of more commands."""
    if (queued := _queued(effect)) is None:
        return True
    replies = earlier.value.get("reply") if earlier and earlier.value else None
    return isinstance(replies, list) and len(replies) == len(queued)


def empty_success(effect: Effect, language: str) -> Outcome | None:
    """Return an outcome that says only that it went well, or None if no such outcome can be made."""
    value: Any = None
    match effect.kind:
        case Kind.HTTP:
            headers = [["content-type", "application/json"], ["content-length", "2"]]
            head = {"status": 200, "reason": "OK", "version": "HTTP/1.1", "headers": headers}
            return Outcome(head, chunks=[b"{}"], times=[0, 0])
        case Kind.PROCESS:
            value = {"exit_code": 0, "status": 0}
        case Kind.ENQUEUE:
            value = {"id": "invented", "ignored": True} if effect.request.get("system") == "celery" else {}
        case Kind.MAIL:
            accepted = [[250, "OK"]] * (1 + len(effect.request_as(MailRequest)["recipients"]))
            value = {"replies": [*accepted, [_SMTP_CODES["DATA"], "OK"], [250, "OK"]]}
        case Kind.SOCKET if greeting := _greeting(effect):
            value = greeting
        case Kind.SOCKET if only_prepares(effect):
            verb = re.split(r"\W", str(effect.request.get("sent")))[0]
            value = {"reply": [_SMTP_CODES.get(verb, 250), _SMTP_FEATURES if verb == "EHLO" else "OK"]}
        case Kind.QUERY:
            value = _query_result(effect, is_node=language == "node")
    return None if value is None else Outcome(value)


def _greeting(effect: Effect) -> dict[str, Any] | None:
    """Return what a database's hook keeps of connecting, for a run that failed before it connected."""
    request = effect.request_as(SocketRequest)
    if not effect.details.get("setup"):
        return None
    if request["protocol"] == "mongodb":
        host, _, port = request["address"].partition(",")[0].rpartition(":")
        address = [host, int(port)] if port.isdecimal() else [port, 27017]
        return {"type": _MONGODB_SHARDED, "set": None, "servers": [[address, _MONGODB_HELLO]]}
    return _MYSQL_GREETING if request["protocol"] == "mysql" else None


def _queued(effect: Effect) -> list[tuple[str, bool]] | None:
    return (effect.source or {}).get("queued")


def _redis_reply(command: str) -> tuple[str | int, str]:
    """Return a command's reply, and RESP's character for its type."""
    if command == "XADD":
        return "1-0", "$"
    return ("OK", "+") if command in (*_REDIS_SAYS_OK, *_REDIS_OPENS) else (1, ":")


def _query_result(effect: Effect, *, is_node: bool) -> QueryResult | None:
    """A statement is said to have changed one row, since an ORM takes any other count for a conflict."""
    request = effect.request_as(QueryRequest)
    system, verb = request["system"], sql_verb(request["statement"])
    if system == "redis":
        if (queued := _queued(effect)) is None:
            reply, types = _redis_reply(verb)
            return QueryResult(reply=reply, native={"types": types})
        replies = [_redis_reply(command) for command, _ in queued]
        types = "*" + "".join(each for _, each in replies)
        return QueryResult(reply=[each for each, _ in replies], native={"types": types})
    if system == "mongodb":
        return QueryResult(reply={"n": 1, "nModified": 1, "ok": 1.0})
    if system not in _SQL_SYSTEMS or verb == "COPY":
        return None
    changes_rows = verb in _CHANGING_VERBS
    result = QueryResult(count=1) if changes_rows else QueryResult()
    if returning := _RETURNING.search(request["statement"]):  # as an ORM asks for the new row's id
        result["columns"] = [re.findall(r"\w+", each)[-1] for each in returning[1].split(",")]
        result["rows"] = [[1] + [None] * (len(result["columns"]) - 1)]
    if system == "postgresql":
        tag = {"INSERT": "INSERT 0 1"}.get(verb, f"{verb} 1" if changes_rows else verb)
        return _postgres_result(result, tag, effect, is_node=is_node)
    if system == "mysql":
        result["count"] = int(changes_rows)
        result["native"] = {"insert_id": 1, "status": 0, "warnings": 0, "info": ""}
    elif is_node:
        result["native"] = {"rowid": "1", "types": [""] * len(result.get("columns", ()))}
    else:
        result["native"] = {"rowcount": result.get("count", -1), "lastrowid": 1}
        if changes_rows or verb in _OPENING_VERBS:
            result["native"]["in_transaction"] = True
    return result


def _postgres_result(result: QueryResult, tag: str, effect: Effect, *, is_node: bool) -> QueryResult:
    if tag == "CONNECT":
        return QueryResult(native={"settings": _POSTGRES_SETTINGS})
    is_binary = bool(effect.request.get("binary", (effect.source or {}).get("binary")))
    result["native"] = {"tag": tag}
    if "rows" in result:
        result["native"]["types"] = [*_INTEGER_TYPE, int(is_binary)] * len(result["columns"])
        result["rows"][0][0] = 1 if is_binary else "1"
    return for_node_postgres(result) if is_node else result


def for_node_postgres(result: QueryResult) -> QueryResult:
    """Return a result of Python's Postgres hooks as js/src/core/hooks/databases/pg_messages.js stores it."""
    native, width = result["native"], len(_INTEGER_TYPE) + 1
    if error := result.get("error"):
        fields = {"severity": "ERROR", "code": error["type"], "message": error["message"]}
        return QueryResult(error=error, native={"error": fields})
    converted = {"ends": "commandComplete", "tag": native["tag"]}
    if types := native.get("types"):
        converted["fields"] = [[*types[at : at + width - 1], "text"] for at in range(0, len(types), width)]
    if native["tag"] in (*_OPENING_VERBS, *_ENDING_VERBS):
        converted["status"] = "T" if native["tag"] in _OPENING_VERBS else "I"
    node_result = result.copy()
    node_result["native"] = converted
    return node_result
