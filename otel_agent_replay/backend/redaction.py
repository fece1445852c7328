"""Takes the secrets out of spans from outside, before they reach the disk.

A recorder has redacted its own spans, and their checksums must hold, so those pass as they are.
"""

import json
import operator
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from .. import config
from ..ingest.logs.spans import READING
from ..model.span import Span
from ..redact.scrubber import Named, Scrubber
from ..store.catalog import shared_flags
from ..store.layout import Layout
from ..wire import attributes as names
from ..wire.jsontext import dumps

_SALT_BYTES = 32
_Place = tuple[Any, Any]  # what holds a text, and under which key or field


def scrubber_for(layout: Layout) -> Scrubber:
    return Scrubber(config.redaction_patterns(), shared_flags.random(layout, shared_flags.SALT, _SALT_BYTES))


def scrub_request(scrubber: Scrubber, message: Any) -> bool:
    """Of a `TracesData` or `LogsData` message, in place. Gives whether anything changed."""
    changed = False
    is_traces = hasattr(message, "resource_spans")
    for group in message.resource_spans if is_traces else message.resource_logs:
        scopes = group.scope_spans if is_traces else group.scope_logs
        if any(scoped.scope.name != names.SCOPE for scoped in scopes):
            changed |= _in_message(scrubber, group.resource, [], [])
        for scoped in scopes:
            changed |= _in_message(scrubber, scoped.scope, [], [])
            for item in scoped.spans if is_traces else scoped.log_records:
                if not is_traces:
                    changed |= _in_message(scrubber, item, [], [], item.body)
                elif scoped.scope.name != names.SCOPE:
                    texts = [
                        (item, "name"),
                        (item.status, "message"),
                        *((each, "name") for each in item.events),
                    ]
                    changed |= _in_message(scrubber, item, texts, [*item.events, *item.links])
                else:
                    changed |= _in_logged(scrubber, item)
    return changed


def scrub_spans(scrubber: Scrubber, spans: list[Span]) -> list[Span]:
    """The same for spans from a file. A session log was redacted as it was read."""
    foreign = [span for span in spans if span.scope_name != names.SCOPE]
    for resource in {id(span.resource): span.resource for span in foreign}.values():
        _in_data(scrubber, resource, [resource])
    for span in foreign:
        words = [span.name, span.status_message, *(event.name for event in span.events)]
        inner = [event.attributes for event in span.events] + [link.attributes for link in span.links]
        _in_data(scrubber, span.attributes, [words, span.attributes, *inner])
        span.name, span.status_message, *of_events = words
        for event, name in zip(span.events, of_events, strict=True):
            event.name = name
    return spans


def _in_message(
    scrubber: Scrubber, owner: Any, places: list[_Place], inner: list[Any], body: Any = None
) -> bool:
    named = [("", getattr(*place)) for place in places]
    for each in owner, *inner:
        for pair in each.attributes:
            _gather(pair.key, pair.value, named, places)
    if body is not None:
        _gather("", body, named, places)
    return _note(owner, _apply(scrubber, named, places, setattr))


def _gather(name: str, value: Any, named: list[Named], places: list[_Place]) -> None:
    """Depth first, so that only texts are held, and not each number of a long list."""
    if text := value.string_value:
        named.append((name, text))
        places.append((value, "string_value"))
    elif (kind := value.WhichOneof("value")) == "array_value":
        for item in value.array_value.values:
            _gather(name, item, named, places)
    elif kind == "kvlist_value":
        for pair in value.kvlist_value.values:
            _gather(pair.key, pair.value, named, places)


def _note(owner: Any, rules: list[str]) -> bool:
    if rules:
        note = owner.attributes.add(key=names.REDACTED).value.array_value
        for rule in rules:
            note.values.add(string_value=rule)
    return bool(rules)


def _in_logged(scrubber: Scrubber, span: Any) -> bool:
    """Its importer has redacted a session log, but without the collector's patterns."""
    values = {pair.key: pair.value for pair in span.attributes}
    if names.LOGGED not in values or names.PARTS in values:
        return False
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        content = json.loads(values[names.LOGGED].string_value)
        is_reading = values[names.KIND].string_value == READING
        words = [span.status.message]
        noted: dict[str, Any] = {}
        if _in_data(scrubber, noted, [words, content["run"] if is_reading else content]):
            values[names.LOGGED].string_value, span.status.message = dumps(content), words[0]
            return _note(span, noted[names.REDACTED])
    return False


def _in_data(scrubber: Scrubber, attributes: dict[str, Any], data: list[Any]) -> bool:
    found = list(_texts_in(data))
    named, places = [(name, owner[key]) for name, owner, key in found], [each[1:] for each in found]
    if rules := _apply(scrubber, named, places, operator.setitem):
        attributes[names.REDACTED] = rules
    return bool(rules)


def _texts_in(data: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    pending: list[tuple[str, Any]] = [("", data)]
    for name, owner in pending:
        items: Iterable[tuple[Any, Any]] = owner.items() if isinstance(owner, dict) else enumerate(owner)
        for key, item in items:
            own = key if isinstance(key, str) else name
            if isinstance(item, str):
                yield own, owner, key
            elif isinstance(item, dict | list):
                pending.append((own, item))


def _apply(scrubber: Scrubber, named: list[Named], places: list[_Place], put: Any) -> list[str]:
    texts, rules = scrubber.texts(named) or ([], [])
    for place, (_, before), text in zip(places, named, texts, strict=False):
        if text != before:
            put(*place, text)
    return rules
