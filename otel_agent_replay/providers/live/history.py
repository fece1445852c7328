"""Rebuilds the history that a provider holds, so that a live request neither reads it nor adds to it.

`HeldHistory` sees each exchange of a replay, recorded or live, and keeps what the provider would have kept.
"""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from ...errors import AgentReplayError
from ...model.message import Role
from ...redact import has_placeholder
from ..anthropic_messages import AnthropicMessages
from ..background import is_finished, joined, retrieved_id
from ..gemini import Gemini
from ..gemini_interactions import GeminiInteractions, input_steps, read_interaction
from ..loose_json import (
    JsonObject,
    as_count,
    as_list,
    as_object,
    as_text,
    objects,
    parse_json,
    route,
    without,
)
from ..openai_chat import OpenAIChat
from ..openai_responses import OpenAIResponses
from ..protocol import WireProtocol
from ..registry import detect
from .replies import final_message, final_response

_CONVERSATION_PATH = re.compile(r"/conversations(?:/([^/]+)(/items)?(?:/[^/]+)?)?\Z")
_CACHES_PATH = "/cachedContents"
_RESPONSE_STATE = ("conversation", "previous_response_id", "background", "background_options")
_INTERACTION_STATE = ("previous_interaction_id", "background", "webhook_config")
# OpenAI looks up an item of these types if it has an id, and demands the reasoning that it stored with it.
_ITEMS_WITH_OPTIONAL_ID = ("message", "function_call", "custom_tool_call")
_THREAD_SETTINGS = ("system", "tools")
_CACHED_SETTINGS = ("systemInstruction", "system_instruction", "tools", "toolConfig", "tool_config")


class Exchange(NamedTuple):
    """A successful HTTP request of the agent's, with its response."""

    method: str
    url: str
    request: JsonObject
    response: bytes


class StatelessRequest(NamedTuple):
    """A request that holds all of its history, and asks the provider to store nothing."""

    body: JsonObject
    held_tokens: int = 0  # the provider's own count of the history that was put in
    notes: tuple[str, ...] = ()  # how that history differs from the provider's


@dataclass(slots=True)
class _Turn:
    """What one exchange added to a thread."""

    before: "_Turn | None"
    asked: list[Any]
    answer: list[Any] | None  # None if the recording lacks some of it
    tokens: int = 0  # of the whole thread, up to and including this turn
    settings: JsonObject = field(default_factory=dict)  # those that hold for later turns
    unfinished: bytes = b""  # what has arrived of a response that runs in the background


_UNKNOWN = _Turn(None, [], None)


def may_be_held(url: str, request: JsonObject) -> bool:
    """True if an exchange may have changed or shown history that the provider holds."""
    path = route(urlsplit(url).path)
    return bool(
        path.endswith(("/responses", "/interactions", _CACHES_PATH))
        or retrieved_id("GET", url)
        or _CONVERSATION_PATH.search(path)
        or (path.endswith("/messages") and request.get("thread"))
    )


