"""The run model: what viewers, exporters and SQL see, whatever the spans came from."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from .kinds import Kind
from .message import Message, ToolDefinition
from .terms import OpenTerm, Term

if TYPE_CHECKING:
    from .blame import Blame
    from .diagnosis import Finding
    from .verdict import VerdictKind

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Status(Term):
    OK = "ok"
    FAILED = "failed"
    RUNNING = "running"
    UNKNOWN = "unknown"


class Fidelity(Term):
    """How faithfully a run can be replayed."""

    EXACT = "exact"  # our own recording
    REBUILT = "rebuilt"  # replayable, from other tracing
    VIEW_ONLY = "view-only"


class StepOutcome(OpenTerm):
    """The result of a verification, or the reason that a tool call never ran."""

    PASSED = "passed"
    FAILED = "failed"
    DENIED = "denied"
    CANCELLED = "cancelled"


class ApprovalDecision(Term):
    """The `decision` in the output of an approval step."""

    APPROVED = "approved"
    DENIED = "denied"
    CANCELLED = "cancelled"  # only in session logs


class RunSource(OpenTerm):
    """What a run was read from. A run from other tracing has the name of its dialect instead."""

    RECORDER = "recorder"  # our own hooks
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"
    COPILOT = "copilot"
    LTF = "ltf"
    ATIF = "atif"
    SWE_AGENT = "swe-agent"
    MESSAGES = "messages"  # a plain list of chat messages
    UNKNOWN = "unknown"


_LOG_SOURCES = frozenset(RunSource) - {RunSource.RECORDER, RunSource.UNKNOWN}


class LogEnding(OpenTerm):
    """Why a session ended, as its log says. A log may give other reasons, such as `max_iterations`.

    A replay's stored verdict is also read back as this type, and compares equal to its `VerdictKind`.
    """

    GOAL_MET = "goal_met"
    USER_CANCELLED = "user_cancelled"
    SPIN_DETECTED = "spin_detected"
    STALL_DETECTED = "stall_detected"


EXPECTATION_FAILURE = "Expectation"
"""The `Failure.type` of a run that broke one of its expectations."""


def replay_id(trace_id: str) -> str:
    """The short name of a run. It uses the tail, because some tracers start ids with a timestamp."""
    return "rpl_" + trace_id[-12:]


def moment(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_ns // 1000)


@dataclass(slots=True)
class Failure:
    type: str
    message: str
    step: int | None = None
    traceback: str | None = None


@dataclass(slots=True)
class Step:
    """One thing that a person would count. An unknown number is None, never 0.

    A model step's `input` and `output` are lists of messages. A message that several steps were
    sent is one shared object, which keeps a long conversation linear in memory. A session log holds
    no requests, so there `input` is only what was new to that call: `model.conversation` gives it all.

    In a log, a tool call that runs tests or a build has the kind `verification`, and is otherwise a
    tool step. One that was refused has the outcome `denied` and no error, and its approval step comes
    next, as its child. A sub-agent's steps are children of the call that started it.
    """

    step: int
    kind: Kind
    name: str
    span_id: str
    started_at: datetime
    parent: int | None = None
    latency_ms: float | None = None
    input: Any = None
    output: Any = None
    error: Failure | None = None
    retries: int = 0
    call_site: str | None = None
    call_id: str | None = None
    provider: str | None = None
    response_model: str | None = None
    settings: dict[str, Any] | None = None
    tools: list[ToolDefinition] | None = None
    finish_reason: str | None = None  # usually a `FinishReason`
    input_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    context_fill: float | None = None  # the share of the model's context window that the input took
    outcome: StepOutcome | None = None
    files: list[str] | None = None  # those that an edit changed
    diff: str | None = None
    # The rest serves only to work out the cost, and is in neither JSON nor SQL.
    hour_cache_write_tokens: int | None = None  # the part of `cache_write_tokens` that is kept for an hour
    server: str | None = None  # where a model call went, as a URL or `//host:port`

    def to_json(self) -> dict[str, Any]:
        data = _plain(self)
        del data["hour_cache_write_tokens"], data["server"]
        return data


class McpCall(TypedDict):
    """A call to a tool of an MCP server.

    It has only `step` if that step is the call itself. If the step is a tool that wraps the call, and
    so may have other arguments and another result, the remaining members describe the inner call.
    """

    step: int | None
    name: NotRequired[str]
    input: NotRequired[Any]
    output: NotRequired[Any]
    error: NotRequired[str | None]


class McpConnection(TypedDict):
    """One recorded connection to an MCP server."""

    name: str | None  # as the server gave it in the handshake
    address: str | None  # a URL, or the command that started the server
    tools: list[Any]  # as the server listed them
    calls: list[McpCall]


class RunQuery(TypedDict):
    """A database query, or an exchange on a socket. A run has many, so they are numbered apart from steps."""

    query: int
    kind: Kind
    system: str  # such as `postgresql`, or a socket's protocol
    operation: str  # such as `SELECT`
    statement: str  # for a socket, its address
    parameters: Any  # for a socket, what was sent
    result: Any  # `columns` and `rows`, a `count` of changed rows, or a `reply`. None if none was kept
    error: str | None
    step: int | None  # the step that it lies within
    after: int  # how many steps had started
    latency_ms: float | None
    call_site: str | None


class ChangedFile(TypedDict):
    """A file that a run changed. Its digests are empty if its content is not known."""

    path: str
    change: str  # such as "write, 12 bytes"
    in_order: str
    any_order: str
    tools: list[str]  # those within which it was changed


class RunOutput(TypedDict):
    """What a run's own process, request or job printed, and the files that it changed."""

    stdout: str | None  # the end of it, or None if that is not known
    whole_stdout: int | None  # a digest of its lines in any order, if `stdout` is not all of it
    files: list[ChangedFile] | None
    is_concurrent: bool  # threads or tasks may have decided the order of lines


