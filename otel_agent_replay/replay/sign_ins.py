"""Serves the settings of the recording's cloud sign-ins, to any run of the process, any number of times."""

import re
from typing import Any

from ..hooks.session import MISSING
from ..hooks.sign_in import TOOLS_MAY_RUN, Settings
from ..model.effect import ReadKind
from ..model.kinds import Kind
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind, read_rows
from .plan import Plan

# What a request's URL tells of a sign-in that took place before the recording began.
_SETTINGS_IN_URLS = {
    "region": re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d)\.amazonaws\.com"),
    "project": re.compile(r"/projects/([\w.:-]+)/locations/"),
}


class RecordedSignIns:
    def __init__(self, plan: Plan) -> None:
        spans = [span for trace in (plan.host, *plan.hosted) for span in trace]
        self._settings: dict[str, Settings] = {
            key: values[-1]
            for _, kind, key, _, values in read_rows(plan.host)
            if kind == ReadKind.SIGN_IN and values and isinstance(values[-1], dict)
        }
        urls = " ".join(str(span.attributes.get("url.full", "")) for span in spans)
        self._inferred = {
            name: found[1] for name, pattern in _SETTINGS_IN_URLS.items() if (found := pattern.search(urls))
        }
        self._tools_may_run = plan.lets_tools_run
        contexts = (json_attribute(span, names.CONTEXT, {}) for span in of_kind(spans, DataKind.INTERPRETER))
        # A recording that did not hide its sign-ins may hold them as steps, which have to be taken again.
        self._may_be_steps = not any(context.get("hides_sign_ins") for context in contexts) and any(
            span.attributes.get(names.KIND) in (Kind.HTTP, Kind.PROCESS) for span in spans
        )

    def settings(self, key: str) -> Any:
        """Return what is known of a sign-in, or MISSING if it has to run."""
        if self._may_be_steps:
            return MISSING
        return self._settings.get(key, self._inferred) | {TOOLS_MAY_RUN: self._tools_may_run}
