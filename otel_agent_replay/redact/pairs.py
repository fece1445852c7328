"""Decides which members of an object are secret: by their key, or by a name or label beside them."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..config.redaction import PATTERNS, words
from .fields import RULE, find_in_field
from .findings import NUMBER, PAIR, SecretMatch
from .names import is_ambiguous, is_secret_label, is_secret_name
from .placeholders import WHITESPACE, has_placeholder
from .shapes import compiled
from .vault import is_wordy

_NAMES, _LABELS, _REFERENCES = words("pair_names"), words("pair_labels"), words("pair_references")
_VALUES, _TEXTS = words("pair_values"), words("pair_texts")
_CONTROLS = words("controls")
_LOGPROB_FIELDS = ("logprob", "logProbability", "log_probability")
_COUNTS_AND_IDS = ("tokens", "count", "id")
_MAX_NUMBER = 10**15  # JavaScript holds every smaller integer exactly

LABEL_KEYS = _NAMES | _LABELS | _REFERENCES | {"type"}
VALUE_KEYS = _VALUES | _TEXTS


class SecretField(NamedTuple):
    """Why a value is secret: the name that it stands under or beside, and the rule."""

    name: str
    rule: str

    def find(self, value: str) -> list[SecretMatch]:
        """Match the secret part of the value."""
        return [
            found._replace(rule=self.rule) if found.rule == RULE else found
            for found in find_in_field(self.name, value)
        ]


def plain_key(key: str) -> str:
    """Return a key as the word lists spell it."""
    return key.lower().replace("_", "").replace("-", "")


@lru_cache(maxsize=4096)
def is_telling(key: Any) -> bool:
    """A quick test. An object needs one such key to have a secret member."""
    if not isinstance(key, str):
        return False
    plain = plain_key(key)
    return (plain in LABEL_KEYS and plain != "type") or plain in _VALUES or names_secret(key)


@lru_cache(maxsize=4096)
def _may_be_secret(key: Any) -> bool:
    """A quick test. Under any other key, only a number that is a known secret is a secret member."""
    return isinstance(key, str) and (
        is_secret_name(key) or is_secret_label(key) or plain_key(key) in VALUE_KEYS
    )


def names_secret(name: str) -> bool:
    """True for a secret label, or for the secret name of a variable or header."""
    return is_secret_label(name) or (is_secret_name(name) and bool(re.fullmatch(r"[\w.-]+", name, re.ASCII)))


def digits_of(value: Any) -> str:
    """Return the digits of a positive integer, and an empty string for anything else."""
    return str(value) if type(value) is int and 0 < value < _MAX_NUMBER else ""


def secret_fields(
    owner: Mapping[Any, Any], numbers: Collection[str] = (), references: Collection[str] = ()
) -> dict[str, SecretField]:
    """Return the secret members by key.

    `numbers` are known secrets, and `references` stand for the password fields of a browser's page.
    """
    found = {}
    for key, value in owner.items():
        if not (numbers or _may_be_secret(key)):
            continue
        if not isinstance(key, str) or (key == "token" and any(each in owner for each in _LOGPROB_FIELDS)):
            continue
        if digits := digits_of(value):
            is_known = digits in numbers and not key.lower().endswith(_COUNTS_AND_IDS)
            if is_known or _is_code(key, digits):
                found[key] = SecretField(key, NUMBER)
        elif is_secret_name(key):
            found[key] = SecretField(key, RULE)
        elif isinstance(value, str) and value.isdigit() and value.isascii() and _is_code(key, value):
            found[key] = SecretField(key, PAIR)
        if (digits or isinstance(value, str)) and plain_key(key) in VALUE_KEYS:
            label = _label_of(owner, plain_key(key), digits or value, references)
            if label and (field := paired(label, value)):
                found[key] = field
    return found


def paired(label: str, value: Any) -> SecretField | None:
    """Return the field for a value beside a secret label, unless the value is plainly no secret."""
    if digits := digits_of(value):
        return SecretField(label, NUMBER) if _is_code(label, digits) else None
    if not isinstance(value, str) or value.lower() in ("true", "false"):
        return None
    if is_ambiguous(label) and (len(value) < 6 or is_wordy(value)):
        return None
    return SecretField(label, PAIR)


def listed_pair(items: Sequence[Any]) -> SecretField | None:
    """Return the field of the second item, if the items are a secret's name and its value."""
    if len(items) != 2 or not isinstance(items[0], str) or not names_secret(items[0]):
        return None
    is_another_name = isinstance(items[1], str) and is_wordy(items[1]) and names_secret(items[1])
    return None if is_another_name or items[0].count(" ") > 2 else paired(items[0], items[1])


def note_password_fields(text: str, references: set[str]) -> None:
    """Update `references` from the text fields in a snapshot by Playwright MCP or Chrome DevTools MCP."""
    for found in compiled(PATTERNS["snapshot_field"]).finditer(text):
        update = references.add if is_secret_label(found[2] or found[3] or "") else references.discard
        update(found[1] or found[4])


def _is_code(name: str, digits: str) -> bool:
    """True if a number under this name is a secret, and not a count, a chip's pin or a model's token."""
    if not is_secret_label(name) or has_placeholder(digits):
        return False
    lowered = name.lower()
    return len(digits) >= (2 if "pass" in lowered else 6 if "token" in lowered else 3)


def _label_of(owner: Mapping[Any, Any], value_key: str, value: str, references: Collection[str]) -> str:
    """Return the secret name or label that the object gives its value, or an empty string."""
    kind = owner.get("type")
    if isinstance(kind, str) and kind in _CONTROLS:
        return ""
    for key, label in owner.items():
        if not isinstance(key, str) or not isinstance(label, str):
            continue
        plain = plain_key(key)
        if (plain in _REFERENCES and label in references) or (plain, label) == ("type", "password"):
            return "password"
        if plain in _LABELS and names_secret(label):
            # A question or a prompt about passwords has a sentence for an answer.
            if plain not in ("prompt", "question") or not WHITESPACE.search(value):
                return label
        # A document has a name and a text too, but that text has spaces.
        elif (
            plain in _NAMES and names_secret(label) and (value_key in _VALUES or not WHITESPACE.search(value))
        ):
            return label
    return ""
