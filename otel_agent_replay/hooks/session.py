"""The one seam. A hook turns a call into an effect and hands it to the current session.

The recorder lets the hook perform it and writes it down; the replayer answers it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

from ..model.effect import Effect, End, EntryKind, Outcome, ReadKind
from ..wire.pieces import PieceParser
from ..wire.values import Decoder
from .pending_calls import PendingCalls

MISSING: Any = object()
HEAD, END = 0, -1
"""Positions in an outcome. Its chunks lie between them, counting from 1."""


class Call:
    """One effect in progress. This base class ignores everything, should recording fail to start."""

    span_id = ""

    def __init__(self) -> None:
        self.answer: ServedOutcome | None = None
        """What to give the agent. If None, the hook performs the effect."""

    def opened(self, value: Any) -> None:
        """A stream has started."""

    def chunk(self, item: Any) -> None: ...

    def finish(
        self,
        value: Any = None,
        *,
        error: BaseException | None = None,
        end: End = End.COMPLETE,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        """Only the first call counts. An `error.type` attribute marks a failure that raised nothing."""

    def confirm(self, name: str, sent: bytes) -> None:
        """Match a part of the request that is known only late, and so is kept with the outcome."""

    def has_changed(self) -> None:
        """The tool that is about to run has been edited since the recording."""

    def inside(self, scope: "Scope") -> "within":
        """What a tool's own code runs within."""
        return within(scope)

    def child_environment(self) -> dict[str, str]:
        """Variables that make a child process part of this effect."""
        return {}


class ReturnType(NamedTuple):
    """What tells the type of a function's result."""

    annotation: Any
    namespace: dict[str, Any]
    file: str
    line: int


class ServedOutcome(ABC):
    """A recorded outcome. `serving` has the usual ways to hand one over."""

    outcome: Outcome
    decoder: Decoder
    is_final = False  # the tool is not to run instead, even if its code has changed

    @abstractmethod
    def turn(self, position: int) -> None:
        """Wait until what came first in the recording has happened."""

    @abstractmethod
    async def async_turn(self, position: int) -> None: ...

    @abstractmethod
    def stall(self) -> NoReturn:
        """Wait to be interrupted, as the recorded call was."""

    @abstractmethod
    async def async_stall(self) -> NoReturn: ...

    @abstractmethod
    def overrun(self) -> NoReturn:
        """The agent reads further than it did in the recording."""

    def fit(self, returns: ReturnType) -> None:
        """Learn which function the outcome stands in for, where its type is not known."""
        return

    @abstractmethod
    def run_instead(self, reason: str) -> None:
        """The answer will not do: the hook runs the tool, with its inner effects served."""


@dataclass(slots=True)
class RunEntry:
    """How a run of its own began inside a longer process."""

    kind: EntryKind
    name: str
    data: dict[str, Any] = field(default_factory=dict)  # enough to begin it again
    decoder: Decoder | None = None  # set by a replay that has put the recorded `data` in place


@dataclass(slots=True)
class RunState:
    """What the hooks remember during one run."""

    parser: PieceParser = field(default_factory=PieceParser)
    pending: PendingCalls = field(default_factory=PendingCalls)
    unfinished: dict[int, Callable[[], None]] = field(default_factory=dict)  # called when the run ends
    last_failure: dict[str, tuple[Any, str]] = field(default_factory=dict)  # by lane: request, first span
    contents: dict[bytes, str] = field(default_factory=dict)  # a stored file's digest -> its reference
    writers: dict[str, Any] = field(default_factory=dict)  # a path -> who last replaced the file
    databases: dict[str, list[str]] = field(default_factory=dict)  # a path -> tools that wrote to it
    variables: set[str] = field(default_factory=set)  # those already remembered
    large_state: set[str] = field(default_factory=set)
    printed: list[str] = field(default_factory=list)  # the end of what it has written to stdout
    printed_size: int = 0
    error: BaseException | None = None  # one that a web framework turned into a response


