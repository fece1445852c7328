"""A run that is to be replayed or examined, with the processes that it needs."""

import os
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..backend.fresh_run import load_fresh
from ..backend.loader import LoadedRun, load
from ..errors import AgentReplayError
from ..ingest.assemble import assemble, is_log, is_ours
from ..launcher import proxy
from ..model.run import Run
from ..model.span import Span
from ..wire import attributes as names
from ..wire.annotations import is_annotation
from ..wire.effects import json_attribute, of_kind
from ..wire.shapes import check_shapes

if TYPE_CHECKING:
    from ..ingest.rebuilt import RebuiltRun


@dataclass(slots=True)
class ReplayTarget:
    loaded: LoadedRun
    run: Run  # without its content
    root: Span
    host: list[Span]  # the trace of the process: the run's own, unless it is a request or job
    interpreters: list[Span]  # the processes that a replay starts
    rebuilt: "RebuiltRun | None" = None  # for other tracing, where `host` is the script that was made of it
    annotations: list[Span] = field(default_factory=list)  # what has been said about it since

    @property
    def is_hosted(self) -> bool:
        return self.run.host is not None

    @property
    def entry(self) -> dict[str, Any]:
        return dict(json_attribute(self.root, names.ENTRY, {}))

    @property
    def context(self) -> dict[str, Any]:
        return context_of(self.interpreters[0]) if self.interpreters else {}

    @property
    def has_node(self) -> bool:
        return any(map(is_node, self.interpreters))

    @property
    def is_proxied(self) -> bool:
        return any(span.name == proxy.LANGUAGE for span in self.interpreters)

    def recorded_tools(self) -> set[str]:
        """Those whose source the recording should hold."""
        return set() if self.rebuilt else {step.name for step in self.run.steps if step.kind == "tool"}

    def gaps(self) -> list[str]:
        """Its own, and those of the process around it."""
        notes = of_kind(self.host, "note") if self.is_hosted else []
        around = [str(note.attributes[names.GAP]) for note in notes if names.GAP in note.attributes]
        return list(dict.fromkeys([*self.run.gaps, *around]))

    def folder(self) -> str:
        """Where the project is today: where it was, if this machine recorded it and that is still there."""
        recorded = self.context.get("root")
        return str(recorded) if self.loaded.trusted and recorded and os.path.isdir(recorded) else os.getcwd()

    def executable(self, interpreter: Span) -> str:
        recorded = context_of(interpreter).get("executable")
        if self.loaded.trusted and recorded and os.path.exists(recorded):
            return str(recorded)
        return "node" if is_node(interpreter) else sys.executable


def context_of(interpreter: Span) -> dict[str, Any]:
    return dict(json_attribute(interpreter, names.CONTEXT, {}))


def is_node(interpreter: Span) -> bool:
    return interpreter.name == "node"


def find(name: str) -> ReplayTarget:
    return subject_of(load_fresh(name) or load(name), name)


def subject_of(loaded: LoadedRun, name: str) -> ReplayTarget:
    said = [span for span in loaded.spans if is_annotation(span)]
    loaded.spans = [span for span in loaded.spans if not is_annotation(span)]
    try:
        if not loaded.trusted:
            check_shapes([*loaded.spans, *loaded.host])
        subject = _subject(loaded, name)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        if loaded.trusted:  # then the fault is ours
            raise
        raise AgentReplayError(
            f"{name} is damaged ({str(error)[:300]}). Export the run again from where it was recorded."
        ) from error
    subject.annotations = said
    return subject


def _subject(loaded: LoadedRun, name: str) -> ReplayTarget:
    if not is_ours(loaded.spans):
        from ..ingest.rebuilt import rebuild
        from .rebuilt_script import script

        if rebuilt := rebuild(loaded.spans):
            spans = script(rebuilt)
            return ReplayTarget(loaded, rebuilt.run, spans[0], spans, spans[1:2], rebuilt)
    run = assemble(loaded.spans, live=loaded.live, content=False)
    if run is None:
        raise AgentReplayError(f"{name} holds a trace, but no run. `agent-replay ls` lists the runs.")
    loaded.weigh_host(run)
    if is_log(loaded.spans):
        return ReplayTarget(loaded, run, loaded.spans[0], loaded.spans, [])
    if not of_kind(loaded.spans, "run"):
        raise AgentReplayError("\n  ".join([f"{run.id} cannot be replayed:", *run.gaps]))
    root = of_kind(loaded.spans, "run")[0]
    host = loaded.host if run.host else loaded.spans
    interpreters = of_kind(host, "interpreter")
    if run.host:  # leave out what the process's other workers read and did
        own = (None, root.attributes.get("process.pid"))
        host = [span for span in host if span in interpreters or span.attributes.get("process.pid") in own]
    if run.host:
        chosen = [span for span in interpreters if span.span_id == root.attributes.get(names.HOST_SCOPE)]
    else:
        replaced = {span.attributes.get(names.REPLACES) for span in interpreters}
        busy = {span.parent_id for span in host if names.REQUEST in span.attributes}
        chosen = [s for s in interpreters if s.parent_id == root.span_id and s.span_id not in replaced - busy]
    return ReplayTarget(loaded, run, root, host, chosen)
