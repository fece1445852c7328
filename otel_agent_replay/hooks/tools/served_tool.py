"""Gives a tool's recorded result, output and changes to the agent, without running the tool."""

import inspect
import sys
from collections.abc import AsyncGenerator, Generator
from typing import Any

from ...wire.values import plain
from .. import playback
from ..patches import hide
from ..session import END, Call, Scope, ServedOutcome, contained
from . import state
from .invocation import Invocation


class ServedTool:
    def __init__(
        self,
        scope: Scope,
        call: Call,
        answer: ServedOutcome,
        invocation: Invocation,
        snapshot: state.StateSnapshot,
    ) -> None:
        """Rebuilds everything first, so that a `NotRebuildableError` leaves nothing half done."""
        self._session, self._call, self._answer, self._invocation = scope.session, call, answer, invocation
        self._finished = False
        value, decode = answer.outcome.value or {}, answer.decoder.decode
        usual = "coroutine" if inspect.iscoroutinefunction(invocation.function) else "value"
        self._shape = value.get("shape", usual)
        self._error = decode(answer.outcome.error)
        self._items = [(decode(item["value"]), item["printed"]) for item in answer.outcome.chunks]
        linked = snapshot.linked(answer.decoder)
        self._prepared = state.prepare(value.get("changes", []), linked)
        self._result = linked.decode(
            {"$": "ref", "at": value["is"]} if "is" in value else value.get("result")
        )

    def give(self) -> Any:
        if self._shape == "value":
            return self._serve()
        if self._shape == "coroutine":
            return self._async_serve()
        self._call.opened({"shape": self._shape})
        return self._serve_items() if self._shape == "generator" else self._async_serve_items()

    def _serve(self) -> Any:
        if playback.was_interrupted(self._answer):
            self._answer.stall()
        self._answer.turn(END)
        return self._deliver()

    async def _async_serve(self) -> Any:
        try:
            if playback.was_interrupted(self._answer):
                await self._answer.async_stall()
            await self._answer.async_turn(END)
            return self._deliver()
        except BaseException as error:
            hide(error)
            self._settle(error)
            raise

    def _serve_items(self) -> Generator[Any, Any, Any]:
        try:
            for position, item in enumerate(self._items, 1):
                self._answer.turn(position)
                yield self._next_item(position, *item)
            return self._serve()
        except BaseException as error:
            hide(error)
            self._settle(None)
            raise

    async def _async_serve_items(self) -> AsyncGenerator[Any, Any]:
        try:
            for position, item in enumerate(self._items, 1):
                await self._answer.async_turn(position)
                yield self._next_item(position, *item)
            await self._async_serve()
        except BaseException as error:
            hide(error)
            self._settle(None)
            raise

    def _next_item(self, position: int, item: Any, printed: str) -> Any:
        sys.stdout.write(printed)
        self._call.chunk(self._answer.outcome.chunks[position - 1])
        return item

    def _deliver(self) -> Any:
        if self._answer.outcome.end == "closed":
            self._answer.overrun()
        self._settle(self._error)
        if self._error is not None:
            raise self._error
        return self._result

    def _settle(self, error: BaseException | None) -> None:
        """Leave behind what the tool did."""
        if not self._finished:
            self._finished, value = True, self._answer.outcome.value or {}
            self._invocation.release(failed=error is not None)
            with contained(self._session, f"restoring what {self._invocation.name} changed"):
                state.apply(self._prepared)
            sys.stdout.write(value.get("printed", ""))
            attributes = {"gen_ai.tool.call.result": plain(value.get("result"))}
            self._call.finish(value, error=error, end=self._answer.outcome.end, attributes=attributes)
