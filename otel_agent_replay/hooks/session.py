"""The interface between the hooks and whatever is recording or replaying.

A hook turns a call into an effect and hands it to the current session. The recorder lets the hook perform the
effect, and writes it down. The replayer answers it from a recording.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ..model.effect import Effect, End, EntryKind, Outcome, ReadKind
from ..wire.pieces import PieceParser
from ..wire.values import Decoder
from .buffers import ByteBuffer
from .output_log import OutputLog
from .pending_calls import PendingCalls
from .written_files import WrittenFiles

MISSING: Any = object()
"""Stands for a value that the recording does not have, since None can be a recorded value."""

HEAD, END = 0, -1
"""The first and last positions in an outcome. Its chunks lie between them, counting from 1."""


class Call:
    """One effect in progress, to which the hook reports what happens.

    This base class ignores everything. A hook falls back on it if the effect could not be started.
    """

    span_id = ""
    has_finished = False  # kept up to date only in a recording

    def __init__(self) -> None:
        self.answer: ServedOutcome | None = None
        """The recorded outcome to give the agent. If it is None, the hook performs the effect."""

    def opened(self, value: Any) -> None:
        """Report that a stream has started. `value` is its head, such as an HTTP status and headers."""

    def chunk(self, item: Any) -> None:
        """Report the next piece of a stream."""

    def finish(
        self,
        value: Any = None,
        *,
        error: BaseException | None = None,
        end: End = End.COMPLETE,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        """Report the effect's result or error. Only the first call counts.

        An `error.type` among the `attributes` marks a failure that raised no exception.
        """

    def confirm(self, name: str, sent: bytes) -> None:
        """Check a late part of the request, such as a process's stdin, against the recording.

        Such a part is not known when the effect begins, so it is stored with the outcome under `name`.
        """

    def mark_edited(self) -> None:
        """Report that the tool that is about to run has been edited since the recording."""

    def inside(self, scope: "Scope") -> "within":
        """Return the context manager that a tool's own code runs in."""
        return within(scope)

    def child_environment(self) -> dict[str, str]:
        """Return the environment variables that make a child process part of this effect."""
        return {}


class ReturnType(NamedTuple):
    """A function's return annotation, with the globals that resolve it and the place of its definition."""

    annotation: Any
    namespace: dict[str, Any]
    file: str
    line: int


class ServedOutcome(ABC):
    """A recorded outcome that a replay gives to a hook. `playback` has the usual ways to pass one on."""

    outcome: Outcome
    decoder: Decoder
    is_final = False  # if True, the tool must not run instead, even if its code has changed

    @abstractmethod
    def wait_for_turn(self, position: int) -> None:
        """Wait until everything that came before this position in the recording has happened."""

    @abstractmethod
    async def async_wait_for_turn(self, position: int) -> None: ...

    @abstractmethod
    def stall(self) -> NoReturn:
        """Wait to be interrupted, as the recorded call was."""

    @abstractmethod
    async def async_stall(self) -> NoReturn: ...

    @abstractmethod
    def overrun(self) -> NoReturn:
        """Stop the replay, because the agent reads further in a stream than it did in the recording."""

    def pause_before(self, position: int) -> float:
        """Return the seconds for which nothing arrived in the recording before this position did."""
        return 0

    def adapt_to(self, returns: ReturnType) -> None:
        """Adapt an outcome of unknown type to the return type of the function that it answers."""
        return

    @abstractmethod
    def run_instead(self, reason: str) -> None:
        """Reject the answer. The hook then runs the tool, with its inner effects answered."""


@dataclass(slots=True)
class RunEntry:
    """How a request or job began its own run inside a longer process."""

    kind: EntryKind
    name: str
    data: dict[str, Any] = field(default_factory=dict)  # the request or arguments, enough to begin it again
    decoder: Decoder | None = None  # set by a replay that has put the recorded `data` in place
    is_trusted: bool = True  # False if `data` is from a recording that anyone may have written


class FailedRequest(NamedTuple):
    """An HTTP request that failed in a way that a client may retry."""

    request: Mapping[str, Any]
    first_span_id: str  # of the first attempt, if this was itself a retry


class FileVersion(NamedTuple):
    """A file as it was last stored: a stem, and then any white space and closing brackets."""

    ref: str
    stem_size: int
    stem_digest: bytes
    closing: bytes


