"""What the processes of a replay tell the launcher: the file that they append to, and its parsed form."""

import errno
import json
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..hooks.session import within
from ..model.effect import EntryKind, Site
from ..model.terms import Term
from ..model.verdict import Divergence
from ..record import span_log
from ..wire.spool.shared_writer import spare_descriptor

# The replay redirects these functions to its overlay, which the report must bypass.
_open, _write, _mkdir = os.open, os.write, os.mkdir


class ReportEvent(Term):
    """One line of the report. `AttemptReport` says what each means, and the type of its payload."""

    PROCESS = "process"
    ABANDONED = "abandoned"
    TIMEOUT = "timeout"
    STOPPED = "stopped"
    NOTE = "note"
    DIVERGENCE = "divergence"
    HALTED = "halted"
    HALTED_CALL = "halted call"
    BORROWED = "borrowed"
    FIRST_DIFFERENCE = "first difference"
    WANTED = "wanted"
    RAN = "ran"
    SERVED = "served"
    ENDED = "ended"
    FAILURE = "failure"
    LEFT_RECORDING = "left recording"
    ALLOWED = "allowed"
    UNRUNNABLE = "unrunnable"
    NOT_EXERCISED = "not exercised"
    WANTED_READ = "wanted read"
    STACK = "stack"
    TOOL_FUNCTIONS = "functions"
    BUILT_IN_TOOLS = "built in"
    GUESS = "guess"
    REACHED = "reached"
    RAISED = "raised"
    WATCHED = "watched"


class ReportedDivergence(NamedTuple):
    trace_id: str  # of the recorded run that it happened in
    divergence: Divergence


class ScopeEnding(NamedTuple):
    """How a replayed interpreter, request or job ended."""

    error: dict[str, Any] | None  # a tagged exception
    result: dict[str, Any] | None  # a request's response, or a job's exit code
    output: dict[str, Any] | None = None  # the attributes that say what it printed


class DeclaredFailure(NamedTuple):
    """A call of `fail()`."""

    trace_id: str
    reason: str


class Unrunnable(NamedTuple):
    """A tool or child that was stopped, and that the next attempt can answer instead."""

    key: str  # for `AttemptRules.served`
    name: str
    why: str  # a phrase to follow "since"
    is_recorded: bool  # the old code can show whether an edit is to blame


class ReportedCall(NamedTuple):
    """An effect that the recording lacks, without its secrets."""

    phrase: str  # names it in a sentence
    request: dict[str, Any]
    is_write: bool
    is_tool: bool
    tool: str | None  # the tool that it is a call of, or was made in
    arguments: Any  # of that tool


class ResultGuess(NamedTuple):
    """A traced tool result that could stand for several Python values."""

    tool: str
    readings: int


class RaisedError(NamedTuple):
    """An error that was raised in the user's code, whether or not it was caught."""

    type: str
    message: str
    is_at_the_line: bool = False  # of the recorded failure
    stack: str = ""


