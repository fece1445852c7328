"""What a verification is asked to do."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class LiveOptions:
    """How a run may go on past its recording. `verify` and `fork` share it."""

    stubs: dict[str, Any] = field(default_factory=dict)  # a tool -> its result
    allowed: list[str] = field(default_factory=list)  # tools that run for real
    run_tools: list[str] = field(default_factory=list)  # tools that run under the guard
    samples: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class VerifyOptions:
    command: list[str] = field(default_factory=list)  # in place of the recorded one
    patch: str | None = None  # a unified diff, tried on top of the working tree
    base: str | None = None  # the git revision that must fail
    fresh: list[str] = field(default_factory=list)
    live: bool = False
    update: bool = False
    with_earlier: bool = False
    going: LiveOptions = field(default_factory=LiveOptions)
    keep: bool = True  # whether the store is used: for the attempt, and for earlier results
    output: str = "pass"  # the agent's is passed through, moved to `stderr`, or `held` in the result
