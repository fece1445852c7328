"""Turns Redis's wire protocol, RESP2 or RESP3, into readable JSON and back."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...config.limits import QUERY_ANSWER_BYTES
from .cells import raw_cell, stored_cell

_STRINGS, _LISTS, _NUMBERS = b"$=!", b"*~>", b":("
_MAP, _BOOLEAN, _NULL = b"%#_"
_MASK = "(not recorded)"

# These commands take a subcommand, which is part of their name.
_GROUPS = frozenset(
    {"ACL", "CLIENT", "CLUSTER", "COMMAND", "CONFIG", "FUNCTION", "MEMORY", "OBJECT", "PUBSUB", "SCRIPT"}
    | {"SENTINEL", "XGROUP", "XINFO"}
)
# Every other command is taken to write. `EXEC` is here because each command that it runs is a query too.
_READING = frozenset(
    """
    AUTH BITCOUNT BITFIELD_RO BITPOS CLIENT_GETNAME CLIENT_ID CLIENT_INFO CLIENT_LIST CLIENT_SETINFO
    CLIENT_SETNAME CLUSTER_INFO CLUSTER_NODES CLUSTER_SHARDS CLUSTER_SLOTS COMMAND CONFIG_GET DBSIZE DISCARD
    DUMP ECHO EVALSHA_RO EVAL_RO EXEC EXISTS EXPIRETIME FCALL_RO GEODIST GEOHASH GEOPOS GEORADIUSBYMEMBER_RO
    GEORADIUS_RO GEOSEARCH GET GETBIT GETRANGE HELLO HEXISTS HEXPIRETIME HGET HGETALL HKEYS HLEN HMGET HPTTL
    HRANDFIELD HSCAN HSTRLEN HTTL HVALS INFO KEYS LASTSAVE LCS LINDEX LLEN LPOS LRANGE MEMORY_USAGE MGET
    MONITOR MULTI OBJECT PEXPIRETIME PFCOUNT PING PSUBSCRIBE PTTL PUBSUB PUNSUBSCRIBE QUIT RANDOMKEY READONLY
    ROLE SCAN SCARD SCRIPT_EXISTS SDIFF SELECT SINTER SINTERCARD SISMEMBER SMEMBERS SMISMEMBER SORT_RO
    SRANDMEMBER SSCAN SSUBSCRIBE STRLEN SUBSCRIBE SUNION SUNSUBSCRIBE TIME TTL TYPE UNSUBSCRIBE UNWATCH WATCH
    XINFO XLEN XPENDING XRANGE XREAD XREVRANGE ZCARD ZCOUNT ZDIFF ZINTER ZINTERCARD ZLEXCOUNT ZMSCORE
    ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK
    ZSCAN ZSCORE ZUNION SENTINEL_MASTERS SENTINEL_SLAVES SENTINEL_GET-MASTER-ADDR-BY-NAME
    BF.EXISTS BF.MEXISTS FT._LIST FT.AGGREGATE FT.EXPLAIN FT.HYBRID FT.INFO FT.SEARCH JSON.ARRINDEX
    JSON.ARRLEN JSON.GET JSON.MGET JSON.OBJKEYS JSON.OBJLEN JSON.STRLEN JSON.TYPE TS.GET TS.INFO TS.MGET
    TS.MRANGE TS.RANGE TS.REVRANGE VCARD VDIM VEMB VGETATTR VINFO VSIM
    """.split()  # noqa: SIM905
)


class Command(NamedTuple):
    name: str  # in capitals, with its subcommand
    arguments: list[Any]  # as `stored_cell` gives them, and without passwords

    @property
    def writes(self) -> bool:
        return self.name.partition(" ")[0] not in _READING and self.name.replace(" ", "_") not in _READING


class Reply(NamedTuple):
    """One reply. Its values and their types are kept apart, so that redaction may change a length."""

    value: Any
    types: str  # RESP's character for each value, outermost first

    @property
    def is_error(self) -> bool:
        return self.types in ("-", "!")


def parse_commands(data: bytes) -> Iterator[Command]:
    """Yield the commands that a client has packed."""
    at = 0
    while at < len(data):
        end = data.index(b"\r\n", at)
        words, header, at = [], data[at:end], end + 2
        if not header.startswith(b"*"):  # an inline command
            words = header.split()
        else:
            for _ in range(int(header[1:])):
                start = data.index(b"\n", at) + 1
                if (end := start + int(data[at + 1 : start])) < start:
                    raise ValueError("an argument has a negative length")
                words.append(data[start:end])
                at = end + 2
        if words:
            name = words.pop(0).decode("latin-1").upper()
            if name in _GROUPS and words:
                name += " " + words.pop(0).decode("latin-1").upper()
            yield Command(name, _without_passwords(name, list(map(_stored_argument, words))))


def _stored_argument(raw: bytes) -> Any:
    if len(raw) > QUERY_ANSWER_BYTES:  # a digest is enough to compare it
        return {"sha256": hashlib.sha256(raw).hexdigest(), "size": len(raw)}
    return stored_cell(raw)


def _without_passwords(name: str, arguments: list[Any]) -> list[Any]:
    """Leave out the credentials of a command, so that a replay matches it with any or none."""
    if name == "AUTH":
        return []
    if name == "ACL SETUSER":  # these characters start the rules that give a password or its hash
        return [rule if isinstance(rule, str) and rule[:1] not in "><#!" else _MASK for rule in arguments]
    if name == "CONFIG SET":
        names = ["", *(str(word).lower() for word in arguments)]
        return [
            _MASK if before.endswith(("pass", "auth")) else word
            for before, word in zip(names, arguments, strict=False)
        ]
    if name in ("HELLO", "MIGRATE"):
        for at, word in enumerate(arguments):
            if (option := str(word).upper()) in ("AUTH", "AUTH2"):
                return arguments[:at] + arguments[at + (2 if (name, option) == ("MIGRATE", "AUTH") else 3) :]
    return arguments


def parse_reply(data: bytearray) -> tuple[Reply, int] | None:
    """Return the reply at the start of `data` and its size, or None if it is not complete."""
    types = bytearray()
    try:
        value, size = _parse(data, 0, types)
    except (ValueError, IndexError):
        return None
    return (Reply(value, types.decode("latin-1")), size) if size <= len(data) else None


def _parse(data: bytearray, at: int, types: bytearray) -> tuple[Any, int]:
    kind, end = data[at], data.index(b"\r\n", at)
    line, at = data[at + 1 : end], end + 2
    types.append(kind)
    if kind in _STRINGS:
        if (size := int(line)) < 0:
            return None, at
        is_kept = at + size <= QUERY_ANSWER_BYTES  # or else only the reply's end matters
        return stored_cell(bytes(data[at : at + size])) if is_kept else "", at + size + 2
    if kind in _LISTS or kind == _MAP:
        size, items = int(line), []
        for _ in range(size * 2 if kind == _MAP else size):
            item, at = _parse(data, at, types)
            items.append(item)
        if kind == _MAP:
            return [items[index : index + 2] for index in range(0, len(items), 2)], at
        return None if size < 0 else items, at
    if kind in _NUMBERS:
        return int(line), at
    return line == b"t" if kind == _BOOLEAN else None if kind == _NULL else stored_cell(bytes(line)), at


def render_reply(reply: Reply) -> bytes:
    """Return a reply as a server sends it."""
    return b"".join(_render(reply.value, iter(reply.types.encode("latin-1"))))


def _render(value: Any, types: Iterator[int]) -> Iterator[bytes]:
    kind = next(types)
    if value is None:
        yield b"_\r\n" if kind == _NULL else b"%c-1\r\n" % kind
    elif isinstance(value, list):
        yield b"%c%d\r\n" % (kind, len(value))
        for item in [part for pair in value for part in pair] if kind == _MAP else value:
            yield from _render(item, types)
    elif kind == _BOOLEAN:
        yield b"#t\r\n" if value else b"#f\r\n"
    elif isinstance(value, int):
        yield b"%c%d\r\n" % (kind, value)
    else:
        raw = raw_cell(value) or b""
        yield b"%c%d\r\n%b\r\n" % (kind, len(raw), raw) if kind in _STRINGS else b"%c%b\r\n" % (kind, raw)
