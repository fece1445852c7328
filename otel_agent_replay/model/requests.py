"""The shape of each kind of effect's `request` and `details`, as in `docs/internals/span-format.md`.

A replay must repeat a request exactly. Details are kept beside it, and are not compared.
"""

from typing import Any, NotRequired, TypedDict

from .message import Message, ToolDefinition
from .terms import OpenTerm


class HttpRequest(TypedDict):
    """The request of an `http` or `model` effect."""

    method: str
    url: str
    json: NotRequired[dict[str, Any]]  # the body, if it is one JSON object
    body: NotRequired[dict[str, str]]  # any other body, as packed bytes


class TracedModelRequest(TypedDict):
    """The request of a `model` effect that was rebuilt from other tracing, which keeps no bytes."""

    model: str
    messages: list[Message]
    named_by_response: NotRequired[bool]  # `model` may be the one that answered, not the one asked for
    headless: bool  # the trace lost the first messages
    tools: list[ToolDefinition] | None
    settings: dict[str, Any]
    wire: bool  # the trace holds the request as it was sent, and not a framework's account of it


class ToolRequest(TypedDict):
    arguments: Any  # tagged values, by parameter name
    mcp: NotRequired[dict[str, Any]]  # over MCP, the call's other parameters


class McpRequest(TypedDict):
    method: str
    params: NotRequired[Any]  # without `_meta` and `clientInfo`; for `connect`, the `server`
    url: NotRequired[str]  # `mcp:SERVER`, for a transport that broke


class ProcessRequest(TypedDict):
    command: list[str]
    shell: NotRequired[bool]
    cwd: NotRequired[str]


class ApprovalRequest(TypedDict, total=False):
    """`approval()` gives the first three members. `input()` and the frameworks give the others."""

    action: str
    risk: Any
    scope: Any
    prompt: str
    approved: bool
    arguments: Any


class RetrievalRequest(TypedDict):
    query: Any
    ids: Any


class VerificationRequest(TypedDict):
    name: str
    passed: bool
    detail: Any


class ConnectionRequest(TypedDict):
    driver: str  # the function that opens it, such as `psycopg.connect`


class QueryRequest(TypedDict):
    system: str  # OpenTelemetry's `db.system.name`, such as `postgresql` or `redis`
    statement: str  # the SQL, or a command's name
    parameters: NotRequired[Any]  # a list, or an object by name
    batch: NotRequired[list[Any]]  # the parameters of each execution, if there are many
    literals: NotRequired[list[Any]]  # the secret and binary ones, each of which is a `?` in `statement`
    options: NotRequired[dict[str, Any]]  # the connection's settings that change what the answer holds
    offset: NotRequired[int]  # for a later fetch from a lazy cursor, the rows that were read before it


class QuerySource(TypedDict, total=False):
    """What it takes to send a query for real, from another process. It is never stored."""

    request: QueryRequest  # with its secrets
    connection: dict[str, Any]  # libpq's parameters, such as `host` and `password`
    settings: list[str]  # the `SET` statements that the connection has had
    binary: bool  # the driver reads every column in binary, unless the request says otherwise
    describes: bool  # it asks only for the types of the parameters and columns
    queued: list[tuple[str, bool]]  # for Redis's EXEC, each command since MULTI, and whether it writes


class QueryError(TypedDict):
    type: str  # the server's name or code for it
    message: str


class QueryResult(TypedDict, total=False):
    """The value of a query's outcome. Viewers show every member but `native`."""

    columns: list[str]
    rows: list[list[Any]]
    count: int  # of the rows that it changed
    reply: Any  # an answer that is no table
    error: QueryError
    native: dict[str, Any]  # what else its driver needs back, such as the columns' types


class SocketRequest(TypedDict):
    protocol: str  # such as `websocket` or `smtp`, or `bytes` for one that is not known
    address: str
    sent: NotRequired[Any]  # absent if the other side speaks first
    url: NotRequired[str]  # `websocket:client`, for a message that a server waits for


