"""Reads the labels by which third-party tracing says whose call a span is: its user, session and so on."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from ..model.span import Span
from .dialects.parsed_span import HIDDEN, maybe_json

# Attributes that hold whatever labels the app chose, as a JSON object or as `NAME.KEY` for each.
_CONTAINERS = re.compile(
    r"(?:traceloop\.association\.properties"  # OpenLLMetry
    r"|metadata"  # OpenInference
    r"|ai\.telemetry\.metadata|ai\.settings\.context"  # the Vercel AI SDK
    r"|langsmith\.metadata|langfuse\.(?:trace\.|observation\.)?metadata|logfire\.metadata"
    r"|mlflow\.traceTag"
    r")(?:\.(.+))?"
)
_TAG_LISTS = ("tag.tags", "langfuse.trace.tags", "langsmith.span.tags")
_STEP_TAG = re.compile(r"\w+:step:\d+")  # LangChain adds these
_VENDOR_PREFIX = re.compile(r"(?:langfuse(?:\.trace)?|gen_ai(?:\.request)?|llm|app)\.")
_THREAD_OF_PROCESS = ("thread.id", "thread.name")
_REQUEST_FIELDS = ("user", "safety_identifier", "conversation", "metadata")
_MAX_DEPTH = 3

# The patterns below match names in snake case.
_IDENTITY = re.compile(
    r"(?:[a-z]+_)*(?:user|enduser|session|conversation|thread|chat|tenant|customer|account|org|organi[sz]ation"
    r"|workspace|team|project)(?:_?(?:id|uuid|name|email|hash))?|safety_identifier|enduser_pseudo_id"
)
# What frameworks and apps note about one call, and so changes within a conversation.
_PER_CALL = re.compile(
    r"(?:ls|lc|langgraph|checkpoint|usage|otel)_.*|(?:time|timestamp|created_at)"
    r"|(?:parent_)?(?:request|response|trace|span|run|call|tool_call|message|generation|turn|step|attempt|retry)"
    r"(?:_(?:id|index|number|count))?"
)
# The names that can supply a run's ids, in order of preference.
_USER_NAMES = ("user_id", "userid", "enduser_id", "end_user_id", "user", "safety_identifier")
_SESSION_NAMES = (
    "session_id",
    "sessionid",
    "session",
    "conversation_id",
    "conversation",
    "thread_id",
    "chat_id",
)


class Label(NamedTuple):
    """One label of a span."""

    name: str  # in snake case and without its dialect's prefix, so that dialects can be compared
    value: str
    attribute: str  # the attribute, or the field of the request, that held it

    @property
    def identity(self) -> str | None:
        """What the label identifies, such as a user or a tenant, or None if its name does not say."""
        if self.name in _USER_NAMES[:4]:
            return _USER_NAMES[0]
        return self.name if _IDENTITY.fullmatch(self.name) else None


class _Form(Enum):
    """How an attribute holds labels."""

    IDENTITY = auto()
    CONTAINER = auto()
    TAGS = auto()


def labels_of(span: Span, settings: dict[str, Any] | None = None) -> list[Label]:
    """Return the labels of a span and its resource, and those among a model request's `settings`."""
    labels: list[Label] = []
    for attributes in span.attributes, span.resource:
        for attribute in filter(_classify, attributes):
            labels += _read(attribute, attributes[attribute])
    for field in _REQUEST_FIELDS:
        if settings and field in settings:
            labels += _read(field, settings[field])
    return labels


def user_and_session(labels: Iterable[Label]) -> tuple[str | None, str | None]:
    """Return the user's id and the session's. Of labels with the same name, the first counts."""
    values: dict[str, str] = {}
    for label in labels:
        values.setdefault(label.name, label.value)
    user, session = (
        next(filter(None, map(values.get, names)), None) for names in (_USER_NAMES, _SESSION_NAMES)
    )
    return user, session


@lru_cache(maxsize=8192)
def _classify(attribute: str) -> tuple[_Form, str] | None:
    """Return how an attribute holds labels and under what name, or None if it holds none."""
    if contained := _CONTAINERS.fullmatch(attribute):
        return _Form.CONTAINER, _snake_case(contained[1] or "")
    if attribute in _TAG_LISTS:
        return _Form.TAGS, "tag"
    prefix = _VENDOR_PREFIX.match(attribute)
    name = _snake_case(attribute[prefix.end() if prefix else 0 :])
    return (
        (_Form.IDENTITY, name) if _IDENTITY.fullmatch(name) and attribute not in _THREAD_OF_PROCESS else None
    )


def _read(attribute: str, value: Any) -> Iterator[Label]:
    form, name = _classify(attribute) or (_Form.IDENTITY, attribute)
    if form == _Form.TAGS:
        tags = value.split(", ") if isinstance(value := maybe_json(value), str) else value
        for tag in map(str, tags if isinstance(tags, list | tuple) else ()):
            if not _STEP_TAG.fullmatch(tag):
                yield Label(name, tag, attribute)
    else:
        for leaf_name, leaf in _leaves(name, value, _MAX_DEPTH):
            yield Label(leaf_name, leaf, attribute)


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the name and text of a value, or of each member if it is an object."""
    if _is_per_call(name):
        return
    if depth and isinstance(members := maybe_json(value), dict):
        for key, member in members.items():
            yield from _leaves(_snake_case(f"{name}_{key}"), member, depth - 1)
    elif value not in (None, "", HIDDEN):
        yield name, str(value)


@lru_cache(maxsize=1024)
def _is_per_call(name: str) -> bool:
    return bool(_PER_CALL.fullmatch(name)) and not _IDENTITY.fullmatch(name)


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:200]).lower()))