@dataclass(slots=True)
class RunState:
    """What the hooks remember during one run."""

    # Parses JSON request bodies, reusing what they share with earlier ones.
    parser: PieceParser = field(default_factory=PieceParser)
    pending: PendingCalls = field(default_factory=PendingCalls)
    # For each effect that is still open, a function that ends it if the run ends first.
    unfinished: dict[int, Callable[[], None]] = field(default_factory=dict)
    # By lane, the latest HTTP request if it failed. An identical one that follows is a retry.
    last_failure: dict[str, FailedRequest] = field(default_factory=dict)
    # By digest, the reference under which a file's content has been stored.
    content_refs: dict[bytes, str] = field(default_factory=dict)
    file_versions: dict[str, FileVersion] = field(default_factory=dict)  # by path
    # By path, who last replaced the file: a tool's `Call`, None for the agent, or `files.UNKNOWN_WRITER`.
    file_writers: dict[str, object] = field(default_factory=dict)
    recorded_setup: set[str] = field(default_factory=set)  # the requests of set-up queries that were answered
    recorded_variables: set[str] = field(default_factory=set)  # environment variables, by name
    stdin_size: int = 0  # how much has been read from stdin
    oversized_state: set[str] = field(default_factory=set)  # variables too large for a state snapshot
    printed: list[str] = field(default_factory=list)  # the latest writes to stdout
    printed_size: int = 0
    output: OutputLog = field(default_factory=OutputLog)  # what a replay has to print again
    written_files: WrittenFiles = field(default_factory=WrittenFiles)
    error: BaseException | None = None  # an exception that a web framework turned into a response


class Session(ABC):
    """One run that is being recorded or replayed, as the hooks see it."""

    is_live: bool
    """True if effects reach the real world, as they do in a recording."""

    takes_reads = True
    """False once the run has all the reads that it may keep, so that their hooks can stand aside."""

    reads_stdin = False
    """True if a replay has no record of stdin, and so reads the real one."""

    keeps_success = True
    """False if the run is discarded unless it fails, so that its result is not worth encoding."""

    captures_changes = False
    """True if a replay lets an unrecorded move or deletion happen in its overlay, as part of the outcome."""

    captures_writes = False
    """True if a replay makes an effect of any write, even of a kind that its recording has none of."""

    is_judged = True
    """False in a replay for the program around the one request or job that is wanted."""

    trace_id: str

    root: str
    """The folder that the run's paths are relative to."""

    state: RunState
    ended: bool

    @abstractmethod
    def begin(self, scope: "Scope", effect: Effect, start_ns: int | None = None) -> Call:
        """Start an effect. The returned call has an `answer` if the hook must not perform it."""

    @abstractmethod
    def record_read(self, scope: "Scope", kind: ReadKind, key: str, value: Any) -> None:
        """Record a value that the agent read from its surroundings."""

    @abstractmethod
    def note(self, attributes: dict[str, Any]) -> None:
        """Add attributes to the run. An identical note is written only once."""

    @abstractmethod
    def gap(self, sentence: str, *, blocks_replay: bool = False) -> None:
        """Tell the user about something that the recording lacks, and whether that prevents a replay."""

    @abstractmethod
    def fault(self, doing: str, error: Exception) -> None:
        """Report an exception in our own code.

        `doing` completes the sentence "agent-replay failed while ...".
        """

    @abstractmethod
    def learn_secret(self, name: str, value: str) -> None:
        """Show the redactor a header or variable, so that a secret in it is recognised elsewhere."""

    @abstractmethod
    def is_free_of_secrets(self, content: bytes) -> bool:
        """True if redaction would leave `content` unchanged. Use it for data that redaction would corrupt."""

    @abstractmethod
    def enter(
        self, entry: RunEntry, labels: dict[str, Any], *, failures_only: bool | None = None
    ) -> "Session":
        """Start a separate run for one request or job, and return its session."""

    @abstractmethod
    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        """End a run that `enter` started."""

    def buffer(self) -> ByteBuffer:
        """Return a place to gather bytes that may become large."""
        return ByteBuffer()

    # The methods below are for a replay. A recording has no answers, and so keeps these defaults.

    def expects(self, scope: "Scope", effect: Effect) -> bool:
        """True if this effect is the next one that was recorded for its address."""
        return False

    def next_recorded(self, scope: "Scope", is_wanted: Callable[[Effect], bool]) -> Effect | None:
        """Return the first wanted effect that is still unmatched, preferably of this lane. It stays so."""
        return None

    def comes_next(self, scope: "Scope", effect: Effect) -> bool:
        """True if the recording has this effect before the next one that a replay may not leave out."""
        return False

    def holds(self, scope: "Scope", effect: Effect) -> bool:
        """True if the recording has this effect anywhere in the scope, still unmatched."""
        return False

    def recorded_results(self, statement: str) -> list[Any]:
        """Return every result that a query's statement had in this run or its process, matched or not."""
        return []

    def recorded_read(self, scope: "Scope", kind: ReadKind, key: str) -> Any:
        """Return the value that this read had in the recording, or `MISSING`."""
        return MISSING

    def entries(self, kind: EntryKind) -> Iterator[RunEntry]:
        """Yield the recorded requests or jobs that have not been begun yet."""
        return iter(())

    def next_entry(self) -> RunEntry | None:
        """Return the next recorded request or job, for a server that cannot stop when they run out."""
        return None

    def register_job(self, name: str, start: Callable[[], None]) -> None:
        """Register a way to start a recorded job directly, in case the program never gets to it."""
        return

    def holds_back_job(self, name: str) -> bool:
        """True while a job that is not being replayed should wait, so that it cannot disturb one that is."""
        return False

    def sleep_duration(self, seconds: float, *, by_user: bool) -> float:
        """Return the number of seconds that a sleep should really last."""
        return seconds

    def refuse(self, action: str, advice: str | None = None) -> None:
        """Stop the replay at a side effect that the recording does not hold."""
        return

    def scratch_file(self, content: bytes) -> str:
        """Write recorded content to a scratch file, and return its path."""
        raise NotImplementedError

    def has_changed(self, definitions: Iterable[str]) -> bool:
        """True if any of these functions or constants has been edited since the recording."""
        return False

    def has_written(self, path: str) -> bool:
        """True if this replay has written or removed the file, so that its overlay holds the change."""
        return False


