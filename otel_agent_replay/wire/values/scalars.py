"""Codecs for the standard-library types that a single JSON value can describe."""

import datetime as dt
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from ..lossless_json import pack_bytes, unpack_bytes


class ScalarCodec(NamedTuple):
    """Converts one type to JSON and back."""

    to_json: Callable[[Any], Any]
    from_json: Callable[[Any], Any]


def _text_codec(module: str, name: str) -> ScalarCodec:
    """Return the codec of a class that parses its own `str()`. Its module is imported only to decode."""
    return ScalarCodec(str, lambda text: getattr(import_module(module), name)(text))


def _moment_to_json(moment: dt.datetime | dt.time) -> Any:
    """Return ISO 8601 text, with the name of the zone and the fold if either is set."""
    zone = getattr(moment.tzinfo, "key", None)
    return [moment.isoformat(), zone, moment.fold] if zone or moment.fold else moment.isoformat()


def _moment_from_json(cls: Any, data: Any) -> Any:
    text, zone, fold = (data, None, 0) if isinstance(data, str) else data
    moment = cls.fromisoformat(text).replace(fold=fold)
    return moment.replace(tzinfo=import_module("zoneinfo").ZoneInfo(zone)) if zone else moment


# By tag, which is the name of the class.
CODECS: dict[str, ScalarCodec] = {
    "int": ScalarCodec(hex, lambda text: int(text, 16)),
    "float": ScalarCodec(repr, float),
    "complex": ScalarCodec(repr, complex),
    "bytes": ScalarCodec(pack_bytes, unpack_bytes),
    "bytearray": ScalarCodec(pack_bytes, lambda data: bytearray(unpack_bytes(data))),
    "range": ScalarCodec(lambda value: [value.start, value.stop, value.step], lambda data: range(*data)),
    "datetime": ScalarCodec(_moment_to_json, lambda data: _moment_from_json(dt.datetime, data)),
    "time": ScalarCodec(_moment_to_json, lambda data: _moment_from_json(dt.time, data)),
    "date": ScalarCodec(dt.date.isoformat, dt.date.fromisoformat),
    "timedelta": ScalarCodec(
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda data: dt.timedelta(*data),
    ),
    "Decimal": _text_codec("decimal", "Decimal"),
    "Fraction": _text_codec("fractions", "Fraction"),
    "UUID": _text_codec("uuid", "UUID"),
    "IPv4Address": _text_codec("ipaddress", "IPv4Address"),
    "IPv6Address": _text_codec("ipaddress", "IPv6Address"),
    "PosixPath": _text_codec("pathlib", "PosixPath"),
    "PurePosixPath": _text_codec("pathlib", "PurePosixPath"),
}


def tag_of(cls: type) -> str | None:
    """Return the tag of a class that has a codec. A user's own class of the same name has none."""
    is_standard = str(cls.__module__).partition(".")[0] in sys.stdlib_module_names
    # asyncpg has a `UUID` class of its own, which prints and compares like the standard one.
    is_standard |= cls.__module__ == "asyncpg.pgproto.pgproto"
    return cls.__name__ if is_standard and cls.__name__ in CODECS else None
