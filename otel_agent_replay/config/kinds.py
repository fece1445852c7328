"""Parsers for the types of setting.

Each takes the text of a variable or a value from the file. For an invalid one it raises `ValueError`, whose
message completes the sentence "Give ...".
"""

import os
import re
from typing import Any


def text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("text in quotes")
    return value.strip()


def path(value: Any) -> str:
    return os.path.expanduser(value) if text(value) else ""


def url(value: Any) -> str:
    if (given := text(value)) and not (is_url(given) and not set(given) & set("?#")):
        raise ValueError("an address such as https://replay.example.com")
    return given.rstrip("/")


def is_url(given: str) -> bool:
    """True for an http or https URL with a host, no credentials, and no character that needs escaping."""
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(given)
        (parts.hostname or "").encode("idna")
        is_plain = given.isascii() and given.isprintable() and not set(given) & set(' <>|"')
        has_host = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return is_plain and has_host and parts.scheme in ("http", "https")


def bucket(value: Any) -> str:
    if (given := text(value)) and not re.fullmatch(
        r"s3://[a-z0-9][a-z0-9._-]+(/[\w=-][\w.=-]*)*/?", given, re.A
    ):
        raise ValueError(
            "an address such as s3://bucket/prefix, with only letters, digits and ._=- in the prefix"
        )
    return given.rstrip("/")


def database(value: Any) -> str:
    if (given := text(value)) and not given.startswith(("postgresql://", "postgres://")):
        raise ValueError("an address such as postgresql://user@host/database")
    return given


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("1", "true", "yes", "on")


def words(value: Any) -> list[str]:
    """Parse a list, or a string of words that commas or spaces separate."""
    return " ".join(_texts(value)).replace(",", " ").split()


def patterns(value: Any) -> list[re.Pattern[str]]:
    """Parse a list of regular expressions, or a string with one on each line."""
    lines = value.splitlines() if isinstance(value, str) else _texts(value)
    try:
        return [re.compile(line) for line in lines if line.strip()]
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"one pattern a line: one is not a regular expression ({error})") from None


def port(value: Any) -> int | None:
    word = str(value).strip()
    if word and not (word.isdecimal() and len(word) < 6 and int(word) < 2**16):
        raise ValueError("a port, from 0 to 65535")
    return int(word) if word else None


def days(value: Any) -> float | None:
    """Parse a number of days. Return None if nothing is set, and infinity for "forever"."""
    word = str(value).strip().lower()
    if word in ("", "forever"):
        return float("inf") if word else None
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?d?", word) or not float(word.removesuffix("d")):
        raise ValueError('a number of days above 0, or "forever"')
    return float(word.removesuffix("d"))


def pairs(value: Any) -> dict[str, str]:
    """Parse a table, or a string such as `a=1,b=2`."""
    if isinstance(value, dict):
        return {name: str(item) for name, item in value.items()}
    form = "NAME=NUMBER, separated by commas, or in the file a table"
    if not isinstance(value, str):
        raise ValueError(form)
    found = {}
    for pair in filter(str.strip, value.split(",")):
        name, _, item = map(str.strip, pair.rpartition("="))
        if not (name and item):
            raise ValueError(f"{form}, not {pair.strip()!r}")
        found[name] = item
    return found


def days_by_name(value: Any) -> dict[str, float]:
    found = {}
    for name, item in pairs(value).items():
        try:
            found[name] = days(item or "none") or 0
        except ValueError as error:
            raise ValueError(f"{error} for {name!r}") from None
    return found


def json_or_path(value: Any) -> str:
    """Return a table as JSON text. A string, which is JSON or a path, is returned as it is."""
    if isinstance(value, dict):
        import json

        return json.dumps(value, default=str)
    return text(value)


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("a list of texts in quotes")
    return items
