"""The framer of a WebSocket connection (RFC 6455), whichever client library speaks it.

A turn holds whole messages, unmasked and decompressed. Pings and pongs are left out, and so are the headers
of the client's handshake, as they are of any HTTP request.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from ...config.limits import SOCKET_TURN_BYTES
from ...redact import is_secret_name
from ..databases.cells import raw_cell, stored_cell
from ..http.http1 import parse_headers
from .framers import TOO_LARGE, Framer, UnreadableError

_UPGRADE = re.compile(
    rb"(?>GET [^\r]*(?:\r\n[^\r]+)*?\r\nupgrade: *websocket *(?=\r))(?:\r\n[^\r]+)*+\r\n\r\n", re.IGNORECASE
)
_ACCEPT_HEADER, _ACCEPT_SUFFIX = "sec-websocket-accept", "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_FINAL, _COMPRESSED, _MASKED = 0x80, 0x40, 0x80
_LENGTH_WIDTHS = {126: 2, 127: 8}
_MAX_HEAD_BYTES = 1 << 20
_DEFLATE_TAIL = b"\0\0\xff\xff"  # which permessage-deflate strips from each message


class _Opcode(IntEnum):
    CONTINUATION = 0
    TEXT = 1
    BINARY = 2
    CLOSE = 8
    PING = 9
    PONG = 10


class _FrameReader:
    """Puts together the messages of one direction."""

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.size = 0  # of the messages that `messages` last yielded
        self._start, self._parts = 0, bytearray()  # the first byte and the data of a message in fragments
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)

    def messages(self) -> Iterator[tuple[int, bytes]]:
        """Yield the opcode and data of each message that the buffer completes."""
        self.size = 0
        while frame := self._take_frame():
            first, data = frame
            if (opcode := first & 0xF) >= _Opcode.CLOSE:  # control frames may come between fragments
                yield opcode, data
                continue
            self._start = self._start if opcode == _Opcode.CONTINUATION else first
            self._parts += data
            if first & _FINAL:
                data, self._parts = bytes(self._parts), bytearray()
                data = self._inflated(data) if self._start & _COMPRESSED else data
                self.size += len(data)
                if self.size > SOCKET_TURN_BYTES:
                    raise UnreadableError(TOO_LARGE)
                yield self._start & 0xF, data

    def _inflated(self, data: bytes) -> bytes:
        try:
            data = self._inflater.decompress(data + _DEFLATE_TAIL, SOCKET_TURN_BYTES + 1)
        except zlib.error:
            raise UnreadableError("uses a WebSocket extension that could not be read") from None
        if self._inflater.eof:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return data

    def _take_frame(self) -> tuple[int, bytes] | None:
        buffer = self.buffer
        if len(buffer) < 2:
            return None
        first, size = buffer[0], buffer[1] & 0x7F
        mask_at = 2 + _LENGTH_WIDTHS.get(size, 0)
        start = mask_at + (4 if buffer[1] & _MASKED else 0)
        if len(buffer) < start:
            return None
        size = int.from_bytes(buffer[2:mask_at]) if mask_at > 2 else size
        if size + len(self._parts) > SOCKET_TURN_BYTES:
            raise UnreadableError(TOO_LARGE)
        if len(buffer) < start + size:
            return None
        data = bytes(buffer[start : start + size])
        if mask := buffer[mask_at:start]:
            data = (int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
        del buffer[: start + size]
        return first, data


class WebSocketFramer(Framer):
    protocol = "websocket"
    has_messages = True

    def __init__(self) -> None:
        self._outgoing, self._incoming = _FrameReader(), _FrameReader()
        self._key: str | None = None
        self._is_open: bool | None = None  # None until the server has answered the handshake
        self._secrets: list[tuple[str, str]] = []
        self._pongs = b""

    @staticmethod
    def recognises(sent: bytearray) -> bool:
        return bool(_UPGRADE.match(sent))

    def sent(self, data: bytes) -> list[Any]:
        messages: list[Any] = []
        if self._key is None:
            head, _, data = data.partition(b"\r\n\r\n")
            messages.append(self._handshake(head))
        elif self._is_open is False:
            return [{"bytes": stored_cell(data)}]
        self._outgoing.buffer += data
        for opcode, payload in self._outgoing.messages():
            if opcode == _Opcode.PING:
                self._pongs = _frame(_Opcode.PONG, payload)  # answering the latest is enough
            elif opcode != _Opcode.PONG:
                messages.append(_stored(opcode, payload))
        return messages

    def _handshake(self, head: bytes) -> dict[str, Any]:
        request_line, *lines = head.decode("latin-1").split("\r\n")
        headers = {name.lower(): value for name, value in parse_headers(lines)}
        self._key = headers.get("sec-websocket-key", "")
        self._secrets = [
            (name, value)
            for name, value in headers.items()
            if is_secret_name(name) and not name.startswith("sec-websocket")
        ]
        message = {"open": f"ws://{headers.get('host', '')}{request_line.split(' ')[1]}"}
        if subprotocols := headers.get("sec-websocket-protocol"):
            message["subprotocols"] = subprotocols
        return message

    def received(self, data: bytes) -> list[Any]:
        buffer, items = self._incoming.buffer, list[Any]()
        buffer += data
        if self._is_open is None:
            if (end := buffer.find(b"\r\n\r\n")) < 0:
                if len(buffer) > _MAX_HEAD_BYTES:
                    raise UnreadableError("gave no answer to a WebSocket's handshake that could be read")
                return items
            status, *lines = buffer[:end].decode("latin-1").split("\r\n")
            del buffer[: end + 4]
            self._is_open = status.split(" ")[1:2] == ["101"]
            # The proof that the server accepts depends on the client's random key.
            headers = [pair for pair in parse_headers(lines) if pair[0].lower() != _ACCEPT_HEADER]
            items.append({"status": status, "headers": headers})
        if self._is_open:
            messages = self._incoming.messages()
            items += [_stored(opcode, payload) for opcode, payload in messages if opcode <= _Opcode.CLOSE]
            self.message_size = self._incoming.size
        elif buffer:  # the body of a refusal
            items.append({"bytes": stored_cell(bytes(buffer))})
            buffer.clear()
        return items

    def take_secrets(self) -> list[tuple[str, str]]:
        secrets, self._secrets = self._secrets, []
        return secrets

    def render(self, item: Any) -> bytes:
        if "status" in item:
            headers = item["headers"]
            self._is_open = item["status"].split(" ")[1:2] == ["101"]
            if self._is_open:
                proof = hashlib.sha1(f"{self._key}{_ACCEPT_SUFFIX}".encode(), usedforsecurity=False).digest()
                headers = [*headers, ["Sec-WebSocket-Accept", base64.b64encode(proof).decode()]]
            lines = [item["status"], *(f"{name}: {value}" for name, value in headers), "", ""]
            return "\r\n".join(lines).encode("latin-1", "replace")
        if "close" in item:
            code = b"" if item["close"] is None else int(item["close"]).to_bytes(2)
            return _frame(_Opcode.CLOSE, code + (raw_cell(item["reason"]) or b""))
        [(form, stored)] = item.items()
        data = raw_cell(stored) or b""
        return data if form == "bytes" else _frame(_Opcode.TEXT if form == "text" else _Opcode.BINARY, data)

    def take_automatic_replies(self) -> bytes:
        pongs, self._pongs = self._pongs, b""
        return pongs

    def farewell(self, message: Any) -> bytes | None:
        return self.render(message) if "close" in message else None


def _stored(opcode: int, data: bytes) -> dict[str, Any]:
    if opcode == _Opcode.CLOSE:
        return {"close": int.from_bytes(data[:2]) if data else None, "reason": stored_cell(data[2:])}
    return {"text" if opcode == _Opcode.TEXT else "binary": stored_cell(data)}


def _frame(opcode: _Opcode, data: bytes) -> bytes:
    """Return a server's frame. It is not compressed, which a client allows whatever was agreed."""
    size = len(data)
    if size < 126:
        return bytes([_FINAL | opcode, size]) + data
    marker = 126 if size < 1 << 16 else 127
    return bytes([_FINAL | opcode, marker]) + size.to_bytes(_LENGTH_WIDTHS[marker]) + data