@dataclass(slots=True)
class ToolFrame:
    """A tool that is running, and what it has printed and asked of libraries so far."""

    name: str
    outer: "ToolFrame | None"  # the tool that called this one
    call_id: str | None  # the model's id for the call
    printed: list[str] = field(default_factory=list)
    printed_size: int = 0  # of all that it printed, also of what was too much to keep
    library_calls: list[dict[str, Any]] = field(default_factory=list)  # see `tools.state.LibraryCall`


class Scope(NamedTuple):
    """Where an effect belongs: its run, and the tool that it happens in, if any."""

    session: Session
    parent: Call | None = None  # the effect of the enclosing tool
    tool: ToolFrame | None = None


_scope: ContextVar[Scope | None] = ContextVar("agent_replay_scope")
_unguarded = ContextVar("agent_replay_unguarded", default=False)
_process_scope: Scope | None = None  # applies wherever no other scope has been set
_process_session: Session | None = None


def current() -> Scope | None:
    """Return the scope that an effect belongs to, or None if the hooks should let the call through."""
    scope = _scope.get(_process_scope)
    return _process_scope if scope is not None and scope.session.ended else scope


def is_hidden() -> bool:
    """True inside `within(None)`, as opposed to merely outside any run."""
    return _scope.get(MISSING) is None


def process_session() -> Session | None:
    """Return the session of the process as a whole, or None if the hooks have not been started."""
    return _process_session


def replay_session() -> Session | None:
    """Return the session of the process if it is a replay, and otherwise None."""
    return None if _process_session is None or _process_session.is_live else _process_session


def set_process_session(session: Session, *, everywhere: bool = True) -> None:
    """Set the process's session. Without `everywhere`, effects are seen only in runs that it `enter`s."""
    global _process_scope, _process_session
    _process_scope, _process_session = Scope(session) if everywhere else None, session


class within:
    """A context manager that runs a block in a scope. `within(None)` hides the block from the hooks."""

    __slots__ = ("_scope", "_token")

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = _scope.set(self._scope)

    def __exit__(self, *_: object) -> None:
        try:
            _scope.reset(self._token)
        except ValueError:  # a generator or coroutine that is being closed from another context
            return


class unguarded(within):
    """Like `within`, but also lifts a replay's guard and overlay, for a tool that the user allows to run."""

    __slots__ = ("_unguarded_token",)

    def __enter__(self) -> None:
        super().__enter__()
        self._unguarded_token = _unguarded.set(True)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):
            _unguarded.reset(self._unguarded_token)
        super().__exit__()


is_unguarded = _unguarded.get
