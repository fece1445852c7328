"""Carries out one call of a tool: it runs and is recorded, unless the session has an answer for it."""

from collections.abc import AsyncGenerator, Callable, Generator
from dataclasses import dataclass
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ...config.limits import STATE_NODES
from ...model.effect import Effect, End
from ...model.kinds import Kind
from ...model.requests import ToolDetails, ToolRequest
from ...wire import attributes as names
from ...wire.values import Aliases, Encoder, NotRebuildableError, TooLargeError, plain
from .. import callers
from ..containment import contained
from ..lanes import call_site
from ..patches import hide_our_frames
from ..session import Call, Scope, ToolFrame, current
from . import state
from .invocation import Invocation, returns_of
from .served_tool import ResultShape, ServedTool, result_attributes
from .state import is_data
from .stdout_log import has_printed_too_much, take_printed, watch_stdout
from .stubbed_tool import HasStub, StubbedTool

_SHAPES = {
    CoroutineType: ResultShape.COROUTINE,
    GeneratorType: ResultShape.GENERATOR,
    AsyncGeneratorType: ResultShape.ASYNC_GENERATOR,
}
# LangGraph raises these through a tool to pause it. Their content differs in every run, so a replay runs the
# tool.
_INTERRUPT_CLASSES = ("GraphBubbleUp", "GraphInterrupt")
# A tool that leaves one of these behind has started work that the agent may wait for. A replay runs it too.
_FUTURE_CLASSES = frozenset({"_asyncio.Task", "_asyncio.Future", "concurrent.futures._base.Future"})


@dataclass(slots=True, kw_only=True)
class RunningTool(ToolFrame):
    """The frame of a tool whose code is running in this process."""

    invocation: Invocation
    mark_for_rerun: Callable[[], None]
    has_reached_function: bool = False  # a dispatch method has called the function that is marked `@tool`

    def is_step_of(self, inner: Invocation) -> bool:
        """True, once, for the marked function behind a dispatched tool, which needs no step of its own."""
        if not self.invocation.is_dispatched or inner.is_dispatched or self.has_reached_function:
            return False
        self.has_reached_function = inner.name == self.name
        return self.has_reached_function


def running_tools() -> list[RunningTool]:
    """Return the tool whose code is running, followed by those around it."""
    tools = []
    tool = scope.tool if (scope := current()) else None
    while isinstance(tool, RunningTool):
        tools.append(tool)
        tool = tool.outer
    return tools


def invoke(scope: Scope, invocation: Invocation) -> Any:
    """Return the tool's recorded result if it can be used, and otherwise run the tool."""
    if isinstance(scope.tool, RunningTool) and scope.tool.is_step_of(invocation):
        return invocation.function(*invocation.args, **invocation.kwargs)
    tool = _ToolExecution(scope, invocation)
    if answer := tool.call.answer:
        served = None
        with contained(scope.session, f"rebuilding the result of {invocation.name}"):
            assert tool.snapshot is not None
            try:
                if not answer.is_final and scope.session.has_changed(tool.snapshot.definitions()):
                    answer.run_instead("its code has changed")
                elif invocation.always_runs and not answer.is_final:
                    answer.run_instead("it only hands over to an agent")
                else:
                    answer.adapt_to(invocation.returns or returns_of(invocation.body or invocation.function))
                    served = ServedTool(scope, tool.call, answer, invocation, tool.snapshot)
            except NotRebuildableError as error:
                answer.run_instead(f"its recorded {error} cannot be rebuilt here")
        if served is not None:
            return served.serve()
    elif tool.snapshot and scope.session.has_changed(tool.snapshot.definitions()):
        tool.call.mark_edited()
    return tool.perform()


