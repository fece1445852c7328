"""Makes one call of those that two layers of tracing report."""

from collections.abc import Iterator

from ..model.span import Span
from .dialects.parsed_span import ParsedSpan

_FILLED = ("provider", "response_model", "response_id", "tools", "call_id", "error")
_TOKENS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")


class SpanTree:
    """The spans of a run by their ids. Their parents may be missing, or form a loop."""

    def __init__(self, spans: list[Span]) -> None:
        self._spans = {(span.trace_id, span.span_id): span for span in spans}

    def parent(self, span: Span) -> Span | None:
        return self._spans.get((span.trace_id, span.parent_id or ""))

    def nearest(self, marked: list[Span]) -> "Nearest":
        return Nearest(self, marked)


class Nearest:
    """Finds the nearest marked span above another, walking each stretch of the tree once."""

    def __init__(self, tree: SpanTree, marked: list[Span]) -> None:
        self._tree = tree
        self._known: dict[int, Span | None] = {id(span): span for span in marked}

    def above(self, span: Span) -> Span | None:
        path, at = [], self._tree.parent(span)
        while at is not None and id(at) not in self._known:
            self._known[id(at)] = None
            path.append(id(at))
            at = self._tree.parent(at)
        found = None if at is None else self._known[id(at)]
        self._known.update(dict.fromkeys(path, found))
        return None if found is span else found


def merged(sightings: list[ParsedSpan], tree: SpanTree) -> list[ParsedSpan]:
    """The model and tool calls, each once and in start order. It may change the sightings given."""
    calls = [seen for seen in sightings if seen.kind in ("model", "tool")]
    groups = _side_by_side(_nested(calls, tree))
    return [_joined(group) for group in groups]


def _nested(calls: list[ParsedSpan], tree: SpanTree) -> list[list[ParsedSpan]]:
    """A call directly inside one of its kind is the same call, seen by a lower layer."""
    by_span = {id(seen.span): seen for seen in calls}
    nearest = tree.nearest([seen.span for seen in calls])
    inside: dict[ParsedSpan, list[ParsedSpan]] = {}
    order = {
        seen: number for number, seen in enumerate(sorted(calls, key=lambda s: (s.span.start_ns, -s.end_ns)))
    }
    for seen in calls:
        outer = by_span.get(id(nearest.above(seen.span)))
        if outer and outer.kind == seen.kind and (seen.kind == "model" or _is_same_tool(outer, seen)):
            inside.setdefault(outer, []).append(seen)
    groups = {seen: [seen] for seen in calls}
    for outer in sorted(inside, key=order.__getitem__, reverse=True):
        if outer not in groups:  # its parents form a loop, or a clock has it start before them
            continue
        inner = [seen for seen in inside[outer] if seen in groups]
        if sum(seen.error is None for seen in inner) > 1 or len(inner) < len(inside[outer]):
            if outer.kind == "model":  # it only encloses calls
                del groups[outer]
        elif inner:
            attempts = [groups.pop(seen) for seen in inner]
            outer.retries = len(attempts) - 1
            groups[outer] += next((group for group in attempts if group[0].error is None), attempts[-1])
    return list(groups.values())


def _is_same_tool(outer: ParsedSpan, inner: ParsedSpan) -> bool:
    different_layers = outer.span.scope_name != inner.span.scope_name
    return outer.name == inner.name and (different_layers or (outer.call_id or 0) == inner.call_id)


def _side_by_side(groups: list[list[ParsedSpan]]) -> list[list[ParsedSpan]]:
    """Two layers that do not know of each other report a call at the same time. One layer never does."""
    if len({seen.span.scope_name for group in groups for seen in group}) < 2:
        return groups
    home = {group[0]: group for group in groups}
    for _, _, first, second in sorted(_candidates(groups), key=lambda pair: pair[:2]):
        these, those = home[first], home[second]
        if {seen.span.scope_name for seen in these}.isdisjoint(seen.span.scope_name for seen in those):
            these += those
            home.update(dict.fromkeys(those, these))
            those.clear()
    return [group for group in groups if group]


def _candidates(groups: list[list[ParsedSpan]]) -> Iterator[tuple[int, str, ParsedSpan, ParsedSpan]]:
    """Pairs that may be one call, with how far apart in time they are."""
    open_now: dict[str, list[list[ParsedSpan]]] = {}
    for group in groups:
        seen = group[0]
        for scope, others in open_now.items():
            if scope != seen.span.scope_name:
                others[:] = [other for other in others[-200:] if other[0].end_ns >= seen.span.start_ns]
                for other in others:
                    if _are_alike(other, group):
                        apart = (
                            seen.span.start_ns - other[0].span.start_ns + abs(seen.end_ns - other[0].end_ns)
                        )
                        yield apart, other[0].span.span_id + seen.span.span_id, other[0], seen
        open_now.setdefault(seen.span.scope_name, []).append(group)


def _are_alike(these: list[ParsedSpan], those: list[ParsedSpan]) -> bool:
    this, that = these[0], those[0]
    if this.kind != that.kind:
        return False
    if this.kind == "tool":
        return this.name == that.name and this.call_id is not None and this.call_id == that.call_id
    ids = [{seen.response_id for seen in group} - {None} for group in (these, those)]
    if all(ids) and not any(str(each).startswith(("run-", "lc_run-")) for each in ids[0] | ids[1]):
        return bool(ids[0] & ids[1])
    if this.error or that.error:
        return bool(this.error and that.error) and "" in (this.name, that.name, this.name != that.name or "")
    if this.output_tokens is not None and that.output_tokens is not None:
        return (this.input_tokens, this.output_tokens) == (that.input_tokens, that.output_tokens)
    return bool(this.output and that.output and this.output[0]["parts"] == that.output[0]["parts"])


def _joined(group: list[ParsedSpan]) -> ParsedSpan:
    """The fullest account, in the place of the outermost."""
    if len(group) == 1:
        return group[0]
    outermost = next((seen for seen in group if seen.span.parent_id), group[0])
    if group[0].span.trace_id == outermost.span.trace_id:
        outermost = group[0]
    best = min(
        group, key=lambda seen: (len(seen.losses), not seen.is_wire, seen.input is None, not seen.has_output)
    )
    # The provider's own SDK counts best, and after it the layer that is nearest the wire.
    counted = [seen for seen in group if seen.output_tokens is not None]
    nearest = max(
        counted, key=lambda seen: (seen.span.scope_name.startswith("com."), seen.span.start_ns), default=best
    )
    best.output_tokens = nearest.output_tokens
    for other in group:
        for member in _FILLED + _TOKENS:
            if getattr(best, member) is None:
                setattr(best, member, getattr(other, member))
        best.name = best.name or other.name
        best.spellings = other.spellings | best.spellings
    best.retries, best.span = sum(seen.retries for seen in group), outermost.span
    return best
