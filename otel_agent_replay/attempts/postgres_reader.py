"""Runs one query on a real Postgres server, in a read-only transaction that is never committed.

It speaks the protocol itself, since the launcher has no driver, and the agent's driver needs raw cells.
"""

import base64
import getpass
import hashlib
import hmac
import os
import socket
import ssl
import struct
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, cast

from ..config.limits import MIB, QUERY_ANSWER_BYTES, REAL_READ_SECONDS
from ..errors import AgentReplayError
from ..hooks.databases.cells import raw_cell
from ..hooks.databases.postgres.cells import sized
from ..hooks.databases.postgres.messages import OVERSIZED, Body, MessageStream, message, string
from ..hooks.databases.postgres.results import Request, ResultBuilder, described, encoded, native
from ..model.requests import QueryResult, QuerySource

_VERSION, _SSL_REQUEST = 3 << 16, 80877103
_OK, _CLEARTEXT, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 3, 5, 10, 11, 12  # steps of a sign-in
_MAX_ITERATIONS = 1_000_000  # of SCRAM's hash, for which Postgres asks 4,096 by default
_MAX_RECEIVED_BYTES = 4 * QUERY_ANSWER_BYTES  # of all messages: rows, notices and errors
_TOO_LARGE = f"A query gave more than {QUERY_ANSWER_BYTES // MIB} MiB. Fetch less."
_VARIABLES = {
    "host": "PGHOST",
    "port": "PGPORT",
    "user": "PGUSER",
    "password": "PGPASSWORD",
    "dbname": "PGDATABASE",
    "options": "PGOPTIONS",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
_SOCKET_FOLDERS = ("/var/run/postgresql", "/tmp")


def read(source: QuerySource) -> QueryResult:
    """Return the server's answer, which may be an error. Raise if the server cannot be asked."""
    given = {name: str(value) for name, value in source["connection"].items() if value}
    options = {name: os.environ[each] for name, each in _VARIABLES.items() if each in os.environ} | given
    options.setdefault("user", getpass.getuser())
    try:
        with closing(_connect(options)) as connection:
            server = _Server(connection)
            server.sign_in(options)
            # Once a transaction has run a query, no `SET` can let it write.
            for statement in "BEGIN READ ONLY", "SELECT 1", *source.get("settings", ()):
                server.query(Request(system="", statement=statement), QuerySource())
                server.check_is_read_only()
            return server.query(cast(Request, source["request"]), source)
    except (OSError, ValueError, LookupError, struct.error) as error:  # the rest are for a garbled answer
        raise AgentReplayError(
            f"The read from Postgres at {options.get('host', 'its socket')} failed ({error}). "
            "Check that the server is up, and its address and password."
        ) from None


def _connect(options: dict[str, str]) -> socket.socket:
    host, port = (options.get(name, "").partition(",")[0] for name in ("host", "port"))
    port = port or "5432"
    if not host or host.startswith("/"):
        paths = [f"{folder}/.s.PGSQL.{port}" for folder in ([host] if host else _SOCKET_FOLDERS)]
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(REAL_READ_SECONDS)
        connection.connect(next(filter(os.path.exists, paths), host or paths[0]))
        return connection
    connection = socket.create_connection((host, int(port)), REAL_READ_SECONDS)
    if (mode := options.get("sslmode", "prefer")) == "disable":
        return connection
    connection.sendall(struct.pack("!II", 8, _SSL_REQUEST))
    if connection.recv(1) != b"S":
        if mode in ("prefer", "allow"):
            return connection
        connection.close()
        raise ConnectionError("the server offers no TLS")
    authority = options.get("sslrootcert")
    context = ssl.create_default_context(cafile=None if authority == "system" else authority)
    context.check_hostname = mode == "verify-full"
    if not (mode.startswith("verify") or authority):  # as libpq does in these modes
        context.verify_mode = ssl.CERT_NONE
    return context.wrap_socket(connection, server_hostname=host)


class _Server:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._stream = connection, MessageStream(from_client=False)
        self._status = b""
        self._deadline, self._bytes_left = time.monotonic() + REAL_READ_SECONDS, _MAX_RECEIVED_BYTES

    def _until_ready(self) -> Iterator[tuple[bytes, bytes]]:
        while data := self._connection.recv(1 << 16):
            self._bytes_left -= len(data)
            if self._bytes_left < 0:
                raise AgentReplayError(_TOO_LARGE)
            if time.monotonic() > self._deadline:
                raise TimeoutError("timed out")
            for kind, body in self._stream.feed(data):
                if kind == b"Z":
                    self._status = body
                    return
                yield kind, body
        raise ConnectionError("the server hung up")

    def check_is_read_only(self) -> None:
        if self._status != b"T":
            raise ConnectionError("a read-only transaction could not be set up")

    def sign_in(self, options: dict[str, str]) -> None:
        user, password = options["user"], options.get("password", "")
        startup = {"user": user, "database": options.get("dbname", user), "client_encoding": "UTF8"}
        startup |= {"options": options["options"]} if "options" in options else {}
        pairs = (string(word) for pair in startup.items() for word in pair)
        self._connection.sendall(message(b"", _VERSION.to_bytes(4), *pairs, b"\0"))
        scram = _Scram(password)
        for kind, body in self._until_ready():
            if kind == b"E":
                raise ConnectionError(Body(body).fields().get("M"))
            step, data = int.from_bytes(body[:4]), body[4:]
            if kind != b"R" or step == _OK:
                continue
            if step == _SASL_FINAL:
                scram.check(data)
                continue
            if step == _CLEARTEXT:
                answer = string(password)
            elif step == _MD5:
                inner = hashlib.md5(encoded(password + user)).hexdigest()
                answer = string("md5" + hashlib.md5(inner.encode() + data).hexdigest())
            elif step == _SASL:
                answer = string("SCRAM-SHA-256") + sized(b"n,," + scram.first)
            elif step == _SASL_CONTINUE:
                answer = scram.proof(data)
            else:
                raise ConnectionError("only a sign-in by password is supported")
            self._connection.sendall(message(b"p", answer))

    def query(self, request: Request, source: QuerySource) -> QueryResult:
        """Send it as a prepared statement, which cannot hold a second one that ends the transaction."""
        sent = [message(b"P", b"\0", string(request["statement"]), bytes(2)), message(b"D", b"S\0")]
        if not source.get("describes"):
            values: list[Any] = request.get("parameters", [])
            binary = request.get("binary", source.get("binary", False))
            sent += [
                message(
                    b"B",
                    b"\0\0",
                    _flags([isinstance(each, dict) for each in values]),
                    len(values).to_bytes(2),
                    *(sized(_parameter(each)) for each in values),
                    _flags(binary if isinstance(binary, list) else [binary]),
                ),
                message(b"D", b"P\0"),
                message(b"E", b"\0", request.get("limit", 0).to_bytes(4)),
            ]
        self._connection.sendall(b"".join([*sent, message(b"S")]))
        builder = ResultBuilder()
        for kind, body in self._until_ready():
            _take(builder, kind, Body(body))
            if builder.is_full or kind == OVERSIZED:
                raise AgentReplayError(_TOO_LARGE)
        return builder.result


def _take(builder: ResultBuilder, kind: bytes, body: Body) -> None:
    match kind:
        case b"t":
            native(builder.result)["parameter_types"] = body.integers(4)
        case b"T":
            builder.describe(described(*body.columns()))
        case b"D":
            builder.add_rows([body.cells()], 1)
        case b"C":
            builder.complete(body.string())
        case b"s":
            native(builder.result)["suspended"] = True
        case b"E":
            builder.fail(body.fields())


def _flags(flags: list[bool]) -> bytes:
    return struct.pack(f"!H{len(flags)}H", len(flags), *flags)


def _parameter(value: Any) -> bytes | None:
    """Return a stored parameter as text, from which the server works out its type, or as its raw bytes."""
    if isinstance(value, dict):
        return raw_cell(value.get("raw", value))
    if isinstance(value, list):
        return b"{" + b",".join(map(_array_item, value)) + b"}"
    return None if value is None else encoded(str(value))


def _array_item(value: Any) -> bytes:
    text = _parameter(value)
    if text is None or isinstance(value, list):
        return text or b"NULL"
    return b'"' + text.replace(b"\\", b"\\\\").replace(b'"', b'\\"') + b'"'


class _Scram:
    """The client's side of SCRAM-SHA-256 (RFC 5802), without channel binding."""

    def __init__(self, password: str) -> None:
        self._password, self._signature = encoded(password), b""
        self.first = b"n=,r=" + base64.b64encode(os.urandom(18))

    def proof(self, challenge: bytes) -> bytes:
        fields = {part[:1]: part[2:] for part in challenge.split(b",")}
        if not 0 < (iterations := int(fields[b"i"])) <= _MAX_ITERATIONS:
            raise ConnectionError(f"the server asks for {iterations} rounds of hashing")
        salted = hashlib.pbkdf2_hmac("sha256", self._password, base64.b64decode(fields[b"s"]), iterations)
        final = b"c=biws,r=" + fields[b"r"]
        conversation = b",".join([self.first, challenge, final])
        self._signature = hmac.digest(hmac.digest(salted, b"Server Key", "sha256"), conversation, "sha256")
        key = hmac.digest(salted, b"Client Key", "sha256")
        signature = hmac.digest(hashlib.sha256(key).digest(), conversation, "sha256")
        return final + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))

    def check(self, reply: bytes) -> None:
        if not hmac.compare_digest(reply, b"v=" + base64.b64encode(self._signature)):
            raise ConnectionError("the server did not prove that it knows the password")
