"""Detects an identifier that the model made up, because it appears nowhere in the model's context."""

import re
from collections.abc import Iterator
from itertools import islice

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ..calls import CallFacts, is_write_tool
from ..names import Label
from ..run_facts import RunFacts
from ..text import leaves, name_words, quote, text_of

_IDENTIFIER_KEYS = ("id", "ids", "email", "number", "account", "sku", "uuid")
_IDENTIFIER = re.compile(r"(?=.*[\d@])[\w#@.+-]{5,80}")
_SEPARATORS = str.maketrans("", "", " -_#")
_MEDIA_MARKER = '"modality"'  # an image or a document may hold the value
_CREATE_WORDS = ("create", "insert")
_GENERATED_ID_WORDS = ("idempotency", "request", "correlation", "client")
_MAX_VALUES = 8  # each value needs a search of the whole context


def detect(facts: RunFacts) -> Iterator[Finding]:
    failed = set(facts.unrecovered)
    # A guess that the tool refused and the agent then corrected did no harm.
    suspects = (
        (call, key, value)
        for call in reversed(facts.calls)
        if call in failed or (is_write_tool(call.step.name) and call.succeeded and not call.files)
        for key, value in _identifiers(call)
    )
    for call, key, value in islice(suspects, _MAX_VALUES):
        if not _is_grounded(facts, call, value):
            evidence = (
                f"{call.step.name} was given {key} = {quote(value)}, which no earlier message or "
                "result holds."
            )
            action = "Have the agent look the value up or ask for it, and tell it never to guess identifiers."
            yield Finding(
                Label.UNGROUNDED_ARGUMENT, call.step.step, 0.75 if call.error else 0.6, evidence, action
            )
            return


def _identifiers(call: CallFacts) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each argument that refers to something that must already exist."""
    if any(word in _CREATE_WORDS for word in name_words(call.step.name)):
        return
    for key, value in leaves(call.step.input, 50):
        key_words = name_words(key)
        is_reference = (
            key_words and key_words[-1] in _IDENTIFIER_KEYS and key_words[0] not in _GENERATED_ID_WORDS
        )
        if is_reference and isinstance(value, str | int) and _IDENTIFIER.fullmatch(str(value)[:100]):
            yield key, str(value)


def _is_grounded(facts: RunFacts, call: CallFacts, value: str) -> bool:
    """True if the value is in the context, or may be in an unknown part of it, or is not the model's."""
    earlier = facts.run.steps[: call.step.step - 1]
    model_call = next((step for step in reversed(earlier) if step.kind == Kind.MODEL), None)
    if model_call is None or value not in text_of(model_call.output) or not facts.turns:
        return True
    normalised = value.lower().translate(_SEPARATORS)
    # People write "1234" for an identifier that the tool wants as "ORD-1234".
    digits = max(re.findall(r"\d{4,}", normalised), key=len, default=normalised)
    for number, item in reversed(facts.context):
        if number < call.step.step:
            text = text_of(item)
            if (
                item is None
                or value in text
                or _MEDIA_MARKER in text
                or digits in text.lower().translate(_SEPARATORS)
            ):
                return True
    return False
