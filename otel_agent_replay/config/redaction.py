"""Loads the redaction rules from `rules.json`, which the JavaScript redactor reads too."""

import json
import os
from typing import Any, TypedDict

from ..installation import FOLDER

_IN_A_WHEEL = os.path.join(FOLDER, "node")
_IN_A_CHECKOUT = os.path.join(os.path.dirname(FOLDER), "js", "src", "core")


class SecretShape(TypedDict):
    """A format of secret, such as one vendor's API keys."""

    rule: str  # its name
    starts: list[str]  # the prefixes that such a secret can have
    pattern: str  # matches the whole secret


def _read() -> Any:
    folder = _IN_A_WHEEL if os.path.isdir(_IN_A_WHEEL) else _IN_A_CHECKOUT
    with open(os.path.join(folder, "redact", "rules.json"), "rb") as file:
        return json.load(file)


_RULES = _read()
PATTERNS: dict[str, str] = _RULES["patterns"]
SHAPES: list[SecretShape] = _RULES["shapes"]
PERSONAL: dict[str, dict[str, str]] = _RULES["personal"]


def words(name: str) -> frozenset[str]:
    """Return one of the named word lists."""
    return frozenset(_RULES["words"][name].split())
