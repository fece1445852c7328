"""Hands a recorded outcome to the agent, piece by piece and in the recorded order."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from .session import END, HEAD, ServedOutcome


def was_interrupted(answer: ServedOutcome) -> bool:
    """Whether something outside the call ended it: a cancellation, or the end of the process."""
    error = answer.outcome.error or {}
    cancelled = str(error.get("class")).endswith((":CancelledError", ":Cancelled"))
    return cancelled or answer.outcome.end == "unfinished"


def result(answer: ServedOutcome) -> Any:
    """The value, once its turn has come. Raises what was raised."""
    if was_interrupted(answer):
        answer.stall()
    answer.turn(END)
    return _ending(answer)


async def async_result(answer: ServedOutcome) -> Any:
    if was_interrupted(answer):
        await answer.async_stall()
    await answer.async_turn(END)
    return _ending(answer)


def head(answer: ServedOutcome) -> Any:
    """The start of a stream."""
    if not answer.outcome.times:
        return result(answer)
    answer.turn(HEAD)
    return answer.outcome.value


async def async_head(answer: ServedOutcome) -> Any:
    if not answer.outcome.times:
        return await async_result(answer)
    await answer.async_turn(HEAD)
    return answer.outcome.value


def chunks(answer: ServedOutcome, items: list[Any]) -> Iterator[Any]:
    """The rest of a stream. `items` are its chunks in the form that the agent reads."""
    for position, item in enumerate(items, 1):
        answer.turn(position)
        yield item
    if answer.outcome.end == "closed":
        answer.overrun()
    result(answer)


async def async_chunks(answer: ServedOutcome, items: list[Any]) -> AsyncIterator[Any]:
    for position, item in enumerate(items, 1):
        await answer.async_turn(position)
        yield item
    if answer.outcome.end == "closed":
        answer.overrun()
    await async_result(answer)


def _ending(answer: ServedOutcome) -> Any:
    if answer.outcome.error:
        raise answer.decoder.decode(answer.outcome.error)
    return answer.outcome.value
