"""How `verify` and `fork` differ from a plain replay, as data that the launcher puts in the plan."""

import re
from dataclasses import dataclass, field
from typing import Any

from ..model.span import Span


@dataclass(slots=True)
class FailureWatch:
    """A recorded failure, which an attempt reports if it comes to its line or raises its error again."""

    error_type: str | None  # None to report every error, with its stack
    file: str = ""
    line: int = 0  # in today's code, or 0 if that is not known


@dataclass(slots=True)
class Continuation:
    """The recording of an earlier attempt that went live, whose answers a later attempt may reuse."""

    spans: list[Span]
    scope: str  # the span that its steps are under


@dataclass(slots=True)
class Fork:
    """The step at which a fork leaves the recording, and what it changes there."""

    at: int | None  # None to leave it at the first request that differs, as an experiment does
    request: dict[str, Any] = field(default_factory=dict)  # `model`, `system` and `settings`, where changed
    outcome: dict[str, Any] = field(default_factory=dict)  # a tool's `result` or `error`


def raised_by(error: str) -> tuple[str, str]:
    """Split an error that the user gave, such as "KeyError: id", into its class name and its message."""
    match = re.fullmatch(r"([\w.]*(?:Error|Exception|Timeout|Retry)): (.*)", error, re.DOTALL)
    return (match[1], match[2]) if match else ("RuntimeError", error)


@dataclass(slots=True)
class AttemptRules:
    """What one attempt of `verify` or `fork` runs, watches and is allowed to do."""

    # The code. `supplied` is used in place of the files on disk, where None stands for a deleted file.
    supplied: dict[str, bytes | None] = field(default_factory=dict)
    old_code: dict[str, bytes | None] | None = None  # the same for the recorded code, if anything has changed
    watch: FailureWatch | None = None
    # The surroundings.
    fresh: set[str] = field(default_factory=set)  # recorded files that are read as they are today
    variables: dict[str, str] = field(default_factory=dict)  # used in place of the recorded values
    # The tools.
    run: dict[str, str] = field(default_factory=dict)  # the span of a tool that is to run -> why
    runs_new_code: bool = False  # a tool or Python child that the recording lacks runs too, under the guard
    pure: set[str] = field(default_factory=set)  # spans of tools that did nothing but compute
    served: set[str] = field(default_factory=set)  # tools to answer, by name, and children, by span
    why_served: dict[str, str] = field(default_factory=dict)  # for those, a phrase to follow "since"
    stubs: dict[str, Any] = field(default_factory=dict)  # from `--stub-tool`: a tool -> its result
    allowed: list[str] = field(default_factory=list)  # from `--allow-tool`: tools that may run for real
    # The model.
    same_answers: bool = False  # from `--same-answers`: instructions and tool definitions need not match
    # Past the recording.
    captures_writes: bool = False  # a write outside any tool that nothing answers gets an empty success
    borrows: bool = False  # another stored run of the agent may give an answer
    allow_reads: bool = False  # from `--allow-reads`: a read that nothing answers is made for real
    live: bool = False  # model calls and approvals may happen for real
    fork: Fork | None = None
    # Nobody is there to approve or to give a stub. A new tool call runs under the guard, and a new write
    # never gets another run's or an earlier call's answer: it is captured, or it halts the attempt.
    is_unattended: bool = False
    writes: set[str] = field(default_factory=set)  # spans of tools whose answer may be served only once
    continuations: list[Continuation] = field(default_factory=list)
    replaced_calls: list[str] = field(default_factory=list)  # model spans that accepted answers stand in for
    interrupts: bool = True  # an effect past the last step triggers the signal that ended the recording


def tool_advice(name: str) -> str:
    """Return the options that get an attempt past a tool call that the recording cannot answer."""
    return f"Give its result with --stub-tool {name}=JSON, or let it run for real with --allow-tool {name}."