class HeldHistory:
    """A copy of the provider's threads, as far as one attempt has seen them."""

    def __init__(self) -> None:
        self._threads: dict[str, _Turn] = {}  # the last turn, by the id of an answer, conversation or cache
        self._items: dict[str, JsonObject] = {}  # of the Responses protocol, by id

    def observe(self, exchange: Exchange) -> None:
        """Keep what the provider would have kept of an exchange."""
        method, url, request, response = exchange
        path = route(urlsplit(url).path)
        protocol = detect(path, request) if method == "POST" else None
        if isinstance(protocol, OpenAIResponses):
            conversation = _conversation_id(request)
            turn = _Turn(self._thread(conversation or request.get("previous_response_id")), [], None)
            turn.asked = _input_items(request)
            self._threads[self._complete(turn, response)] = turn
            if conversation:
                self._threads[conversation] = turn
        elif isinstance(protocol, GeminiInteractions):
            turn = _Turn(self._thread(request.get("previous_interaction_id")), input_steps(request), None)
            self._threads[_complete_interaction(turn, response)] = turn
        elif isinstance(protocol, AnthropicMessages):
            before = self._thread(as_object(request.get("thread")).get("previous_message_id"))
            message = final_message(response)
            answer = [{"role": Role.ASSISTANT, "content": message["content"]}] if message else None
            settings = (before.settings if before else {}) | _only(request, _THREAD_SETTINGS)
            reply = protocol.parse_reply(response, "")
            tokens = (reply.input_tokens or 0) + (reply.output_tokens or 0)
            self._threads[reply.id or ""] = _Turn(before, request["messages"], answer, tokens, settings)
        elif found := _CONVERSATION_PATH.search(path):
            self._observe_conversation(exchange, found[1], is_about_items=bool(found[2]))
        elif name := retrieved_id(method, url):
            # The answer to a background request arrives when the agent polls for it.
            if (polled := self._threads.get(name)) and polled.answer is None:
                complete = _complete_interaction if "/interactions/" in path else self._complete
                complete(polled, joined(polled.unfinished, response))
        elif path.endswith(_CACHES_PATH) and method == "POST":
            cache = as_object(parse_json(response))
            self._threads[_cache_id(cache.get("name"))] = _Turn(
                None,
                as_list(request.get("contents")),
                [],
                as_count(as_object(cache.get("usageMetadata")).get("totalTokenCount")) or 0,
                _only(request, _CACHED_SETTINGS),
            )

    def _observe_conversation(self, exchange: Exchange, name: str | None, *, is_about_items: bool) -> None:
        items = as_list(exchange.request.get("items"))
        if exchange.method == "POST" and not name:
            name = as_text(as_object(parse_json(exchange.response)).get("id"))
            self._threads[name] = _Turn(None, items, [])
        elif exchange.method == "POST" and name and is_about_items:
            before = self._threads.get(name, _UNKNOWN)
            self._threads[name] = _Turn(before, items, [], before.tokens)
        elif exchange.method == "DELETE" and name:  # which item an id stands for is not always known
            self._threads[name] = _UNKNOWN

    def _complete(self, turn: _Turn, body: bytes) -> str:
        """Give a turn its answer, if the body has all of it. Return the response's id."""
        reply = OpenAIResponses().parse_reply(body, "")
        if response := final_response(body):
            turn.answer = output = objects(response.get("output"))
            turn.tokens = (reply.input_tokens or 0) + (reply.output_tokens or 0)
            self._items |= {item["id"]: item for item in output if as_text(item.get("id"))}
        return reply.id or ""

    def _thread(self, name: Any) -> _Turn | None:
        return self._threads.get(as_text(name), _UNKNOWN) if name else None

    def stateless(
        self, protocol: WireProtocol, request: JsonObject, *, replaces_system: bool
    ) -> StatelessRequest:
        """Return the request with its history in it. Raise if the run has not shown all of that history."""
        match protocol:
            case OpenAIResponses():
                return self._stateless_response(request, replaces_system)
            case AnthropicMessages() if request.get("thread"):
                previous = as_object(request["thread"]).get("previous_message_id")
                return self._joined(without(request, "thread"), "messages", "thread", previous)
            case GeminiInteractions():
                _check_interaction(request)
                body = without(request, *_INTERACTION_STATE) | {"store": False}  # it is stored by default
                if previous := request.get(link := "previous_interaction_id"):
                    return self._joined(body | {"input": input_steps(request)}, "input", link, previous)
                return StatelessRequest(body)
            case Gemini():
                for name in "cachedContent", "cached_content":
                    if cache := _cache_id(request.get(name)):
                        contents = request["contents"]
                        request = without(request, name) | {"contents": as_list(contents) or [contents]}
                        return self._joined(request, "contents", name, cache)
            case OpenAIChat():
                # Gemini's OpenAI-compatible endpoint takes its cache here.
                if cache := as_object(as_object(request.get("extra_body")).get("google")).get(
                    "cached_content", ""
                ):
                    _refuse("extra_body.google.cached_content", cache)
                if request.get("store"):  # OpenAI takes `metadata` only for a completion that it stores
                    return StatelessRequest(without(request, "metadata") | {"store": False})
        return StatelessRequest(request)

    def _joined(self, request: JsonObject, member: str, link: str, thread: Any) -> StatelessRequest:
        """Put a thread before the list in `member`. `link` is the field that named the thread."""
        last = turn = self._thread(thread)
        if last is None:
            return StatelessRequest(request)
        pieces = []
        while turn:
            if turn.answer is None:
                _refuse(link, thread)
            pieces.append(turn.asked + turn.answer)
            turn = turn.before
        held = [item for piece in reversed(pieces) for item in piece]
        notes = ["The history that the provider holds was rebuilt from the recording, and left untouched."]
        if has_placeholder(repr(held)):
            notes.append("The rebuilt history has placeholders where secrets were redacted.")
        body = last.settings | request | {member: held + request[member]}
        return StatelessRequest(body, last.tokens, tuple(notes))

    def _stateless_response(self, request: JsonObject, replaces_system: bool) -> StatelessRequest:
        if prompt := request.get("prompt"):
            raise AgentReplayError(
                f"The request uses the stored prompt {as_object(prompt).get('id')}, whose instructions and "
                "tools only the provider knows, so it was not sent. Put them in the request, or fork with "
                "--set prompt=null --system TEXT."
            )
        conversation = _conversation_id(request)
        link = "conversation" if conversation else "previous_response_id"
        own_items = _input_items(request)
        body = without(request, *_RESPONSE_STATE) | {"store": False}  # it is stored by default
        joined = self._joined(body | {"input": own_items}, "input", link, conversation or request.get(link))
        items = [self._resolved(item) for item in joined.body["input"]]
        kept, notes = [item for item in items if not _is_held_reasoning(item)], joined.notes
        if len(kept) < len(items):
            notes += ("Earlier reasoning that only the provider holds was left out of the live calls.",)
        if kept == own_items:
            return StatelessRequest(body)
        if replaces_system:  # an agent may repeat its system prompt in each turn
            opening = list(takewhile(_is_system_message, kept))
            kept = opening + [item for item in kept if item not in opening]
        return StatelessRequest(body | {"input": list(map(_without_id, kept))}, joined.held_tokens, notes)

    def _resolved(self, item: Any) -> Any:
        """Return the whole item in place of one that only names it."""
        name = as_text(as_object(item).get("id"))
        if _is_held_reasoning(item):
            return self._items.get(name, item)
        if not (name and item.get("type") in ("item_reference", None) and "role" not in item):
            return item
        if name not in self._items:
            raise AgentReplayError(
                f"The request refers to the stored item {name}, which the recording does not hold, so it was "
                "not sent. Have the agent send whole items, as SDKs do with `store: false`."
            )
        return self._items[name]


