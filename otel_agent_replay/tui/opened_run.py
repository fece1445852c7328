"""Reads a run for the screen."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .. import config
from ..backend.loader import is_file, load_run
from ..backend.log_files import LogFile, log_in
from ..config import limits
from ..ingest.logs import costs
from ..ingest.logs.spans import completed
from ..model.run import Run, Step
from ..redact import Redactor
from ..store.segments.derive import label
from ..view.story import Story
from ..view.text import one_line
from ..wire.strict_json import json_text

_REDACTED_WHOLE = 100_000  # characters; of a larger value, only the text that is shown
_OVERLAP = 4000  # a secret that straddles a cut is still seen whole


class OpenedRun:
    """A labelled run. A large log still holds its secrets, and is priced once it is on the screen."""

    def __init__(self, name: str, run: Run, pricing: Callable[[], None] | None = None) -> None:
        label(run)
        self.run, self.story = run, Story(run)
        self.name = name if is_file(name) else run.trace_id  # `last` may come to mean another
        self.pricing = pricing
        self._redactor = Redactor(config.redaction_patterns()) if pricing else None

    def price(self) -> None:
        if self.pricing:
            self.pricing()
            self.story, self.pricing = Story(self.run), None

    def whole(self) -> "OpenedRun":
        """Priced, and with no secret in it."""
        return open_whole(self.name) if self._redactor else self

    def step(self, number: int) -> Step:
        step = self.story.step(number)
        if not self._redactor or step.kind == "model":
            return step
        return replace(step, input=self._value(step.input), output=self._value(step.output))

    def clean(self, text: str, start: int = 0, end: int | None = None) -> str:
        """A slice of the text, without secrets."""
        if not self._redactor:
            return text[start:end]
        end = len(text) if end is None else min(end, len(text))
        before, after = text[max(start - _OVERLAP, 0) : start], text[end : end + _OVERLAP]
        cleaned = self._redactor.text(before + text[start:end] + after)
        cleaned = cleaned[_shared(before, cleaned) :]
        return cleaned[: len(cleaned) - _shared(after[::-1], cleaned[::-1])]

    def brief(self, text: str, width: int = 300) -> str:
        return one_line(self.clean(text, 0, width * 8 + 1), width)

    def _value(self, value: Any) -> Any:
        size = len(value if isinstance(value, str) else json_text(value))
        return self._redactor.value(value) if self._redactor and size < _REDACTED_WHOLE else value


def open_run(name: str) -> OpenedRun:
    is_large = is_file(name) and os.path.getsize(name) > limits.EAGER_LOG_BYTES
    if is_large and (log := log_in(LogFile(name), to_keep=False)):
        run = completed(log, priced=log.run.budget_usd is not None)  # a rule weighs the budget
        return OpenedRun(name, run, partial(costs.price, run, log.totals))
    return open_whole(name)


def open_whole(name: str) -> OpenedRun:
    return OpenedRun(name, load_run(name))


def _shared(margin: str, text: str) -> int:
    if text.startswith(margin):
        return len(margin)
    return next((at for at, pair in enumerate(zip(margin, text, strict=False)) if pair[0] != pair[1]), 0)