@dataclass(slots=True)
class Run:
    """One execution of an agent. An unknown number is None, never 0."""

    trace_id: str
    id: str
    agent: str
    source: RunSource
    started_at: datetime
    status: Status
    fidelity: Fidelity
    origin: str | None = None  # the trace that this run replayed or forked
    host: str | None = None  # the trace of the process that served this request or job
    duration_ms: float | None = None
    session_id: str | None = None
    user_id: str | None = None
    release: str | None = None
    environment: str | None = None
    prompt_version: str | None = None
    command: list[str] | None = None
    git_commit: str | None = None
    exit_code: int | None = None
    error: Failure | None = None
    gaps: list[str] = field(default_factory=list)
    redactions: list[str] = field(default_factory=list)  # the rules that removed something
    aliases: list[str] = field(default_factory=list)  # the app's own trace ids
    expectations: list[str] = field(default_factory=list)  # what `expect` says should hold
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    compactions: int = 0
    goal: str | None = None  # the first thing that a person asked for, in a log
    budget_usd: float | None = None
    ending: "LogEnding | VerdictKind | None" = None  # what a log says, or the verdict of a replay
    labels: "list[Finding]" = field(default_factory=list)  # by the rules alone, most likely first
    root_cause: "Finding | None" = None
    signature: str | None = None  # the same for runs that went wrong in the same way
    steps: list[Step] = field(default_factory=list)
    # The rest, like the steps, is known only for a run that is read from its spans.
    request: str | None = None  # the method and path of the web request that it served
    unanswered: list[Message] = field(default_factory=list)  # written after a log's last model call
    blame: "Blame | None" = None  # the newest finding of `blame`
    queries: list[RunQuery] = field(default_factory=list)
    mcp_servers: list[McpConnection] = field(default_factory=list)
    answered_steps: list[int] = field(default_factory=list)  # those that `verify` or `fork` did not run
    output: RunOutput | None = None

    def to_json(self, *, steps: bool = True) -> dict[str, Any]:
        data = _plain(self)
        del data["mcp_servers"], data["answered_steps"], data["output"]
        if not (steps and self.unanswered):
            del data["unanswered"]
        data["labels"] = [finding.to_json() for finding in self.labels]
        data["root_cause"] = self.root_cause and self.root_cause.to_json()
        data["blame"] = self.blame and self.blame.to_json()
        if steps:
            data["steps"] = [step.to_json() for step in self.steps]
        else:
            del data["steps"], data["request"], data["queries"], data["blame"]
        return data


def is_logged(run: Run) -> bool:
    """True if the run was read from a session log or a list of messages."""
    return run.source in _LOG_SOURCES


def _plain(record: Run | Step | Failure) -> dict[str, Any]:
    data = {}
    for member in fields(record):
        value = getattr(record, member.name)
        if isinstance(value, datetime):
            value = value.isoformat(timespec="microseconds").replace("+00:00", "Z")
        elif isinstance(value, Term):
            value = str(value)
        data[member.name] = _plain(value) if isinstance(value, Failure) else value
    return data
