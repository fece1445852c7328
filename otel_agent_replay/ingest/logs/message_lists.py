"""Plain lists of messages, as OpenAI's and Anthropic's APIs take them."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from ...model.message import Message
from ...model.run import Step
from ...providers import parts
from ...providers.anthropic_messages import AnthropicMessages
from ...providers.loose_json import Object, as_object, as_text, objects, parsed, total
from ...providers.openai_chat import OpenAIChat
from ...providers.openai_responses import OpenAIResponses
from ...providers.protocol import WireProtocol
from ...wire.parts import digest
from .numbers import as_count
from .session import LogSession, failure
from .source import LogSource
from .turns import text_of

NAME = "a list of OpenAI or Anthropic messages"

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_SYNONYMS = {"human": "user", "ai": "assistant", "model": "assistant"}
_LISTS = ("messages", "input", "conversation", "history", "traj")
_CHAT, _ANTHROPIC, _RESPONSES = OpenAIChat(), AnthropicMessages(), OpenAIResponses()


def recognises(record: Object) -> bool:
    return _is_message(record) or bool(_messages_in(record))


def read(records: Iterator[Object], source: LogSource) -> list[LogSession]:
    """Each list is a session, and so are messages that have a line each."""
    sessions, loose = [], []

    def take(record: Object) -> None:
        if messages := _messages_in(record):
            sessions.append(_Reader(source, record, messages).session)
        elif _is_message(record) or "call_id" in record:
            loose.append(record)

    source.feed(records, take)
    return [*sessions, _Reader(source, {}, loose).session] if loose else sessions


def _role(item: Object) -> str:
    role = as_text(item.get("role")).strip().lower()
    return _SYNONYMS.get(role, role)


def _is_message(item: Object) -> bool:
    return _role(item) in _ROLES and ("content" in item or "tool_calls" in item)


def _messages_in(record: Object) -> list[Object]:
    return next((found for key in _LISTS if any(map(_is_message, found := objects(record.get(key))))), [])


def _protocol(items: list[Object], request: Object) -> WireProtocol:
    kinds = {as_text(each.get("type")) for item in items for each in (item, *objects(item.get("content")))}
    has_schemas = any("input_schema" in tool for tool in objects(request.get("tools")))
    if has_schemas or "system" in request or kinds & {"tool_use", "tool_result", "thinking", "image"}:
        return _ANTHROPIC
    return _RESPONSES if kinds & {"function_call", "custom_tool_call", "input_text", "output_text"} else _CHAT


class _Reader:
    def __init__(self, source: LogSource, request: Object, items: list[Object]) -> None:
        self.session = session = LogSession(source, "messages", "chat")
        protocol = _protocol(items, request)
        session.identity, session.cumulative = [digest(json.dumps([request, items], sort_keys=True))], True
        session.main.model = as_text(request.get("model")) or session.main.model
        self._tools = protocol.ask("", request).tools or None
        self._waiting: dict[str | None, deque[Step]] = {}
        self._answer: Step | None = None
        if instructions := request.get("system") or request.get("instructions"):
            session.tell(session.main, "system", text_of(instructions))
        unknown: dict[str, None] = {}
        for item in items:
            if protocol is not _RESPONSES:  # where one answer is several items
                self._answer = None
            session.at(item.get("timestamp"))
            role = _role(item)
            if role not in _ROLES and role:
                unknown[role[:40]] = None
            for message in protocol.messages(item | {"role": role} if role else item):
                if message["role"] == "assistant":
                    self._said(message, item)
                else:
                    self._sent(message)
        if unknown:
            named = ", ".join(map(repr, list(unknown)[:5]))
            session.run.gaps.append(
                f"Messages with an unknown role ({named}) were not counted as model calls."
            )

    def _said(self, message: Message, item: Object) -> None:
        session = self.session
        if self._answer is None:
            self._answer = session.model(session.main, item.get("model"))
            self._answer.tools = self._tools
            self._answer.finish_reason = parts.finish_reason(
                item.get("stop_reason") or item.get("finish_reason")
            )
            _meter(self._answer, as_object(item.get("usage")))
        for part in message["parts"]:
            if part["type"] == "tool_call":
                call = session.call(session.main, self._answer, part["id"], part["name"], part["arguments"])
                waiting = self._waiting.setdefault(call.call_id, deque())
                if waiting and waiting[-1].step < self._answer.step:  # an id is used again
                    waiting.clear()
                waiting.append(call)
            else:
                self._answer.output.append(part)

    def _sent(self, message: Message) -> None:
        session, self._answer = self.session, None
        session.send(session.main, message)
        if message["role"] == "user" and session.run.goal is None:
            session.run.goal = (
                "\n".join(part["content"] for part in message["parts"] if part["type"] == "text") or None
            )
        for part in message["parts"]:
            if part["type"] == "tool_call_response" and (call := self._asked(part["id"])):
                given = part["response"]
                is_blocks = isinstance(given, list) and all(
                    isinstance(each, dict) and "type" in each for each in given
                )
                output = text_of(given) if is_blocks or given is None else given
                error = failure("ToolError", str(output)) if part.get("is_error") else None
                session.result(None, call, _structured(output), error=error)

    def _asked(self, key: str | None) -> Step | None:
        """Without an id, a result is for the oldest call that has none."""
        key = key if key or None in self._waiting else next(iter(self._waiting), None)
        if (waiting := self._waiting.get(key)) is None:
            return None
        if len(waiting) == 1:
            del self._waiting[key]
        return waiting.popleft()


def _meter(step: Step, usage: Object) -> None:
    fresh, read, written = (
        as_count(usage.get(key))
        for key in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    )
    details = as_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    step.input_tokens = as_count(usage.get("prompt_tokens")) or total(fresh, read, written)
    step.cached_tokens, step.cache_write_tokens = as_count(details.get("cached_tokens", read)), written
    step.output_tokens = as_count(usage.get("completion_tokens", usage.get("output_tokens")))


def _structured(output: Any) -> Any:
    value = parsed(output) if isinstance(output, str) and output.startswith(("{", "[")) else None
    return output if value is None else value