class _ToolExecution:
    """The effect of one tool call. It runs the tool on request, and records its result and its changes."""

    def __init__(self, scope: Scope, invocation: Invocation) -> None:
        self.call = Call()
        self._session, self._invocation = scope.session, invocation
        self.snapshot: state.StateSnapshot | None = None
        self._shape = ResultShape.VALUE
        self._finished = False
        self._only_hands_over = invocation.always_runs and invocation.is_dispatched
        call_id = invocation.pending.id if invocation.pending else None
        self._captured: dict[str, Any] = {}  # by label, the encoded state from before the tool ran
        self._failure: str | None = None
        self._frame = RunningTool(
            invocation.name, scope.tool, call_id, invocation=invocation, mark_for_rerun=self._mark_for_rerun
        )
        with contained(scope.session, f"starting the tool {invocation.name}"):
            self.call = scope.session.begin(scope, self._describe(scope, call_id))
            watch_stdout()  # the agent may have replaced `sys.stdout`
            if invocation.always_runs:
                self._mark_for_rerun()
            self._take_snapshot()
        self._tool_scope = Scope(scope.session, self.call, self._frame)

    def _describe(self, scope: Scope, call_id: str | None) -> Effect:
        name = self._invocation.name
        try:
            arguments = Encoder(callers.is_user_class).encode(self._invocation.arguments)
        except TooLargeError:
            arguments = {"$": "opaque", "class": "arguments"}
            scope.session.gap(
                f"The arguments of {name} were too large to record, so a replay cannot match them."
            )
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": plain(arguments),
        }
        details = ToolDetails(call_id=call_id)
        if self._invocation.is_dispatched:
            details["dispatched"] = True
        if defaults := self._invocation.left_at_default():
            details["defaults"] = defaults
        return Effect(
            Kind.TOOL,
            name,
            ToolRequest(arguments=arguments),
            site=call_site(scope),
            details=details,
            attributes=attributes,
        )

    def _take_snapshot(self) -> None:
        if self._only_hands_over:  # it makes its changes again by itself
            self.snapshot = state.StateSnapshot(None, {}, set())
            return
        too_large = self._session.state.oversized_state
        known = set(too_large)
        self.snapshot = state.StateSnapshot(
            self._invocation.body or self._invocation.function, self._invocation.reachable, too_large
        )
        self._captured = self._read_captured()
        for label in too_large - known:
            self._session.gap(
                f"The {label} holds more than {STATE_NODES:,} objects, so changes that tools make to it are "
                f"not recorded. If {self._invocation.name} changes it, replay with "
                f"--run-tool {self._invocation.name}."
            )

    def _read_captured(self) -> dict[str, Any]:
        """Return the framework's captured state, encoded. If that fails, a replay must run the tool."""
        encoder, encoded = Encoder(is_data), {}
        try:
            encoded = {
                label: encoder.encode(part.read()) for label, part in self._invocation.captured.items()
            }
        except TooLargeError:
            self._mark_for_rerun()
        if encoder.opaque:
            self._mark_for_rerun()
        return encoded

    def perform(self) -> Any:
        """Run the tool.

        A coroutine or generator that it returns is wrapped, and recorded as it is consumed.
        """
        invocation = self._invocation
        try:
            with self.call.inside(self._tool_scope):
                if self._session.is_live or not isinstance(self.call, HasStub):
                    result = invocation.function(*invocation.args, **invocation.kwargs)
                else:
                    result = StubbedTool(self.call, invocation).run()
        except BaseException as error:
            self._finish(error=error)
            raise
        self._shape = _SHAPES.get(type(result), ResultShape.VALUE)
        if self._shape == ResultShape.COROUTINE:
            return self._await(result)
        if self._shape == ResultShape.VALUE:
            self._finish(result)
            return result
        self.call.opened({"shape": self._shape.value})
        self._session.state.unfinished[id(self)] = lambda: self._finish(end=End.CLOSED)
        return self._iterate(result) if self._shape == ResultShape.GENERATOR else self._async_iterate(result)

    async def _await(self, coroutine: Any) -> Any:
        try:
            with self.call.inside(self._tool_scope):
                result = await coroutine
        except BaseException as error:
            hide_our_frames(error)
            self._finish(error=error)
            raise
        self._finish(result)
        return result

    def _iterate(self, generator: Any) -> Generator[Any, Any, Any]:
        """Delegate as `yield from` would, but be inside the tool's scope only while the generator runs."""
        resume, sent = generator.send, None
        try:
            while True:
                with self.call.inside(self._tool_scope):
                    item = resume(sent)
                self._record_item(item)
                try:
                    resume, sent = generator.send, (yield item)
                except GeneratorExit:
                    with self.call.inside(self._tool_scope):
                        generator.close()
                    raise
                except BaseException as thrown:
                    resume, sent = generator.throw, thrown
        except StopIteration as stop:
            self._finish(stop.value)
            return stop.value
        except BaseException as error:
            self._finish_generator(error)
            raise

    async def _async_iterate(self, generator: Any) -> AsyncGenerator[Any, Any]:
        resume, sent = generator.asend, None
        try:
            while True:
                with self.call.inside(self._tool_scope):
                    item = await resume(sent)
                self._record_item(item)
                try:
                    resume, sent = generator.asend, (yield item)
                except GeneratorExit:
                    with self.call.inside(self._tool_scope):
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    resume, sent = generator.athrow, thrown
        except StopAsyncIteration:
            self._finish()
        except BaseException as error:
            self._finish_generator(error)
            raise

    def _finish_generator(self, error: BaseException) -> None:
        hide_our_frames(error)
        if isinstance(error, GeneratorExit):
            self._finish(end=End.CLOSED)
        else:
            self._finish(error=error)

    def _record_item(self, item: Any) -> None:
        if self._finished:
            return
        with contained(self._session, f"recording what {self._invocation.name} yields"):
            is_last = self._invocation.is_last(item)
            # A sub-agent's events are large and many, and its own steps hold what they say.
            if is_last or isinstance(item, str) or not self._only_hands_over:
                self.call.chunk({"value": self._encode(self._stored(item)), **take_printed(self._frame)})
            if is_last:
                self._finish()

    def _stored(self, result: Any) -> Any:
        """Return the data that stands for a result or an item, and note any failure that it reports."""
        if (codec := self._invocation.codec) is None:
            return result
        self._failure = codec.failure(result)
        return codec.store(result)

    def _encode(self, result: Any, aliases: Aliases | None = None) -> Any:
        encoder = Encoder(is_data, aliases=aliases)
        try:
            encoded = encoder.encode(result)
        except TooLargeError:
            self._warn_unrecordable("a value too large to record")
            return None
        if encoder.opaque and not isinstance(result, BaseException):
            self._warn_unrecordable(f"a {encoder.opaque[0]}, which cannot be recorded")
        return encoded

    def _mark_for_rerun(self) -> None:
        """Note that a replay must run this call again, because the recording cannot stand in for it."""
        self._session.note({names.RERUN: (self.call.span_id,)})

    def _warn_unrecordable(self, returned: str) -> None:
        self._mark_for_rerun()
        if self._only_hands_over:
            return
        self._session.gap(
            f"The tool {self._invocation.name} returned {returned}. A replay runs it again under the guard, "
            "with its HTTP calls and processes answered. Return plain data to have it answered instead."
        )

    def _finish(
        self, result: Any = None, *, error: BaseException | None = None, end: End = End.COMPLETE
    ) -> None:
        if self._finished:
            return
        self._finished = True
        self._session.state.unfinished.pop(id(self), None)
        self._invocation.release(failed=error is not None)
        value: dict[str, Any] = {"shape": self._shape.value}
        with contained(self._session, f"recording the result of {self._invocation.name}"):
            if error is None and self._shape in (ResultShape.VALUE, ResultShape.COROUTINE):
                result = self._stored(result)
            if self._failure is not None:
                value["failure"] = self._failure
            value |= self._encode_result_and_changes(result) | take_printed(self._frame)
            if has_printed_too_much(self._frame):
                name = self._invocation.name
                self._session.gap(
                    f"The tool {name} printed too much to record, so a replay does not print it again. "
                    f"To have it printed, replay with --run-tool {name}."
                )
            if self.snapshot and (reference := self.snapshot.reference(result)):
                value["is"] = reference["at"]
            if error and any(base.__name__ in _INTERRUPT_CLASSES for base in type(error).__mro__):
                self._mark_for_rerun()
        if "changes" not in value:  # recording the result failed
            self._mark_for_rerun()
        self.snapshot = None
        attributes = result_attributes(value)
        self.call.finish(value, error=error, end=end, attributes=attributes)

    def _encode_result_and_changes(self, result: Any) -> dict[str, Any]:
        """Encode the result and the changes, so that a new object that occurs twice stays one object."""
        aliases = Aliases()

        def encoded() -> dict[str, Any]:
            return {"result": self._encode(result, aliases), "changes": self._changes(aliases)}

        # The first pass finds the objects that occur twice. If there are any, a second pass links them.
        first = encoded()
        return encoded() if aliases.end_first_pass() else first

    def _changes(self, aliases: Aliases) -> list[dict[str, Any]]:
        try:
            changes, unrecordable = self.snapshot.changes(aliases) if self.snapshot else ([], [])
        except TooLargeError:
            changes, unrecordable = [], ["very large value"]
        if unrecordable and (self._invocation.is_dispatched or _FUTURE_CLASSES.intersection(unrecordable)):
            self._mark_for_rerun()
        elif unrecordable:
            self._session.gap(
                f"The tool {self._invocation.name} left a {unrecordable[0]} in the agent's state, which "
                "cannot be recorded. If code outside the tools uses it, replay with "
                f"--run-tool {self._invocation.name}."
            )
        changes += [
            {"deed": state.LibraryCall.CAPTURED_STATE.value, "arguments": [label, value]}
            for label, value in self._read_captured().items()
            if value != self._captured.get(label)
        ]
        return changes + self._frame.library_calls
