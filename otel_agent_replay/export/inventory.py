"""Lists what a bundle holds, so that someone can check it before they commit or share it.

The values of variables, files, requests and queries stay out of the list, since it may reach a log.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..hooks.databases.sql_secrets import without_literals
from ..model.effect import ReadKind
from ..model.images import images_in
from ..model.kinds import Kind
from ..model.run import replay_id
from ..model.span import Span
from ..view.text import count, one_line, size
from ..wire import annotations
from ..wire import attributes as names
from ..wire.annotations import AnnotationKind
from ..wire.attributes import DataKind
from ..wire.bundle import Bundle
from ..wire.effects import json_attribute, rules_applied
from ..wire.lossless_json import unpack_bytes
from ..wire.parts import joined

_SHOWN_NAMES, _SHOWN_ITEMS = 40, 10  # for each heading; the rest are counted
_ITEM_WIDTH = 80
_QUERY_ATTRIBUTES = ("db.query.text", "db.statement")
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(slots=True)
class _Inventory:
    """What has been found so far. A `Counter` of paths holds bytes, and any other holds occurrences."""

    variables: set[str] = field(default_factory=set)
    listed_variables: set[str] = field(default_factory=set)
    files: Counter[str] = field(default_factory=Counter)
    folders: Counter[str] = field(default_factory=Counter)
    sources: Counter[str] = field(default_factory=Counter)
    databases: Counter[str] = field(default_factory=Counter)
    queries: Counter[str] = field(default_factory=Counter)
    hosts: Counter[str] = field(default_factory=Counter)
    entries: Counter[str] = field(default_factory=Counter)
    steps: dict[str, Counter[str]] = field(default_factory=dict)  # names, by kind
    images: set[str] = field(default_factory=set)  # their digests
    kept_steps: Counter[str] = field(default_factory=Counter)  # those of attempts that went past the run
    acceptances: int = 0
    stdin_bytes: int = 0
    printed_bytes: int = 0
    unreadable_spans: int = 0

    def add_span(self, span: Span) -> None:
        attributes = span.attributes
        kind = attributes.get(names.KIND)
        for each in [attributes, *(event.attributes for event in span.events)]:
            self.images.update(image.digest for value in each.values() for image in images_in(str(value)))
        if kind == DataKind.READS:
            for _, read_kind, key, _, values in json_attribute(span, names.READS, []):
                for value in values:
                    self._add_read(read_kind, str(key), value)
        elif kind == DataKind.SOURCE:
            source = json_attribute(span, names.SOURCE)
            self.sources[str(source["path"])] = _text_bytes(source["text"])
        elif kind == Kind.RETRIEVAL:
            self.queries[str(json_attribute(span, names.REQUEST)["query"])] += 1
        elif kind in (Kind.MODEL, Kind.TOOL, Kind.PROCESS, Kind.APPROVAL):
            self.steps.setdefault(kind, Counter())[str(attributes.get(names.NAME, ""))] += 1
        elif kind == AnnotationKind.ACCEPTANCE:
            self.acceptances += 1
        elif kind == AnnotationKind.CONTINUATION:
            (content,) = annotations.contents([span], AnnotationKind.CONTINUATION)
            kept = (each["attributes"] for each in content["spans"])
            self.kept_steps.update(str(each[names.NAME]) for each in kept if names.NAME in each)
        if entry := json_attribute(span, names.ENTRY):
            self.entries[str(entry["name"])] += 1
        if statement := next(filter(None, map(attributes.get, _QUERY_ATTRIBUTES)), None):
            self.queries[" ".join(without_literals(str(statement)).split())] += 1
        elif host := _host_of(span):
            self.hosts[host] += 1
        output = json_attribute(span, names.OUTPUT, {}).get("text", "")
        self.printed_bytes += max(_text_bytes(attributes.get(names.PRINTED, "")), _text_bytes(output))

    def add_traced_steps(self, spans: list[Span]) -> None:
        """Add the steps of third-party tracing or of a session log, whose spans do not name their kind."""
        from ..ingest.assemble import assemble

        for step in run.steps if (run := assemble(spans, content=False)) else ():
            self.steps.setdefault(step.kind, Counter())[step.name] += 1

    def _add_read(self, kind: str, key: str, value: Any) -> None:
        if value is None:
            return
        if kind == ReadKind.VARIABLE:
            self.variables.add(key)
        elif kind == ReadKind.VARIABLE_NAMES:
            self.listed_variables.update(map(str, value))
        elif kind == ReadKind.STDIN:
            self.stdin_bytes += _text_bytes(value)
        elif kind == ReadKind.STDIN_BYTES:
            self.stdin_bytes += len(unpack_bytes(value["bytes"]))
        elif kind in (ReadKind.LISTDIR, ReadKind.SCANDIR) and "value" in value:
            self.folders[key] += 1
        elif kind in (ReadKind.FILE, ReadKind.DATABASE) and "ref" in value:
            # Content that an earlier read already holds is not stored again.
            held = len(unpack_bytes(value["content"])) if "content" in value else 0
            (self.files if kind == ReadKind.FILE else self.databases)[key] += held


def describe(bundle: Bundle) -> list[str]:
    """Return a line for each kind of content that a bundle has. They are safe to print in a terminal."""
    from ..ingest.assemble import is_log, is_own_format

    found = _Inventory()
    for trace in bundle.traces.values():
        spans = joined(trace)
        for span in spans:
            try:
                found.add_span(span)
            except _UNREADABLE:
                found.unreadable_spans += 1
        if is_log(spans) or not is_own_format(spans):
            with suppress(*_UNREADABLE):
                found.add_traced_steps(spans)
    return [f"  {heading}: {text}" for heading, text in _sections(found, bundle) if text]


def _sections(found: _Inventory, bundle: Bundle) -> Iterator[tuple[str, str]]:
    yield "Variables, with any value that was not redacted", _listed(sorted(found.variables), _SHOWN_NAMES)
    only_named = found.listed_variables - found.variables
    yield "Other variables, by name only", f"{len(only_named):,}" if only_named else ""
    yield "Files", _by_size(found.files)
    yield "Listings of folders", _listed(sorted(found.folders))
    yield "Source files", _by_size(found.sources)
    yield "Database snapshots, with every row", _by_size(found.databases)
    yield "Queries", _by_count(found.queries)
    yield "Images, which are not redacted", f"{len(found.images):,}" if found.images else ""
    yield "Input on stdin", size(found.stdin_bytes) if found.stdin_bytes else ""
    yield "Output on stdout", size(found.printed_bytes) if found.printed_bytes else ""
    yield "Requests and jobs served, with their input", _by_count(found.entries)
    yield "Requests sent, with their responses", _by_count(found.hosts)
    for kind, steps in sorted(found.steps.items()):
        yield f"{one_line(kind, _ITEM_WIDTH).capitalize()} calls, with input and output", _by_count(steps)
    yield "Steps that `verify` kept from its attempts, with input and output", _by_count(found.kept_steps)
    yield "Accepted outcomes, with what was sent, printed and written", f"{found.acceptances or ''}"
    yield (
        "Other runs and traces",
        _listed([replay_id(each) for each in bundle.traces if each != bundle.trace_id]),
    )
    yield "Not listed", count(found.unreadable_spans, "unreadable span") if found.unreadable_spans else ""
    rules = rules_applied([span for spans in bundle.traces.values() for span in spans])
    yield "Redacted", _listed(rules, _SHOWN_NAMES) or "nothing"


def _by_size(paths: Counter[str]) -> str:
    """List paths, the largest first."""
    notes = {path: size(held) if held else "empty or a copy" for path, held in paths.most_common()}
    return _listed(list(notes), notes=notes)


def _by_count(items: Counter[str]) -> str:
    """List names, the commonest first."""
    notes = {name: f"{times:,}" for name, times in items.most_common()}
    return _listed(list(notes), notes=notes)


def _listed(items: list[str], limit: int = _SHOWN_ITEMS, notes: dict[str, str] | None = None) -> str:
    shown = [one_line(item, _ITEM_WIDTH) + (f" ({notes[item]})" if notes else "") for item in items[:limit]]
    return ", ".join(shown) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def _host_of(span: Span) -> str | None:
    """Return the host that a span's request went to, without the rest of its URL."""
    attributes = span.attributes
    if url := attributes.get("url.full") or attributes.get("http.url"):
        return urlsplit(str(url)).hostname
    return str(attributes.get("server.address") or "") or None


def _text_bytes(text: Any) -> int:
    return len(str(text).encode(errors="replace"))
