"""The kinds of effect and step, and the one table of how each kind is treated."""

from enum import Enum, auto
from typing import NamedTuple

from .terms import OpenTerm


class Kind(OpenTerm):
    """What an effect or a step is. To add one, add a member here and a row to the table below."""

    MODEL = "model"
    TOOL = "tool"
    HTTP = "http"
    PROCESS = "process"
    APPROVAL = "approval"
    RETRIEVAL = "retrieval"
    VERIFICATION = "verification"
    MCP = "mcp"  # an MCP request other than a tool call
    CONNECTION = "connection"  # a database driver opening a connection
    QUERY = "query"  # a statement or command that is sent to a database
    SOCKET = "socket"  # a turn on any other connection: a WebSocket's message, or bytes
    RPC = "rpc"  # a gRPC call
    MAIL = "mail"  # a message that is sent over SMTP
    ENQUEUE = "enqueue"  # a task that is sent to a queue of Celery or RQ
    COMPACTION = "compaction"

    @property
    def traits(self) -> "KindTraits":
        return _TRAITS.get(self) or KindTraits(f"the {self} {{}}", is_effect=False)


class StepRule(Enum):
    """When an effect counts as a step of its run."""

    ALWAYS = auto()
    OUTSIDE_TOOLS = auto()
    NEVER = auto()


class WriteRule(Enum):
    """When an effect is taken to change the world. A tool does so only through the effects inside it."""

    ALWAYS = auto()
    BY_HTTP_METHOD = auto()
    BY_DETAILS = auto()  # its hook says so, in `writes`
    NEVER = auto()


class KindTraits(NamedTuple):
    """How the recorder, the replayer and the viewers treat one kind."""

    phrase: str  # names one in a sentence, with `{}` for its name
    step: StepRule = StepRule.ALWAYS
    writes: WriteRule = WriteRule.NEVER
    may_go_live: bool = False  # `--live` lets it happen for real where the recording has no answer
    is_repeatable: bool = False  # past the recording, an earlier identical request's answer may be reused
    needs_answer: bool = True  # False if the agent only reports it, and waits for nothing
    is_client: bool = False  # its span has the OpenTelemetry span kind CLIENT
    is_folded: bool = False  # a run has many, so viewers group them, and they alone make no request a run
    is_effect: bool = True  # False if it is only read from logs, and no hook records it


_TRAITS = {
    Kind.MODEL: KindTraits("a call to {}", may_go_live=True, is_client=True),
    Kind.TOOL: KindTraits("the tool {}"),
    Kind.HTTP: KindTraits(
        "the request {}",
        step=StepRule.OUTSIDE_TOOLS,
        writes=WriteRule.BY_HTTP_METHOD,
        is_repeatable=True,
        is_client=True,
    ),
    Kind.PROCESS: KindTraits(
        "the command `{}`", step=StepRule.OUTSIDE_TOOLS, writes=WriteRule.ALWAYS, is_repeatable=True
    ),
    Kind.APPROVAL: KindTraits("the approval {}", may_go_live=True),  # a person is asked again
    Kind.RETRIEVAL: KindTraits("the retrieval {}", needs_answer=False),
    Kind.VERIFICATION: KindTraits("the verification {}", needs_answer=False),
    Kind.MCP: KindTraits("the MCP request {}", step=StepRule.NEVER, is_repeatable=True, is_client=True),
    Kind.CONNECTION: KindTraits(
        "a connection through {}", step=StepRule.NEVER, writes=WriteRule.ALWAYS, is_client=True
    ),
    Kind.QUERY: KindTraits(
        "the query {}",
        step=StepRule.NEVER,
        writes=WriteRule.BY_DETAILS,
        is_repeatable=True,
        is_client=True,
        is_folded=True,
    ),
    Kind.SOCKET: KindTraits(
        "an exchange with {}", step=StepRule.NEVER, writes=WriteRule.ALWAYS, is_client=True, is_folded=True
    ),
    Kind.RPC: KindTraits(
        "the gRPC call {}",
        step=StepRule.OUTSIDE_TOOLS,
        writes=WriteRule.ALWAYS,
        is_repeatable=True,
        is_client=True,
    ),
    Kind.MAIL: KindTraits(
        "the mail to {}", step=StepRule.OUTSIDE_TOOLS, writes=WriteRule.ALWAYS, is_client=True
    ),
    Kind.ENQUEUE: KindTraits(
        "the queuing of {}", step=StepRule.OUTSIDE_TOOLS, writes=WriteRule.ALWAYS, is_client=True
    ),
    Kind.COMPACTION: KindTraits("the compaction {}", is_effect=False),
}

EFFECT_KINDS = frozenset(kind for kind, traits in _TRAITS.items() if traits.is_effect)
