"""What one sample of a fork did, and why it stopped if it did."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..attempts.result import AttemptResult
from ..model.run import Run
from ..model.span import Span
from ..model.terms import Term
from ..model.verdict import Divergence


class StopReason(Term):
    """Why a sample did not run to its own end. None of these says that the agent failed."""

    DIVERGED = "diverged"  # it never came to the fork's step
    BUDGET = "budget"  # the next model call could have passed `--max-cost`
    PROVIDER = "provider"  # a rate limit or an outage outlasted the back-off
    WRITE = "write"  # it came to a write that the recording lacks
    UNANSWERED = "unanswered"  # it needed any other answer that nothing could give
    TIMEOUT = "timeout"  # it took longer than `--timeout`, or far more model calls than the recording


class BorrowedAnswer(NamedTuple):
    """A read that the recording lacks, and that another stored run answered."""

    call: str  # a phrase that names it
    run: str  # the id of the run that lent the answer
    tool: str | None  # the tool that it is a call of, or was made in
    arguments: Any  # of that tool


class WithheldWrite(NamedTuple):
    """A write that the recording lacks, and that was not made."""

    tool: str | None
    arguments: Any
    request: str | None  # a phrase that names it, or None if the tool's code could not run to show that

    def described(self) -> str:
        """Return a sentence that says what would have been done."""
        if self.tool is None:
            return f"The agent would have made {self.request}."
        call = f"The agent called {self.tool} with {json.dumps(self.arguments, ensure_ascii=False)}"
        return (
            f"{call}, which would have made {self.request}." if self.request else f"{call}. It was not run."
        )


class AssumedRead(NamedTuple):
    """A call that the recording lacks, and that was answered because its tool's name suggests a read."""

    tool: str
    arguments: Any

    def described(self) -> str:
        return (
            f"The new call of {self.tool} with {json.dumps(self.arguments, ensure_ascii=False)} was taken "
            "for a read by its name alone. If it writes, that is a new write."
        )


@dataclass(slots=True, kw_only=True)
class ForkResult:
    """The outcome of one sample of a fork."""

    run: Run | None = None  # None if the agent never reached the fork step
    spans: list[Span] = field(default_factory=list)  # of that run
    stop: Divergence | None = None  # what kept it from reaching that step, or from finishing
    stop_reason: StopReason | None = None
    tool: str | None = None  # the tool at which it stopped
    has_left_recording: bool = True  # if not, every further sample would be the same
    first_difference: Divergence | None = None  # from the recording, in a fork with no step
    live_steps: set[int] = field(default_factory=set)  # the steps that a live model answered
    live_calls: int = 0  # the model calls that were made for it
    reused_calls: int = 0  # those that the journal answered instead
    cost_usd: float | None = 0.0  # of the calls that were made, or None if one has no price
    reused_cost_usd: float = 0.0  # what the reused calls cost when they were made
    live_latency_ms: float = 0.0  # how long the provider took over the live and the reused calls
    borrowed: list[BorrowedAnswer] = field(default_factory=list)
    withheld: list[WithheldWrite] = field(default_factory=list)
    replaced_writes: set[str] = field(default_factory=set)  # recorded writes, made with other content
    assumed_reads: list[AssumedRead] = field(default_factory=list)
    unjudged: str | None = None  # why its run's criteria could not be judged
    notes: list[str] = field(default_factory=list)
    attempt: AttemptResult | None = field(default=None, repr=False)  # what `ForkSampler.keep` stores
