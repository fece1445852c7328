"""Hands a recorded outcome to the agent, piece by piece and in the recorded order."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from ..model.effect import End
from .session import END, HEAD, ServedOutcome


def was_interrupted(answer: ServedOutcome) -> bool:
    """True if something outside the recorded call ended it: a cancellation, or the end of the process."""
    error = answer.outcome.error or {}
    cancelled = str(error.get("class")).endswith((":CancelledError", ":Cancelled"))  # asyncio's, or Trio's
    return cancelled or answer.outcome.end == End.UNFINISHED


def result(answer: ServedOutcome) -> Any:
    """Wait for the outcome's turn, then return its value or raise its error."""
    if was_interrupted(answer):
        answer.stall()
    answer.wait_for_turn(END)
    return _value_or_raise(answer)


async def async_result(answer: ServedOutcome) -> Any:
    if was_interrupted(answer):
        await answer.async_stall()
    await answer.async_wait_for_turn(END)
    return _value_or_raise(answer)


def head(answer: ServedOutcome) -> Any:
    """Wait for the start of a stream and return its head. If it never started, behave as `result` does."""
    if not answer.outcome.times:
        return result(answer)
    answer.wait_for_turn(HEAD)
    return answer.outcome.value


async def async_head(answer: ServedOutcome) -> Any:
    if not answer.outcome.times:
        return await async_result(answer)
    await answer.async_wait_for_turn(HEAD)
    return answer.outcome.value


def chunks(answer: ServedOutcome, items: list[Any]) -> Iterator[Any]:
    """Yield each of `items` in its turn, then end as the stream did.

    `items` are the outcome's chunks, in the form that the agent reads.
    """
    for position, item in enumerate(items, 1):
        answer.wait_for_turn(position)
        yield item
    if answer.outcome.end == End.CLOSED:
        answer.overrun()
    result(answer)


async def async_chunks(answer: ServedOutcome, items: list[Any]) -> AsyncIterator[Any]:
    for position, item in enumerate(items, 1):
        await answer.async_wait_for_turn(position)
        yield item
    if answer.outcome.end == End.CLOSED:
        answer.overrun()
    await async_result(answer)


def _value_or_raise(answer: ServedOutcome) -> Any:
    if answer.outcome.error:
        raise answer.decoder.decode(answer.outcome.error)
    return answer.outcome.value
