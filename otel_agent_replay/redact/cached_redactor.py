"""Redacts the texts of spans that hold the same secrets, reading each distinct text once.

Each model call of a conversation repeats its history, so one message with a secret is in every later span.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from .redactor import Redactor


class _Result(NamedTuple):
    text: str
    rules: frozenset[str]


class CachedRedactor:
    """A redactor that has learned a span's secrets, and remembers what it made of each text.

    `is_clean` tells whether the rules would find nothing in a text, if they knew no secret.
    """

    def __init__(self, redactor: Redactor, is_clean: Callable[[str], bool]) -> None:
        self.redactor = redactor
        self.lock = threading.Lock()  # held while one span is redacted
        self.size = 0  # about how many bytes the results take
        self._is_clean = is_clean
        self._knowledge = redactor.knowledge()
        # By what precedes a text, and then by its hash. None means that the text stays as it is.
        self._results: dict[str, dict[int, _Result | None]] = {}

    def is_current(self) -> bool:
        """False once the redactor has learned another secret, which other spans may not hold."""
        return self.redactor.knowledge() == self._knowledge

    def text(self, text: str, opening: str = "") -> str | None:
        """Return `opening + text` redacted, or None if it stays as it is. The rules go to the redactor's."""
        results = self._results.setdefault(opening, {})
        if (key := hash(text)) not in results or not self.is_current():
            results[key] = self._redacted(opening + text)
        if (result := results[key]) is None:
            return None
        self.redactor.rules |= result.rules
        return result.text

    def _redacted(self, text: str) -> _Result | None:
        self.size += 100
        if self._is_clean(text) and not self.redactor.recognises(text):
            return None
        earlier_rules, self.redactor.rules = self.redactor.rules, set()
        result = _Result(self.redactor.text(text), frozenset(self.redactor.rules))
        self.redactor.rules = earlier_rules
        self.size += len(result.text)
        return result