def _complete_interaction(turn: _Turn, body: bytes) -> str:
    """Give a turn its answer, if the body has all of it. Return the interaction's id."""
    reply = GeminiInteractions().parse_reply(body, "")
    if is_finished(reply):
        turn.answer = read_interaction(body)["steps"]
        turn.tokens = (reply.input_tokens or 0) + (reply.output_tokens or 0)
    else:
        turn.unfinished = body
    return reply.id or ""


def _check_interaction(request: JsonObject) -> None:
    """Raise if an interaction cannot be made without state that Google holds."""
    if agent := request.get("agent"):
        raise AgentReplayError(
            f"The request starts Google's agent {agent}, which keeps its own state and runs its own tools, "
            "so it was not sent. Go live at a later step, or record the agent again."
        )
    if request.get("environment"):
        raise AgentReplayError(
            "The request works in an environment that the provider holds, whose files it could change, so it "
            "was not sent. To go on without it, fork with --set environment=null."
        )


def _refuse(link: str, thread: Any) -> NoReturn:
    raise AgentReplayError(
        f"The request continues history that the provider holds ({link} {thread}), and the recording does "
        "not have all of it, so it was not sent. Record the conversation from its start, or add "
        "--with-earlier if earlier requests of the same process began it. To go on without that history, "
        f"fork with --set {link}=null."
    )


def _conversation_id(request: JsonObject) -> str:
    conversation = request.get("conversation")
    return as_text(conversation) or as_text(as_object(conversation).get("id"))


def _cache_id(name: Any) -> str:
    """Return a cache's name without its project, which Vertex AI gives by name or by number."""
    return "/".join(as_text(name).split("/")[-2:])


def _input_items(request: JsonObject) -> list[Any]:
    given = request.get("input")
    return [{"role": Role.USER, "content": given}] if isinstance(given, str) else as_list(given)


def _only(request: JsonObject, names: tuple[str, ...]) -> JsonObject:
    return {name: request[name] for name in names if name in request}


def _is_system_message(item: Any) -> bool:
    return as_object(item).get("role") in (Role.SYSTEM, "developer")


def _is_held_reasoning(item: Any) -> bool:
    """True for a reasoning item that is only an id and a summary, by which the provider finds the rest."""
    if as_object(item).get("type") != "reasoning":
        return False
    encrypted = as_text(item.get("encrypted_content"))
    return has_placeholder(encrypted) or not (encrypted or item.get("content"))


def _without_id(item: Any) -> Any:
    is_optional = isinstance(item, dict) and item.get("type", "message") in _ITEMS_WITH_OPTIONAL_ID
    return without(item, "id") if is_optional else item