class Session(ABC):
    live: bool
    """Whether effects reach the real world."""

    reads_stdin = False
    """Whether a replay, having no record of stdin, reads today's."""

    trace_id: str

    root: str
    """The folder that the run's paths are relative to."""

    state: RunState
    ended: bool

    @abstractmethod
    def begin(self, scope: "Scope", effect: Effect, start_ns: int | None = None) -> Call: ...

    @abstractmethod
    def remember(self, scope: "Scope", kind: ReadKind, key: str, value: Any) -> None:
        """Keep something that the agent read from its surroundings."""

    @abstractmethod
    def note(self, attributes: dict[str, Any]) -> None:
        """Say something about the run, once."""

    @abstractmethod
    def gap(self, sentence: str, *, blocks_replay: bool = False) -> None: ...

    @abstractmethod
    def fault(self, doing: str, error: Exception) -> None:
        """Our own code failed."""

    @abstractmethod
    def learn_header(self, name: str, value: str) -> None: ...

    @abstractmethod
    def is_free_of_secrets(self, content: bytes) -> bool:
        """For data that redaction would break."""

    @abstractmethod
    def enter(
        self, entry: RunEntry, labels: dict[str, Any], *, failures_only: bool | None = None
    ) -> "Session":
        """Start a run of its own, for one request or job."""

    @abstractmethod
    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        """End a run that `enter` started."""

    # A live session has no answers, so what follows does nothing there.

    def expects(self, scope: "Scope", effect: Effect) -> bool:
        """Whether this effect is the next one recorded for its address."""
        return False

    def recall(self, scope: "Scope", kind: ReadKind, key: str) -> Any:
        """What the recording read here, or MISSING."""
        return MISSING

    def entries(self, kind: EntryKind) -> Iterator[RunEntry]:
        """The recorded requests or jobs that are still to be begun."""
        return iter(())

    def offer(self, name: str, start: Callable[[], None]) -> None:
        """Learn how to begin a recorded job directly, should the program never get to it."""
        return

    def pause(self, seconds: float, *, by_user: bool) -> float:
        """How long a sleep should really last."""
        return seconds

    def refuse(self, action: str, advice: str | None = None) -> None:
        """Stop a side effect that the recording does not hold."""
        return

    def stand_in(self, content: bytes) -> str:
        """The path of a scratch file that holds recorded content."""
        raise NotImplementedError

    def has_changed(self, definitions: Iterable[str]) -> bool:
        """Whether any of these functions or constants has been edited since the recording."""
        return False

    def has_written(self, path: str) -> bool:
        """Whether this replay has written or removed the file, which then lies in its overlay."""
        return False


@dataclass(slots=True)
class ToolFrame:
    name: str
    outer: "ToolFrame | None"
    call_id: str | None
    printed: list[str] = field(default_factory=list)
    deeds: list[dict[str, Any]] = field(default_factory=list)  # calls to a library, as recorded changes


class Scope(NamedTuple):
    session: Session
    parent: Call | None = None  # the enclosing tool
    tool: ToolFrame | None = None


_scope: ContextVar[Scope | None] = ContextVar("agent_replay_scope")
_unguarded = ContextVar("agent_replay_unguarded", default=False)
_process: Scope | None = None
_session: Session | None = None


def current() -> Scope | None:
    """Where an effect belongs, or None if the hooks should stand aside."""
    scope = _scope.get(_process)
    return _process if scope is not None and scope.session.ended else scope


def process_session() -> Session | None:
    return _session


def set_process_session(session: Session, *, everywhere: bool = True) -> None:
    """Unless it applies `everywhere`, only the runs that are entered from it see any effect."""
    global _process, _session
    _process, _session = Scope(session) if everywhere else None, session


class within:
    """Runs a block in a scope. `within(None)` hides it from the hooks."""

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
    """Also lifts a replay's guard and overlay, for a tool that the user allows to run."""

    __slots__ = ("_lifted",)

    def __enter__(self) -> None:
        super().__enter__()
        self._lifted = _unguarded.set(True)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):
            _unguarded.reset(self._lifted)
        super().__exit__()


is_unguarded = _unguarded.get


class contained:
    """Guards our own code, never the agent's call: a fault becomes a gap, and the agent goes on."""

    __slots__ = ("_doing", "_session")

    def __init__(self, session: Session, doing: str) -> None:
        self._session, self._doing = session, doing

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or _raised_by_signal_handler(traceback):
            return False
        self._session.fault(self._doing, error)
        return True


def _raised_by_signal_handler(traceback: TracebackType | None) -> bool:
    """An agent's alarm handler may raise while our code runs, and its exception is not ours to swallow."""
    import signal

    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    while traceback is not None:
        if traceback.tb_frame.f_code in handlers:
            return True
        traceback = traceback.tb_next
    return False
