"""Loads a run that is to be replayed or examined, with the recorded processes that it needs."""

import os
import shlex
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..backend.loaded_run import LoadedRun
from ..backend.loader import is_file, load_to_replay
from ..errors import AgentReplayError
from ..ingest.assemble import assemble, is_log, is_own_format
from ..launcher import proxy
from ..model.effect import EntryKind
from ..model.kinds import Kind
from ..model.run import Failure, Run
from ..model.span import Span
from ..wire import attributes as names
from ..wire.annotations import is_annotation
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind
from ..wire.shapes import check_shapes
from .runtimes import Capabilities, Runtime, context_of, runtime_for
from .worker_trace import trace_of_worker

if TYPE_CHECKING:
    from ..ingest.rebuilt import RebuiltRun


@dataclass(slots=True)
class ReplayTarget:
    """A recorded run, ready to be replayed.

    A hosted run is one request or job of a longer process, whose start-up is in a trace of its own.
    A rebuilt run comes from other people's tracing, and is replayed from a script made of that trace.
    """

    loaded: LoadedRun
    run: Run  # without its content
    root: Span
    host: list[Span]  # the process's trace: the run's own unless it is hosted, and the script if rebuilt
    interpreters: list[Span]  # the processes that a replay starts
    rebuilt: "RebuiltRun | None" = None
    annotations: list[Span] = field(default_factory=list)  # added after the run, such as expectations
    path: str | None = None  # of the file that it was read from

    @property
    def name_to_type(self) -> str:
        """What a suggested command calls the run. The store may not have one that was read from a file."""
        return shlex.quote(self.path) if self.path else self.run.id

    @property
    def runtime(self) -> Runtime:
        return runtime_for(self.interpreters)

    @property
    def capabilities(self) -> Capabilities:
        of_runtime = self.runtime.capabilities
        if self.rebuilt is None:
            return of_runtime
        return of_runtime._replace(
            has_command=False,
            has_source=False,
            has_surroundings=False,
            has_packages=False,
            has_exact_tools=False,
        )

    @property
    def is_hosted(self) -> bool:
        return self.run.host is not None

    @property
    def is_capture_block(self) -> bool:
        """True for a `with capture():` block, which the program reaches only through the earlier ones."""
        return self.is_hosted and json_attribute(self.root, names.ENTRY, {}).get("kind") == EntryKind.BLOCK

    @property
    def ordinal(self) -> int:
        """The run's place among the requests and jobs of its process, from 1."""
        return int(self.root.attributes.get(names.ORDINAL, 1)) if self.is_hosted else 1

    @property
    def context(self) -> dict[str, Any]:
        """What was recorded of the first process's start."""
        return context_of(self.interpreters[0]) if self.interpreters else {}

    @property
    def own_spans(self) -> list[Span]:
        """The spans of the run's own effects, in the form of a recording."""
        return self.host if self.rebuilt else self.loaded.spans

    @property
    def spans_with_host(self) -> list[Span]:
        """The run's own spans, after those of the process around it if it is hosted."""
        return [*self.host, *self.loaded.spans] if self.is_hosted else self.host

    @property
    def raised(self) -> Failure | None:
        """The exception that ended the run, with its traceback if that is known."""
        return self.rebuilt.raised if self.rebuilt else self.run.error

    @property
    def failed_at(self) -> str | None:
        """The id of the span of the effect that raised the run's error, if one did."""
        if self.rebuilt:
            from .rebuilt_script import span_id_of

            step = self.run.error and self.run.error.step
            return span_id_of(step) if step and self.run.steps[step - 1].error else None
        spans = self.root, *self.interpreters, *self.loaded.spans
        return next(filter(None, (span.attributes.get(names.FAILED_AT) for span in spans)), None)

    def recorded_tools(self) -> set[str]:
        """Return the names of the tools whose source the recording should hold."""
        steps = self.run.steps if self.capabilities.has_source else ()
        return {step.name for step in steps if step.kind == Kind.TOOL}

    def gaps(self) -> list[str]:
        """Return a sentence for each thing that was not recorded, in the run or the process around it."""
        from ..hooks.servers.others import SERVER_GAP  # the hooks are slow to import

        notes = of_kind(self.host, DataKind.NOTE) if self.is_hosted else []
        in_host = [str(note.attributes[names.GAP]) for note in notes if names.GAP in note.attributes]
        in_host = [gap for gap in in_host if not gap.startswith(SERVER_GAP)]  # a job needs no request
        own = [proxy.PROXIED_GAP if gap == proxy.OUTDATED_GAP else gap for gap in self.run.gaps]
        return list(dict.fromkeys([*own, *in_host]))

    def folder(self, default: str) -> str:
        """Return the project's folder: the recorded one, if this machine recorded it and it still exists."""
        recorded = self.context.get("root")
        return str(recorded) if self.loaded.trusted and recorded and os.path.isdir(recorded) else default

    def executable(self, interpreter: Span) -> str:
        """Return the program to start for one of the recorded processes."""
        return self.runtime.executable(interpreter, trusted=self.loaded.trusted)


