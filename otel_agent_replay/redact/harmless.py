"""Decides which values stay although they stand under a secret's name.

A placeholder in place of an ordinary value sends a replayed agent down another branch.
"""

import re
from functools import lru_cache

from .. import config
from ..config.redaction import PATTERNS, words
from .names import is_ambiguous, words_of
from .shapes import compiled
from .vault import is_wordy

_STATUSES = words("statuses")
_TOKEN_OWNERS = words("token_owners") | words("secret_keys")
_MAX_LENGTH = 40

_exempt: frozenset[str] = frozenset()


def read_exempt_names() -> None:
    """Take the names that the user has exempted from the settings, for every redactor of this process."""
    global _exempt
    _exempt = frozenset(map(_plain, config.redact_exempt()))


def is_exempt(name: str) -> bool:
    """True if the user has said that what stands under this name is no secret."""
    return bool(_exempt) and _plain(name) in _exempt


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


@lru_cache(maxsize=1024)
def is_often_ordinary(name: str) -> bool:
    """True for a name such as `token`, `sell_token` or `authorization`, which is also used for plain data."""
    named = words_of(name)
    is_a_kind_of_token = named[-1:] == ["token"] and not name.isupper() and _TOKEN_OWNERS.isdisjoint(named)
    is_unclear = is_ambiguous(name) or named == ["authorization"] or is_a_kind_of_token
    return is_unclear and not compiled(PATTERNS["password_name"]).search(name)


def cannot_be_secret(name: str, value: str) -> bool:
    """True for a status, or under a name that is often ordinary, for a symbol or a short word.

    Any text can be a password, so none is spared under a password's name.
    """
    if len(value) > _MAX_LENGTH:
        return False
    if value.lower() in _STATUSES:
        return not compiled(PATTERNS["password_name"]).search(name)
    if not is_often_ordinary(name):
        return False
    # A phrase must end in a status, as `not_required` does. `valid-token` is a credential.
    return _is_word(value) or (re.split("[ _-]", value.lower())[-1] in _STATUSES and is_wordy(value))


def is_harmless_cookie(name: str, value: str) -> bool:
    """True for an exempt cookie, or a preference such as `lang=en`."""
    if is_exempt(name):
        return True
    is_preference = _is_word(value) or value in _STATUSES or compiled(PATTERNS["preference"]).fullmatch(value)
    return bool(is_preference) and not compiled(PATTERNS["credential_cookie"]).search(name)


def _is_word(value: str) -> bool:
    return any(compiled(PATTERNS[form]).fullmatch(value) for form in ("symbol", "short_word"))
