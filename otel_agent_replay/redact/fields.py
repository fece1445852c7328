"""Finds the secret part of a value whose name says that it is secret."""

import re

from ..config.redaction import PATTERNS, words
from .findings import SecretMatch
from .harmless import cannot_be_secret, is_exempt, is_harmless_cookie
from .names import is_ambiguous
from .placeholders import has_placeholder
from .vault import is_wordy

RULE = "secret-named field"
SCHEME = re.compile(PATTERNS["scheme"])
_COOKIE = re.compile(PATTERNS["cookie"])
_COOKIE_ATTRIBUTES = words("cookie_attributes")


def find_in_field(name: str, value: str) -> list[SecretMatch]:
    """Match the whole value, except for an authentication scheme and the names and attributes of cookies."""
    if is_exempt(name):
        return []
    if name.lower().endswith(("cookie", "cookies")) and _COOKIE.match(value):
        return find_cookies(value)
    start = scheme.end() if (scheme := SCHEME.match(value)) else 0
    secret = value[start:].strip()
    if not secret or has_placeholder(secret) or (not scheme and cannot_be_secret(name, secret)):
        return []
    start = value.index(secret, start)
    contextual = not (is_ambiguous(name) and is_wordy(secret))
    return [SecretMatch(start, start + len(secret), secret, RULE, contextual)]


def find_cookies(header: str) -> list[SecretMatch]:
    # A cookie with no digit may be a preference, so it is not removed from other text.
    return [
        SecretMatch(*cookie.span(2), cookie[2], "cookie", contextual=any(map(str.isdigit, cookie[2])))
        for cookie in _COOKIE.finditer(header)
        if cookie[2]
        and cookie[1].lower() not in _COOKIE_ATTRIBUTES
        and not has_placeholder(cookie[2])
        and not is_harmless_cookie(cookie[1], cookie[2])
    ]
