"""Runs a tool that `verify` has a stub for, as far as it can go, and replaces its result."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..session import ServedOutcome
from .invocation import Invocation, ResultCodec, returns_of


class HasStub(ABC):
    """The call of a tool whose result may be replaced once it has run."""

    @abstractmethod
    def stub_answer(self, *, has_failed: bool) -> ServedOutcome | None:
        """Return the stub, or None if what the tool returned or raised is to stand."""


class StubbedTool:
    """One such call. A generator's items are held back until it is known whether they stand."""

    def __init__(self, call: HasStub, invocation: Invocation) -> None:
        self._call, self._invocation, self._codec = call, invocation, invocation.codec or ResultCodec()

    def run(self) -> Any:
        """Call the tool's function, and return a result of the same shape."""
        invocation = self._invocation
        try:
            result = invocation.function(*invocation.args, **invocation.kwargs)
        except BaseException as error:
            return self._replace([], error)[-1]
        if type(result) is CoroutineType:
            return self._await(result)
        if type(result) is GeneratorType:
            return self._iterate(result)
        if type(result) is AsyncGeneratorType:
            return self._async_iterate(result)
        return self._replace([result])[-1]

    async def _await(self, coroutine: Any) -> Any:
        try:
            result = await coroutine
        except BaseException as error:
            return self._replace([], error)[-1]
        return self._replace([result])[-1]

    def _iterate(self, generator: Any) -> Generator[Any, Any, None]:
        items, raised = [], None
        try:
            for item in generator:
                items.append(item)
                if self._codec.is_last(item):
                    break
        except BaseException as error:
            raised = error
        yield from self._replace(items, raised)

    async def _async_iterate(self, generator: Any) -> AsyncGenerator[Any, Any]:
        items, raised = [], None
        try:
            async for item in generator:
                items.append(item)
                if self._codec.is_last(item):
                    break
        except BaseException as error:
            raised = error
        for item in self._replace(items, raised):
            yield item

    def _replace(self, results: list[Any], error: BaseException | None = None) -> list[Any]:
        """Return the stub's values if it applies. Otherwise return `results`, or raise `error`."""
        invocation = self._invocation
        # A framework may have caught the tool's exception, and made a result of it.
        has_failed = error is not None or any(self._codec.failure(each) is not None for each in results)
        if (answer := self._call.stub_answer(has_failed=has_failed)) is None:
            if error is not None:
                raise error
            return results
        answer.adapt_to(invocation.returns or returns_of(invocation.body or invocation.function))
        outcome = answer.outcome
        values = [chunk["value"] for chunk in outcome.chunks] or [(outcome.value or {}).get("result")]
        return [self._codec.rebuild(answer.decoder.decode(value)) for value in values]
