"""How `verify` and `fork` differ from a plain replay. Plain data, which the launcher puts in the plan."""

import re
from dataclasses import dataclass, field
from typing import Any

from ..model.span import Span

Place = tuple[int, int]
"""The line and column at which a statement starts."""


@dataclass(slots=True)
class Continuation:
    """The recording of an earlier attempt that went on live."""

    spans: list[Span]
    scope: str  # the span that its steps are under


@dataclass(slots=True)
class Fork:
    at: int
    request: dict[str, Any] = field(default_factory=dict)  # `model`, `system` and `settings`, where changed
    outcome: dict[str, Any] = field(default_factory=dict)  # a tool's `result` or `error`


def raised_by(error: str) -> tuple[str, str]:
    """The class and message of a tool's error, as people write one for a fork."""
    named = re.fullmatch(r"([\w.]*(?:Error|Exception|Timeout|Retry)): (.*)", error, re.DOTALL)
    return (named[1], named[2]) if named else ("RuntimeError", error)


@dataclass(slots=True)
class AttemptRules:
    # The code.
    supplied: dict[str, bytes | None] = field(default_factory=dict)  # files in place of the disk's
    probes: dict[str, dict[Place, int]] = field(default_factory=dict)  # by file: statements that report
    probed_lines: dict[str, dict[int, int]] = field(default_factory=dict)  # the same in JavaScript, by line
    last_step: str | None = None  # the span of the last recorded step, after which the failure came
    error_type: str | None = None
    known: set[str] | None = None  # with `error_type`: the user's other files report what they catch
    # The surroundings.
    fresh: set[str] = field(default_factory=set)  # recorded files that are read as they are today
    variables: dict[str, str] = field(default_factory=dict)
    # The tools.
    run: dict[str, str] = field(default_factory=dict)  # the span of a tool that is to run -> why
    pure: set[str] = field(default_factory=set)  # spans of tools that did nothing but compute
    served: set[str] = field(default_factory=set)  # tools that the guard stopped, and so are answered
    stubs: dict[str, Any] = field(default_factory=dict)
    allowed: list[str] = field(default_factory=list)
    # Past the recording.
    live: bool = False
    fork: Fork | None = None
    continuations: list[Continuation] = field(default_factory=list)
    interrupts: bool = True  # whether running off the end brings on the signal that ended the recording
