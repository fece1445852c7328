"""An effect is anything that an agent asks of the world. An outcome is what it got."""

import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from .kinds import Kind, WriteRule
from .requests import (
    Details,
    EffectDetails,
    EffectRequest,
    HttpRequest,
    ProcessRequest,
    QueryRequest,
    QuerySource,
)
from .terms import OpenTerm

_Request = TypeVar("_Request", bound=EffectRequest)
_Details = TypeVar("_Details", bound=Details)

READING_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "CONNECT"})
_COMMAND_WIDTH = 200


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


@dataclass(slots=True)
class Effect:
    """One request of the agent's to the world: a model call, a tool call, a child process and so on."""

    kind: Kind
    name: str
    request: EffectRequest
    site: Site | None = None
    details: EffectDetails = field(default_factory=lambda: Details())
    attributes: dict[str, Any] = field(default_factory=dict)  # standard OpenTelemetry attributes
    background: bool = False  # it is no step, and a replay may leave it out
    retry_of: str | None = None  # the span of the first attempt
    # A request's headers and body, for going live. They are never stored.
    sent: tuple[dict[str, str], bytes] | None = None
    source: QuerySource | None = None  # the same for a query

    def request_as(self, shape: type[_Request]) -> _Request:
        """Return `request` with the type that the caller knows from `kind`. Nothing is checked."""
        return cast(_Request, self.request)

    def details_as(self, shape: type[_Details]) -> _Details:
        """Return `details` with the type that the caller knows from `kind`. Nothing is checked."""
        return cast(_Details, self.details)

    @property
    def is_mcp_tool(self) -> bool:
        """True for a call of a tool in an MCP server, whose code a replay cannot run."""
        return self.kind == Kind.TOOL and "mcp" in self.request

    @property
    def changes_world(self) -> bool:
        """True if performing it again could change something outside the process."""
        rule = WriteRule.NEVER if self.background else self.kind.traits.writes
        if rule is WriteRule.BY_HTTP_METHOD:
            return self.request_as(HttpRequest).get("method") not in READING_METHODS
        if rule is WriteRule.BY_DETAILS:
            return bool(self.details.get("writes"))
        return rule is WriteRule.ALWAYS

    def described(self) -> str:
        """Return a phrase that names it in a sentence, such as "the tool search"."""
        name = self.name
        if self.kind == Kind.PROCESS:
            request = self.request_as(ProcessRequest)
            join = " ".join if request.get("shell") else shlex.join
            name = join(request.get("command", []))[:_COMMAND_WIDTH]
        elif self.kind == Kind.QUERY:
            statement = self.request_as(QueryRequest).get("statement", name)
            name = f"`{' '.join(statement.split())[:_COMMAND_WIDTH]}`"
        return self.kind.traits.phrase.replace("{}", name).strip()


class End(OpenTerm):
    """How an outcome ended."""

    COMPLETE = "complete"
    CLOSED = "closed"  # the agent stopped reading
    CUT = "cut"  # the connection ended early
    UNFINISHED = "unfinished"  # the run ended first
    LOST = "lost"  # the content was too large to keep


@dataclass(slots=True)
class Outcome:
    """What an effect gave back: a value or an error, and for a stream, its chunks."""

    value: Any = None  # the result, or the head of a stream
    error: dict[str, Any] | None = None  # a tagged exception
    chunks: list[Any] = field(default_factory=list)  # bytes of a body, or items of a generator
    times: list[int] = field(default_factory=list)  # microseconds to a stream's head, then to each chunk
    end: End = End.COMPLETE


class ReadKind(OpenTerm):
    """What the agent read from its surroundings. Unlike an effect, a read is never a step.

    A draw of random bits, bytes or integers has a kind that includes its size, such as `bits 14`.
    """

    TIME = "time"
    MONOTONIC = "monotonic"
    PERF_COUNTER = "perf_counter"
    RANDOM = "random"
    SEED = "seed"
    UUID = "uuid"
    LIBRARY_UUID = "library uuid"
    LIBRARY_RESULT = "library result"  # from a cache or a secret that a replay lacks
    TEMPORARY_NAME = "temporary name"
    VARIABLE = "variable"
    LIBRARY_VARIABLE = "library variable"  # asked for in a replay, and never stored
    VARIABLE_NAMES = "variable names"
    STDIN = "stdin"
    STDIN_BYTES = "stdin bytes"
    TERMINAL = "terminal"
    PASSWORD = "password"
    SIGN_IN = "sign-in"  # the settings of a sign-in to a cloud, such as its region
    SIGN_IN_ERROR = "sign-in error"
    DOWNLOAD = "download"  # what a library fetches once and keeps in a cache
    POOL_SIZE = "pool size"
    CACHE = "cache"  # what a framework's cache of answers gave
    USER_CODE = "user code"  # a mark that the user's code ran, so that its files are not an agent's data
    FILE = "file"
    WRITE = "write"
    STAT = "stat"
    LSTAT = "lstat"
    EXISTS = "exists"
    LISTDIR = "listdir"
    SCANDIR = "scandir"
    CHANGE = "change"
    DATABASE = "database"


class EntryKind(OpenTerm):
    """How a request or job began its own run inside a longer process."""

    ASGI = "asgi"
    WSGI = "wsgi"
    TORNADO = "tornado"
    FUNCTION = "function"  # `capture()` as a decorator
    BLOCK = "block"  # `capture()` as a context manager
    WEBSOCKET = "websocket"  # a conversation with an ASGI app
    CELERY = "celery"
    RQ = "rq"
    GRADIO = "gradio"  # one event's handler
    STREAMLIT = "streamlit"  # one pass through the script
    CELL = "cell"  # of a notebook, or at IPython's prompt

    @property
    def is_request(self) -> bool:
        """True if it becomes a run only when it takes a step or crashes. A job is always a run."""
        return self not in _JOB_KINDS

    @property
    def server(self) -> "EntryKind":
        """The kind of server or worker that begins it again in a replay."""
        return EntryKind.ASGI if self in (EntryKind.WEBSOCKET, EntryKind.GRADIO) else self


_JOB_KINDS = frozenset({EntryKind.FUNCTION, EntryKind.BLOCK, EntryKind.CELERY, EntryKind.RQ})
