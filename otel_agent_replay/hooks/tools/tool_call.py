"""One call of a tool: run and described, unless the session has an answer."""

from collections.abc import AsyncGenerator, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ...config.limits import STATE_NODES
from ...model.effect import Effect
from ...wire import attributes as names
from ...wire.values import Aliases, Encoder, NotRebuildableError, TooLargeError, plain
from .. import callers
from ..lanes import call_site
from ..patches import hide
from ..session import Call, Scope, ToolFrame, contained
from . import state
from .invocation import Invocation, returns_of
from .served_tool import ServedTool
from .state import is_data
from .stdout_log import watch_stdout

_SHAPES = {CoroutineType: "coroutine", GeneratorType: "generator", AsyncGeneratorType: "async generator"}
# A framework raises these through a tool to pause it, and their content differs in every run.
_INTERRUPTS = ("GraphBubbleUp", "GraphInterrupt")


def invoke(scope: Scope, invocation: Invocation) -> Any:
    tool = _ToolCall(scope, invocation)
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
                    answer.fit(invocation.returns or returns_of(invocation.body or invocation.function))
                    served = ServedTool(scope, tool.call, answer, invocation, tool.snapshot)
            except NotRebuildableError as error:
                answer.run_instead(f"its recorded {error} cannot be rebuilt here")
        if served is not None:
            return served.give()
    elif tool.snapshot and scope.session.has_changed(tool.snapshot.definitions()):
        tool.call.has_changed()
    return tool.perform()


