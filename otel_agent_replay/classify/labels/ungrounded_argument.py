"""An identifier that the model made up: it is nowhere in what the model was told."""

import re
from collections.abc import Iterator
from itertools import islice

from ...model.diagnosis import Finding
from ..calls import CallFacts, acts
from ..run_facts import RunFacts
from ..text import leaves, name_words, quote, text_of

_KEYS = ("id", "ids", "email", "number", "account", "sku", "uuid")
_IDENTIFIER = re.compile(r"(?=.*[\d@])[\w#@.+-]{5,80}")
_SEPARATORS = str.maketrans("", "", " -_#")
_MEDIA = '"modality"'  # an image or a document may hold the value
_MAKERS = ("create", "insert")
_FRESH = ("idempotency", "request", "correlation", "client")
_MOST = 8  # each value costs a search of the whole context


def detect(case: RunFacts) -> Iterator[Finding]:
    failed = set(case.unrecovered)
    # A guess that the tool refused and the agent then corrected did no harm.
    suspects = (
        (call, key, value)
        for call in reversed(case.calls)
        if call in failed or (acts(call.step.name) and call.succeeded and not call.files)
        for key, value in _identifiers(call)
    )
    for call, key, value in islice(suspects, _MOST):
        if not _is_grounded(case, call, value):
            evidence = (
                f"{call.step.name} was given {key} = {quote(value)}, which no earlier message or "
                "result holds."
            )
            action = "Have the agent look the value up or ask for it, and tell it never to guess identifiers."
            yield Finding(
                "ungrounded_argument", call.step.step, 0.75 if call.error else 0.6, evidence, action
            )
            return


def _identifiers(call: CallFacts) -> Iterator[tuple[str, str]]:
    if any(word in _MAKERS for word in name_words(call.step.name)):
        return
    for key, value in leaves(call.step.input, 50):
        named = name_words(key)
        is_reference = named and named[-1] in _KEYS and named[0] not in _FRESH
        if is_reference and isinstance(value, str | int) and _IDENTIFIER.fullmatch(str(value)[:100]):
            yield key, str(value)


def _is_grounded(case: RunFacts, call: CallFacts, value: str) -> bool:
    """True, too, when a part of the context is unknown or the model did not choose the value."""
    earlier = case.run.steps[: call.step.step - 1]
    asker = next((step for step in reversed(earlier) if step.kind == "model"), None)
    if asker is None or value not in text_of(asker.output) or not case.turns:
        return True
    wanted = value.lower().translate(_SEPARATORS)
    # People write "1234" for an identifier that the tool wants as "ORD-1234".
    digits = max(re.findall(r"\d{4,}", wanted), key=len, default=wanted)
    for number, item in reversed(case.context):
        if number < call.step.step:
            text = text_of(item)
            if (
                item is None
                or value in text
                or _MEDIA in text
                or digits in text.lower().translate(_SEPARATORS)
            ):
                return True
    return False