def find(name: str) -> ReplayTarget:
    """Load the run that an id, a prefix, `last` or a file names."""
    return target_of(load_to_replay(name), name)


def target_of(loaded: LoadedRun, name: str) -> ReplayTarget:
    """Prepare a loaded run for replay. `name` is what the user called it."""
    annotations = [span for span in loaded.spans if is_annotation(span)]
    loaded.spans = [span for span in loaded.spans if not is_annotation(span)]
    try:
        if not loaded.trusted:
            check_shapes([*loaded.spans, *loaded.host])
        target = _rebuilt_target(loaded) or _recorded_target(loaded, name)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        if loaded.trusted:  # our own recording cannot be malformed, so this is a bug
            raise
        raise AgentReplayError(
            f"{name} is damaged ({str(error)[:300]}). Export the run again from where it was recorded."
        ) from error
    target.annotations, target.path = annotations, name if is_file(name) else None
    return target


def _rebuilt_target(loaded: LoadedRun) -> ReplayTarget | None:
    if is_own_format(loaded.spans):
        return None
    from ..ingest.rebuilt import rebuild
    from .rebuilt_script import script

    if not (rebuilt := rebuild(loaded.spans)):
        return None
    root, interpreter, *_ = spans = script(rebuilt)
    return ReplayTarget(loaded, rebuilt.run, root, spans, [interpreter], rebuilt=rebuilt)


def _recorded_target(loaded: LoadedRun, name: str) -> ReplayTarget:
    run = assemble(loaded.spans, live=loaded.live, content=False)
    if run is None:
        raise AgentReplayError(f"{name} holds a trace, but no run. `agent-replay ls` lists the runs.")
    loaded.mark_host_data_loss(run)
    if is_log(loaded.spans):
        return ReplayTarget(loaded, run, loaded.spans[0], loaded.spans, [])
    if not (roots := of_kind(loaded.spans, DataKind.RUN)):
        raise AgentReplayError("\n  ".join([f"{run.id} cannot be replayed:", *run.gaps]))
    root = roots[0]
    if not run.host:
        return ReplayTarget(loaded, run, root, loaded.spans, _top_interpreters(loaded.spans, root))
    interpreters = of_kind(loaded.host, DataKind.INTERPRETER)
    host = trace_of_worker(loaded.host, root.attributes.get("process.pid"))
    serving = [span for span in interpreters if span.span_id == root.attributes.get(names.HOST_SCOPE)]
    return ReplayTarget(loaded, run, root, host, serving)


def _top_interpreters(spans: list[Span], root: Span) -> list[Span]:
    """Return the processes that the command started, less any that only handed over to another."""
    interpreters = of_kind(spans, DataKind.INTERPRETER)
    replaced = {span.attributes.get(names.REPLACES) for span in interpreters}
    with_effects = {span.parent_id for span in spans if names.REQUEST in span.attributes}
    idle = replaced - with_effects
    return [span for span in interpreters if span.parent_id == root.span_id and span.span_id not in idle]
