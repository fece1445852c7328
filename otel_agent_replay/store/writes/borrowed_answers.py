"""Finds the runs that a trace has borrowed answers from, so that erasing one of them can reach the copies."""

import re

from ...model.span import Span
from ...wire import attributes as names
from ...wire.parts import joined

# An effect's details name its lender. A continuation or an acceptance holds such effects as escaped JSON.
_LENDER = re.compile(r'lender\\*": ?\\*"(rpl_[0-9a-f]{12})')


def lenders_of(spans: list[Span]) -> set[str]:
    """Return the replay ids of the runs whose answers these spans repeat."""
    return {
        lender
        for span in joined([span for span in spans if span.scope_name == names.SCOPE])
        for name in (names.DETAILS, names.ANNOTATION)
        for lender in _LENDER.findall(str(span.attributes.get(name, "")))
    }