class RpcRequest(TypedDict):
    method: str  # such as `/shop.Orders/Get`
    messages: list[Any]  # empty if they are streamed: the outcome then has each as `messages[N]`


class MailRequest(TypedDict):
    sender: str
    recipients: list[str]
    message: Any


class EnqueueRequest(TypedDict):
    system: str  # `celery` or `rq`
    task: str
    args: list[Any]  # tagged values
    kwargs: dict[str, Any]


EffectRequest = (
    HttpRequest
    | TracedModelRequest
    | ToolRequest
    | McpRequest
    | ProcessRequest
    | ApprovalRequest
    | RetrievalRequest
    | VerificationRequest
    | ConnectionRequest
    | QueryRequest
    | SocketRequest
    | RpcRequest
    | MailRequest
    | EnqueueRequest
)


class AnswerSource(OpenTerm):
    """Where the answer to an effect came from, if the recording did not give it."""

    MODEL = "model"  # a live model call
    ASKED = "asked"  # a person, at the terminal
    ALLOWED = "allowed"  # the tool ran for real, by `--allow-tool`
    RUN = "run"  # the tool ran under the guard, by `--run-tool`
    STUB = "stub"  # `--stub-tool`
    INJECTED = "injected"  # a fork's `--tool-result` or `--tool-error`
    STORED = "stored"  # an earlier attempt that went live
    BORROWED = "borrowed"  # the same call in another stored run of the agent
    READ = "read"  # a read that was made for real, by `--allow-reads`
    INVENTED = "invented"  # an empty success, for a write that was not sent
    CAPTURED = "captured"  # nowhere: a stubbed tool was stopped at this effect
    AGAIN = "again"  # an identical request earlier in the recording
    OBSERVED = "observed"  # nowhere, since the effect needs no answer


class Details(TypedDict, total=False):
    """The details that an effect of any kind can have."""

    live: AnswerSource
    lender: str  # the replay id of the stored run that its answer was borrowed from
    traced: dict[str, Any]  # in a rebuilt run, what the trace says of its outcome
    inferred: bool  # in a rebuilt run, True if no span reports it and it was worked out from the messages


class HttpDetails(Details, total=False):
    """The details of an `http` or `model` effect."""

    partial: bool  # the body was never seen whole, so only the method and URL are compared
    protocol: str  # of a model call, such as `openai.chat`
    all_calls: bool  # calls of built-in tools, and those in a polled response or an interaction, are steps
    is_poll: bool  # it asks for a model's response that runs in the background
    changed: dict[str, Any]  # what a fork changed in a model call's request


class McpDetails(Details, total=False):
    connection: Any  # the same for all requests over one connection
    server: Any  # a URL, a stdio server's arguments, or None


class ToolDetails(McpDetails, total=False):
    is_reported: bool  # another program ran it, and only told the agent
    call_id: str | None  # the model's id for the call
    defaults: list[str]  # the arguments that were left at their defaults
    dispatched: bool  # the step is a call of a framework's dispatch method


class ProcessDetails(Details, total=False):
    python: bool  # it starts an interpreter that can load the hooks
    by_message: bool  # its output is stored as a stream of messages, and each input is an effect
    prints: bool  # its stdout is not captured


class ApprovalDetails(Details, total=False):
    action: str
    within_tool: bool  # it is about the tool that it lies in
    call_id: str | None  # the tool call that it is about
    watched: bool  # a run of that tool would be seen


class QueryDetails(Details, total=False):
    writes: bool  # it may change the database
    after_error: bool  # it is a rollback, or was sent while an exception was being handled
    setup: bool  # it prepares or tests a connection, is kept with the process, and may be answered again


EffectDetails = (
    Details | HttpDetails | McpDetails | ToolDetails | ProcessDetails | ApprovalDetails | QueryDetails
)
