"""Turns a pickle into JSON and back, without loading it, so that redaction sees its names and strings.

The JSON is a list of parts: `{"code"}` is opcodes in hex, `{"text"}` a string, `{"bytes"}` binary data, and
`{"frame"}` the parts of a frame. A string that follows a secret's name is `{"named": {NAME: string}}`.
"""

from collections.abc import Callable
from typing import Any

from ...redact import is_secret_label, is_secret_name

_SHORT_TEXT, _TEXT, _SHORT_BYTES, _BYTES, _FRAME = b"\x8c", b"X", b"C", b"B", b"\x95"
_HEAD_SIZES = {_SHORT_TEXT: 2, _TEXT: 5, _SHORT_BYTES: 2, _BYTES: 5}
_PROTOCOLS = (b"\x02", b"\x03", b"\x04", b"\x05")
_FIRST_WITH_SHORT_TEXT = 4


def parse(raw: bytes, store: Callable[[bytes], Any]) -> list[dict[str, Any]]:
    """Return the parts of a pickle, or raise. `store` is applied to binary data inside it."""
    if raw[1:2] not in _PROTOCOLS or not raw.endswith(b"."):
        raise ValueError("not a pickle")
    from pickletools import genops

    outer: list[dict[str, Any]] = []
    parts, frame_end, copied = outer, -1, 0
    memo: dict[Any, str] = {}  # a name that comes again is fetched from the memo
    last = ""  # the string on top of the stack, if it is one

    def copy_code(end: int) -> None:
        if end > copied:
            parts.append({"code": raw[copied:end].hex()})

    for opcode, argument, at in genops(raw):
        assert at is not None
        if at == frame_end:
            copy_code(at)
            parts, copied = outer, at
        code = raw[at : at + 1]
        if code == _FRAME and isinstance(argument, int):
            copy_code(at)
            parts, copied, frame_end = [], at + 9, at + 9 + argument
            outer.append({"frame": parts})
        elif code in _HEAD_SIZES:
            copy_code(at)
            start = at + _HEAD_SIZES[code]
            copied = start + int.from_bytes(raw[at + 1 : start], "little")
            if not isinstance(argument, str):
                parts.append({"bytes": store(raw[start:copied])})
            elif is_secret_name(last) or is_secret_label(last):
                parts.append({"named": {last: argument}})
            else:
                parts.append({"text": argument})
            is_value = "text" not in parts[-1]
            last = "" if is_value else str(argument)
        elif opcode.name == "STACK_GLOBAL":  # the two strings before it name a class, and are no data
            for part in [each for each in parts[-4:] if "code" not in each and "bytes" not in each][-2:]:
                name = build([part], bytes, raw[1])
                part.clear()
                part["code"] = name.hex()
            last = ""
        elif opcode.name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if argument is None else argument] = last
        else:
            last = memo.get(argument, "") if opcode.name.endswith("GET") else ""
    copy_code(len(raw))
    return outer


def build(parts: list[dict[str, Any]], load: Callable[[Any], bytes], protocol: int = 0) -> bytes:
    """Return the pickle that has these parts. `load` undoes the `store` that `parse` was given."""
    protocol = protocol or int(parts[0]["code"][2:4], 16)
    pieces = []
    for part in parts:
        if "code" in part:
            pieces.append(bytes.fromhex(part["code"]))
        elif "frame" in part:
            data = build(part["frame"], load, protocol)
            pieces += [_FRAME, len(data).to_bytes(8, "little"), data]
        elif "bytes" in part:
            pieces += _sized(load(part["bytes"]), _SHORT_BYTES, _BYTES)
        else:
            [text] = part["named"].values() if "named" in part else [part["text"]]
            short = _SHORT_TEXT if protocol >= _FIRST_WITH_SHORT_TEXT else b""
            pieces += _sized(text.encode("utf-8", "surrogatepass"), short, _TEXT)
    return b"".join(pieces)


def _sized(data: bytes, short: bytes, long: bytes) -> list[bytes]:
    if short and len(data) < 256:
        return [short, bytes([len(data)]), data]
    return [long, len(data).to_bytes(4, "little"), data]