class _ToolCall:
    def __init__(self, scope: Scope, invocation: Invocation) -> None:
        self.call = Call()
        self._session, self._invocation = scope.session, invocation
        self.snapshot: state.StateSnapshot | None = None
        self._shape = "value"
        self._finished = False
        call_id = invocation.pending.id if invocation.pending else None
        self._frame = ToolFrame(invocation.name, scope.tool, call_id)
        with contained(scope.session, f"starting the tool {invocation.name}"):
            self.call = scope.session.begin(scope, self._describe(scope, call_id))
            watch_stdout()
            if invocation.always_runs:
                scope.session.note({names.RERUN: (self.call.span_id,)})
            self._take_snapshot()
        self._inside = Scope(scope.session, self.call, self._frame)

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
        return Effect(
            "tool", name, {"arguments": arguments}, call_site(scope), {"call_id": call_id}, attributes
        )

    def _take_snapshot(self) -> None:
        too_large = self._session.state.large_state
        known = set(too_large)
        self.snapshot = state.StateSnapshot(
            self._invocation.body or self._invocation.function, self._invocation.reachable, too_large
        )
        for label in too_large - known:
            self._session.gap(
                f"The {label} holds more than {STATE_NODES:,} objects, so "
                "changes that tools make to it are not "
                f"recorded. If {self._invocation.name} changes it, replay with "
                f"--run-tool {self._invocation.name}."
            )

    def perform(self) -> Any:
        invocation = self._invocation
        try:
            with self.call.inside(self._inside):
                result = invocation.function(*invocation.args, **invocation.kwargs)
        except BaseException as error:
            self._finish(error=error)
            raise
        self._shape = _SHAPES.get(type(result), "value")
        if self._shape == "coroutine":
            return self._await(result)
        if self._shape == "value":
            self._finish(result)
            return result
        self.call.opened({"shape": self._shape})
        self._session.state.unfinished[id(self)] = lambda: self._finish(end="closed")
        return self._iterate(result) if self._shape == "generator" else self._async_iterate(result)

    async def _await(self, coroutine: Any) -> Any:
        try:
            with self.call.inside(self._inside):
                result = await coroutine
        except BaseException as error:
            hide(error)
            self._finish(error=error)
            raise
        self._finish(result)
        return result

    def _iterate(self, generator: Any) -> Generator[Any, Any, Any]:
        resume, sent = generator.send, None
        try:
            while True:
                with self.call.inside(self._inside):
                    item = resume(sent)
                self._yielded(item)
                try:
                    resume, sent = generator.send, (yield item)
                except GeneratorExit:
                    with self.call.inside(self._inside):
                        generator.close()
                    raise
                except BaseException as thrown:
                    resume, sent = generator.throw, thrown
        except StopIteration as stop:
            self._finish(stop.value)
            return stop.value
        except BaseException as error:
            self._stopped_by(error)
            raise

    async def _async_iterate(self, generator: Any) -> AsyncGenerator[Any, Any]:
        resume, sent = generator.asend, None
        try:
            while True:
                with self.call.inside(self._inside):
                    item = await resume(sent)
                self._yielded(item)
                try:
                    resume, sent = generator.asend, (yield item)
                except GeneratorExit:
                    with self.call.inside(self._inside):
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    resume, sent = generator.athrow, thrown
        except StopAsyncIteration:
            self._finish()
        except BaseException as error:
            self._stopped_by(error)
            raise

    def _stopped_by(self, error: BaseException) -> None:
        hide(error)
        if isinstance(error, GeneratorExit):
            self._finish(end="closed")
        else:
            self._finish(error=error)

    def _yielded(self, item: Any) -> None:
        with contained(self._session, f"recording what {self._invocation.name} yields"):
            self.call.chunk({"value": self._encode(item), "printed": self._printed()})

    def _printed(self) -> str:
        printed, self._frame.printed = self._frame.printed, []
        return "".join(printed)

    def _encode(self, result: Any, aliases: Aliases | None = None) -> Any:
        encoder = Encoder(is_data, aliases=aliases)
        try:
            encoded = encoder.encode(result)
        except TooLargeError:
            self._needs_running("a value too large to record")
            return None
        if encoder.opaque and not isinstance(result, BaseException):
            self._needs_running(f"a {encoder.opaque[0]}, which cannot be recorded")
        return encoded

    def _needs_running(self, returned: str) -> None:
        self._session.note({names.RERUN: (self.call.span_id,)})
        self._session.gap(
            f"The tool {self._invocation.name} returned {returned}. A replay runs it again under the guard, "
            "with its HTTP calls and processes answered. Return plain data to have it answered instead."
        )

    def _finish(
        self, result: Any = None, *, error: BaseException | None = None, end: str = "complete"
    ) -> None:
        if self._finished:
            return
        self._finished = True
        self._session.state.unfinished.pop(id(self), None)
        self._invocation.release(failed=error is not None)
        value: dict[str, Any] = {"shape": self._shape}
        with contained(self._session, f"recording the result of {self._invocation.name}"):
            value |= self._leavings(result) | {"printed": self._printed()}
            if self.snapshot and (reference := self.snapshot.reference(result)):
                value["is"] = reference["at"]
            if error and any(base.__name__ in _INTERRUPTS for base in type(error).__mro__):
                self._session.note({names.RERUN: (self.call.span_id,)})
        if "changes" not in value:
            self._session.note({names.RERUN: (self.call.span_id,)})
        self.snapshot = None
        attributes = {"gen_ai.tool.call.result": plain(value.get("result"))}
        self.call.finish(value, error=error, end=end, attributes=attributes)

    def _leavings(self, result: Any) -> dict[str, Any]:
        """The result and the changes, in which a new object that occurs twice stays one object."""
        aliases = Aliases()

        def encoded() -> dict[str, Any]:
            return {"result": self._encode(result, aliases), "changes": self._changes(aliases)}

        first = encoded()
        return encoded() if aliases.settle() else first

    def _changes(self, aliases: Aliases) -> list[dict[str, Any]]:
        try:
            changes, lost = self.snapshot.changes(aliases) if self.snapshot else ([], [])
        except TooLargeError:
            changes, lost = [], ["very large value"]
        if lost:
            self._session.gap(
                f"The tool {self._invocation.name} left a {lost[0]} in the agent's state, which cannot be "
                "recorded. If code outside the tools uses it, replay with "
                f"--run-tool {self._invocation.name}."
            )
        return changes + self._frame.deeds
