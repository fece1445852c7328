"""Phrases that `replay`, `verify` and `fork` share."""

from ..model.effect import Effect


def tool_advice(name: str) -> str:
    """Return the options that get an attempt past a tool call that the recording cannot answer."""
    return f"Give its result with --stub-tool {name}=JSON, or let it run for real with --allow-tool {name}."


def described(effect: Effect) -> str:
    return effect.described()
