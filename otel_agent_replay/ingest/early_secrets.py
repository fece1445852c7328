"""Finds the secrets that a run stored before a later step gave them away.

The run has no list of its secrets. But a conversation is sent again with each model call, so a message that
was stored with a secret is stored again with its placeholder, and the two differ only there. If no call
follows, the recorder writes the last one again as the run ends.
"""

from collections.abc import Iterator
from typing import Any

from ..model.kinds import Kind
from ..model.run import Run, Step
from ..model.span import Span
from ..redact import Bindings, has_placeholder
from ..redact.placeholders import ANY_PLACEHOLDER, UNUSED
from ..wire import attributes as names
from ..wire.effects import json_attribute, read_effects


def early_secrets(run: Run) -> dict[str, str]:
    """Return each secret that an early step still holds, with the placeholder that later steps have."""
    found: dict[str, str] = {}
    latest: list[Step] = []  # the last call of each conversation so far
    for step in run.steps if run.redactions else ():
        if step.kind != Kind.MODEL or not step.input or not isinstance(step.input, list):
            continue
        for earlier in reversed(latest):
            if (secrets := _if_continued(earlier, step)) is not None:
                found |= secrets
                latest = [each for each in latest if each is not earlier]
                break
        latest.append(step)
    return found


def secrets_in_last_call(spans: list[Span]) -> dict[str, str]:
    """Return, in the same form, the secrets that a run gave away after its last model call."""
    copies = dict(
        json_attribute(span, names.REDACTED_BODY) for span in spans if names.REDACTED_BODY in span.attributes
    )
    found: dict[str, str] = {}
    for recorded in read_effects(spans) if copies else ():
        if copy := copies.get(recorded.span.span_id):
            bindings, changed = Bindings(), _changed_texts(recorded.effect.request.get("json"), copy)
            found |= _bound_secrets(
                bindings, [after for before, after in changed if bindings.matches(after, before)]
            )
    return found


def _if_continued(earlier: Step, later: Step) -> dict[str, str] | None:
    """Return the secrets that only the earlier call holds, or None if the later one does not continue it."""
    if len(later.input) <= len(earlier.input):
        return None
    bindings, texts = Bindings(), []
    for before, after in _changed_texts(earlier.input, later.input):
        if not bindings.matches(after, before):
            return None
        texts.append(after)
    # An agent may reword a reply before it sends it back, so that need not match.
    for before, after in _changed_texts(earlier.output, later.input[len(earlier.input) :]):
        if has_placeholder(after) and bindings.matches(after, before):
            texts.append(after)
    return _bound_secrets(bindings, texts)


def _bound_secrets(bindings: Bindings, texts: list[str]) -> dict[str, str]:
    """Return the secret behind each placeholder in these texts, with that placeholder."""
    placeholders = {each[0] for text in texts for each in ANY_PLACEHOLDER.finditer(text)} - {UNUSED}
    return {secret: each for each in placeholders if (secret := bindings.restore(each)) != each}


def _changed_texts(earlier: Any, later: Any) -> Iterator[tuple[str, str]]:
    """Yield the pairs of texts and whole numbers that are at the same place in two values, and differ."""
    pending = [(earlier, later)]
    while pending:
        before, after = pending.pop()
        if before is after:
            continue
        if isinstance(before, dict) and isinstance(after, dict):
            pending += [(member, after[key]) for key, member in before.items() if key in after]
        elif isinstance(before, list) and isinstance(after, list):
            pending += zip(before, after, strict=False)
        elif type(before) is type(after) and type(before) in (str, int) and before != after:
            yield str(before), str(after)
