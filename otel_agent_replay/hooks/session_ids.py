"""Takes a run's session id from the conversation id that a framework already has."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..wire import attributes as names
from .containment import contained
from .patches import argument, on_import, patch
from .session import current

_Finder = Callable[[Any, tuple[Any, ...], dict[str, Any]], object]


class _Source(NamedTuple):
    """Where a framework begins a turn of a conversation."""

    owner: str  # a class of the module
    methods: tuple[str, ...]
    find: _Finder  # takes the instance and a call's arguments, and returns the id or None


def _configurable(name: str) -> _Finder:
    """LangChain passes a call's settings as its second argument, `config`."""
    return lambda _, args, kwargs: (
        (argument(args, kwargs, 1, "config") or {}).get("configurable") or {}
    ).get(name)


def _of_openai_agents(_: Any, __: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    stored, grouped = (
        getattr(kwargs.get("session"), "session_id", None),
        getattr(kwargs.get("run_config"), "group_id", None),
    )
    return stored or kwargs.get("conversation_id") or grouped


def _of_agno(agent: Any, _: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return kwargs.get("session_id") or getattr(agent, "session_id", None)


def _of_strands(agent: Any, *_: object) -> object:
    return getattr(getattr(agent, "_session_manager", None), "session_id", None)


def _of_agent_framework(_: Any, __: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return getattr(kwargs.get("session"), "session_id", None)


_SOURCES = {
    "agent_framework._agents": _Source("RawAgent", ("run",), _of_agent_framework),
    "agents.run": _Source("AgentRunner", ("run", "run_streamed"), _of_openai_agents),
    "agno.agent.agent": _Source("Agent", ("run", "arun"), _of_agno),
    "agno.team.team": _Source("Team", ("run", "arun"), _of_agno),
    "google.adk.runners": _Source(
        "Runner", ("run", "run_async"), lambda _, __, kwargs: kwargs.get("session_id")
    ),
    "langchain_core.runnables.history": _Source(
        "RunnableWithMessageHistory", ("invoke", "ainvoke", "stream", "astream"), _configurable("session_id")
    ),
    "langgraph.pregel": _Source("Pregel", ("stream", "astream"), _configurable("thread_id")),
    "pydantic_ai.agent": _Source("Agent", ("iter",), lambda _, __, kwargs: kwargs.get("conversation_id")),
    "strands.agent.agent": _Source("Agent", ("stream_async",), _of_strands),
}


def _hook(source: _Source, module: Any) -> None:
    def note_session(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # An agent inside a tool has a conversation of its own. A bad argument is the framework's to refuse.
        if (scope := current()) and scope.tool is None:
            with contained(scope.session, "noting a session id"), suppress(AttributeError):
                if found := source.find(instance, args, kwargs):
                    scope.session.note({names.FRAMEWORK_SESSION: str(found)})
        return wrapped(*args, **kwargs)

    owner = getattr(module, source.owner, None)
    for method in source.methods:
        if hasattr(owner, method):
            patch(owner, method, note_session)


def install() -> None:
    for module, source in _SOURCES.items():
        on_import(module, partial(_hook, source))