@dataclass(slots=True)
class AttemptReport:
    """Everything that the processes of one attempt reported."""

    # The processes.
    processes: list[int] = field(default_factory=list)  # their ids, in start order
    abandoned: bool = False  # a child process gave up, and its parent may be waiting for it
    timeout: float | None = None  # the time limit in seconds, if it was reached
    fault: str | None = None  # why the replay stopped with no verdict
    notes: list[str] = field(default_factory=list)

    # How far it followed the recording.
    claimed: set[str] = field(default_factory=set)  # the recorded spans that it matched
    ran: set[str] = field(default_factory=set)  # the recorded interpreters, jobs and tools whose code ran
    served: set[EntryKind] = field(default_factory=set)  # the kinds of server that it started
    divergences: list[ReportedDivergence] = field(default_factory=list)
    endings: dict[str, ScopeEnding] = field(default_factory=dict)  # by the recorded scope's span
    failures: list[DeclaredFailure] = field(default_factory=list)

    # Under `verify` and `fork`.
    has_left_recording: bool = False
    halted: bool = False  # it left the recording, and then needed an answer that nothing could give
    halted_tool: str | None = None  # the tool that it was in, or was about to call, when it halted
    diverged_tool: str | None = None  # the same for a divergence
    halted_call: ReportedCall | None = None  # the effect that nothing could answer
    borrowed: list[tuple[ReportedCall, str]] = field(default_factory=list)  # each with its lender's id
    first_difference: Divergence | None = None  # where a fork with no step left the recording
    allowed: set[str] = field(default_factory=set)  # the recorded tool calls that ran for real
    has_run_for_real: bool = False  # any tool did, recorded or not
    unrunnable: list[Unrunnable] = field(default_factory=list)
    wanted_read: bool = False  # it needed a read that `--allow-reads` would have made
    not_exercised: dict[str, str] = field(default_factory=dict)  # a tool or child -> why, to follow "since"
    stopped_at: list[Site] = field(default_factory=list)  # the user's frames at the stop, innermost first

    # What a `FailureWatch` saw.
    reached_failure: bool = False  # the line ran
    watched_failure: bool = False  # it would have been seen to run
    raised: list[RaisedError] = field(default_factory=list)  # errors of the recorded type, or from that line

    # Of a run that was rebuilt from other tracing.
    tool_functions: set[str] | None = None  # the tools whose functions were found: None if it never looked
    built_in_tools: set[str] | None = None  # the tools that belong to the framework
    guesses: list[ResultGuess] = field(default_factory=list)

    def take(self, event: ReportEvent, data: Any) -> None:
        """Add one line of the file. Where a field holds a single value, the first line wins."""
        match event:
            case ReportEvent.PROCESS:
                self.processes.append(data)
            case ReportEvent.ABANDONED:
                self.abandoned = True
            case ReportEvent.TIMEOUT:
                self.timeout = data
            case ReportEvent.STOPPED:
                self.fault = self.fault or data
            case ReportEvent.NOTE:
                self.notes += [] if data in self.notes else [data]
            case ReportEvent.RAN:
                self.ran.add(data)
            case ReportEvent.SERVED:
                self.served.add(EntryKind(data))
            case ReportEvent.DIVERGENCE:
                self.divergences.append(ReportedDivergence(data["trace_id"], Divergence.from_json(data)))
            case ReportEvent.ENDED:
                self.endings[data["scope"]] = ScopeEnding(data["error"], data["result"], data.get("output"))
            case ReportEvent.FAILURE:
                self.failures.append(DeclaredFailure(*data))
            case ReportEvent.LEFT_RECORDING:
                self.has_left_recording = True
            case ReportEvent.HALTED:
                self.halted, self.halted_tool = True, self.halted_tool if self.halted else data
            case ReportEvent.HALTED_CALL:
                self.halted_call = self.halted_call or ReportedCall(*data)
            case ReportEvent.BORROWED:
                self.borrowed.append((ReportedCall(*data[0]), data[1]))
            case ReportEvent.FIRST_DIFFERENCE:
                self.first_difference = self.first_difference or Divergence.from_json(data)
            case ReportEvent.WANTED:
                self.diverged_tool = self.diverged_tool or data
            case ReportEvent.ALLOWED:
                self.has_run_for_real = True
                self.allowed |= {data} if data else set()
            case ReportEvent.UNRUNNABLE:
                self.unrunnable.append(Unrunnable(*data))
            case ReportEvent.WANTED_READ:
                self.wanted_read = True
            case ReportEvent.NOT_EXERCISED:
                self.not_exercised.setdefault(*data)
            case ReportEvent.STACK:
                self.stopped_at = self.stopped_at or [Site(*frame) for frame in data]
            case ReportEvent.TOOL_FUNCTIONS if self.tool_functions is None:
                self.tool_functions = set(data)
            case ReportEvent.BUILT_IN_TOOLS if self.built_in_tools is None:
                self.built_in_tools = set(data)
            case ReportEvent.GUESS:
                self.guesses.append(ResultGuess(*data))
            case ReportEvent.REACHED:
                self.reached_failure = True
            case ReportEvent.WATCHED:
                self.watched_failure = True
            case ReportEvent.RAISED:
                self.raised.append(RaisedError(*data))


class ReportFile:
    """The report, as files in the attempt's scratch folder.

    Every process of the replay writes to them, and they survive however a process exits.
    """

    def __init__(self, scratch: str) -> None:
        self._path, self._claims = os.path.join(scratch, "report"), os.path.join(scratch, "claims")
        self._own: set[str] = set()

    def add(self, event: ReportEvent, data: Any = None) -> None:
        """Append a line with one `write`, so that the lines of different processes never mix."""
        line = json.dumps([event, data], default=repr).encode() + b"\n"
        try:
            self._append(line)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            # The app has used up its descriptors. Holding one more would leave it fewer than when recorded.
            with within(None), span_log.lock, spare_descriptor():
                self._append(line)

    def _append(self, line: bytes) -> None:
        fd = _open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            _write(fd, line)
        finally:
            os.close(fd)

    def read(self) -> AttemptReport:
        """Parse what has been reported so far."""
        claimed = {bytes.fromhex(name).decode() for name in os.listdir(self._claims)}
        report = AttemptReport(claimed=claimed)
        if os.path.exists(self._path):
            with open(self._path, "rb") as lines:
                for event, data in map(json.loads, lines):
                    report.take(ReportEvent(event), data)
        return report

    def claim(self, span_id: str) -> bool:
        """Claim a recorded span for this process. Return False if any process of the replay already has."""
        is_new = span_id not in self._own
        self._own.add(span_id)  # first, so that no other thread sees it as another process's claim
        try:
            _mkdir(self._claim_path(span_id), 0o700)  # unlike a new file, this takes no descriptor
        except FileExistsError:
            if is_new:
                self._own.discard(span_id)
            return False
        return True

    def is_claimed(self, span_id: str) -> bool:
        return os.access(self._claim_path(span_id), os.F_OK)

    def is_claimed_elsewhere(self, span_id: str) -> bool:
        """True if another process of the replay has claimed the span."""
        return self.is_claimed(span_id) and span_id not in self._own

    def _claim_path(self, span_id: str) -> str:
        return f"{self._claims}/{span_id.encode().hex()}"
