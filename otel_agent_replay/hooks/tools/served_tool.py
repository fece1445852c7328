"""Gives a tool's recorded result, output and changes to the agent, without running the tool."""

import inspect
from collections.abc import AsyncGenerator, Generator
from typing import Any

from ...model.effect import End
from ...model.terms import OpenTerm
from ...wire.values import plain
from .. import playback
from ..containment import contained
from ..patches import hide_our_frames
from ..session import END, Call, Scope, ServedOutcome
from . import state
from .invocation import Invocation
from .stdout_log import print_again


class ResultShape(OpenTerm):
    """What calling a tool's function returns, which a replay must imitate."""

    VALUE = "value"
    COROUTINE = "coroutine"
    GENERATOR = "generator"
    ASYNC_GENERATOR = "async generator"


def result_attributes(value: dict[str, Any]) -> dict[str, Any]:
    """Return the span attributes of a tool's outcome."""
    attributes = {"gen_ai.tool.call.result": plain(value.get("result"))}
    if "failure" in value:
        attributes |= {"error.type": "ToolError", "error.message": value["failure"]}
    return attributes


def _default_shape(invocation: Invocation) -> ResultShape:
    """Return the shape of an answer that was given by the user or by other tracing, and so names none."""
    if invocation.is_dispatched and inspect.isasyncgenfunction(invocation.function):
        return ResultShape.ASYNC_GENERATOR
    if invocation.is_dispatched and inspect.isgeneratorfunction(invocation.function):
        return ResultShape.GENERATOR
    return ResultShape.COROUTINE if inspect.iscoroutinefunction(invocation.function) else ResultShape.VALUE


class ServedTool:
    """One tool call that is answered from the recording."""

    def __init__(
        self,
        scope: Scope,
        call: Call,
        answer: ServedOutcome,
        invocation: Invocation,
        snapshot: state.StateSnapshot,
    ) -> None:
        """Decode everything up front, so that a `NotRebuildableError` leaves nothing half done."""
        self._session, self._call, self._answer, self._invocation = scope.session, call, answer, invocation
        self._finished = False
        value, decode = answer.outcome.value or {}, answer.decoder.decode
        self._shape = ResultShape(value.get("shape") or _default_shape(invocation))
        self._error = decode(answer.outcome.error)
        self._chunks = answer.outcome.chunks
        is_stream = self._shape in (ResultShape.GENERATOR, ResultShape.ASYNC_GENERATOR)
        if is_stream and "result" in value and "shape" not in value:  # a stub's value is the only item
            self._chunks = [{"value": value["result"], "printed": ""}]
        rebuild = invocation.codec.rebuild if invocation.codec else lambda data: data
        self._items = [(rebuild(decode(item["value"])), item) for item in self._chunks]
        linked_decoder = snapshot.linked_decoder(answer.decoder)
        self._changes = state.prepare(value.get("changes", []), linked_decoder, invocation.captured)
        # If the tool returned an object that already existed, `is` holds its path, and the same object is
        # returned.
        self._result = linked_decoder.decode(
            {"$": "ref", "at": value["is"]} if "is" in value else value.get("result")
        )
        if not is_stream and self._error is None and answer.outcome.end == End.COMPLETE:
            self._result = rebuild(self._result)

    def serve(self) -> Any:
        """Return what the function would have: its result, or a coroutine or generator that produces it."""
        if self._shape == ResultShape.VALUE:
            return self._serve_value()
        if self._shape == ResultShape.COROUTINE:
            return self._async_serve_value()
        self._call.opened({"shape": self._shape.value})
        return self._serve_items() if self._shape == ResultShape.GENERATOR else self._async_serve_items()

    def _serve_value(self) -> Any:
        if playback.was_interrupted(self._answer):
            self._answer.stall()
        self._answer.wait_for_turn(END)
        return self._deliver()

    async def _async_serve_value(self) -> Any:
        try:
            if playback.was_interrupted(self._answer):
                await self._answer.async_stall()
            await self._answer.async_wait_for_turn(END)
            return self._deliver()
        except BaseException as error:
            hide_our_frames(error)
            self._finish(error)
            raise

    def _serve_items(self) -> Generator[Any, Any, Any]:
        try:
            for position, item in enumerate(self._items, 1):
                self._answer.wait_for_turn(position)
                if self._invocation.is_last(value := self._next_item(position, *item)):
                    self._serve_value()
                yield value
            return self._serve_value()
        except BaseException as error:
            hide_our_frames(error)
            self._finish(None)
            raise

    async def _async_serve_items(self) -> AsyncGenerator[Any, Any]:
        try:
            for position, item in enumerate(self._items, 1):
                await self._answer.async_wait_for_turn(position)
                if self._invocation.is_last(value := self._next_item(position, *item)):
                    await self._async_serve_value()
                yield value
            await self._async_serve_value()
        except BaseException as error:
            hide_our_frames(error)
            self._finish(None)
            raise

    def _next_item(self, position: int, item: Any, chunk: dict[str, Any]) -> Any:
        print_again(chunk)
        self._call.chunk(self._chunks[position - 1])
        return item

    def _deliver(self) -> Any:
        if self._answer.outcome.end == End.CLOSED:
            self._answer.overrun()
        self._finish(self._error)
        if self._error is not None:
            raise self._error
        return self._result

    def _finish(self, error: BaseException | None) -> None:
        """Repeat the tool's changes and output, and finish its effect. Only the first call counts."""
        if not self._finished:
            self._finished, value = True, self._answer.outcome.value or {}
            self._invocation.release(failed=error is not None)
            with contained(self._session, f"restoring what {self._invocation.name} changed"):
                state.apply(self._changes)
            print_again(value)
            attributes = result_attributes(value)
            self._call.finish(value, error=error, end=self._answer.outcome.end, attributes=attributes)
