"""A chat with any OpenAI- or Anthropic-compatible endpoint."""

import os
import re
import time
from dataclasses import dataclass, field
from typing import Any

from ..errors import AgentReplayError
from ..providers.parts import finish_reason
from ..wire.http import HttpReply, address, post, secret

_KEYS = {"openai": ("OPENAI_API_KEY",), "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")}
_HOSTS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_PASSING = (408, 429, 500, 502, 503, 504, 529)
MOST_TOKENS = 8192
_TRIES, _SECONDS, _LONGEST_WAIT = 3, 600, 60
_TOO_LONG = re.compile(
    r"context.{0,3}(length|window|size)|too (long|large|many tokens)|maximum.{0,30}tokens", re.IGNORECASE
)


class TooLong(AgentReplayError):
    """The request does not fit the model's context window."""


@dataclass(slots=True)
class ChatAnswer:
    text: str
    is_cut: bool  # by the limit on tokens


@dataclass(frozen=True, slots=True)
class ChatModel:
    name: str
    protocol: str
    url: str
    key: str = field(repr=False)
    is_bearer: bool = True

    def ask(self, system: str, turns: list[str], most_tokens: int = MOST_TOKENS) -> ChatAnswer:
        """`turns` alternate between the user and the model, and end with the user."""
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
        body: dict[str, Any] = {"model": self.name}
        if self.protocol == "anthropic":
            body |= {"system": system, "messages": messages, "max_tokens": most_tokens}
        else:
            body["messages"] = [{"role": "system", "content": system}, *messages]
        reply = self.post(body)
        try:
            if self.protocol == "anthropic":
                is_cut = finish_reason(reply.body.get("stop_reason")) == "length"
                return ChatAnswer(_text(reply.body["content"]), is_cut)
            choice = reply.body["choices"][0]
            is_cut = finish_reason(choice.get("finish_reason")) == "length"
            return ChatAnswer(_text(choice["message"].get("content")), is_cut)
        except (LookupError, TypeError, AttributeError):
            raise self.no_answer(reply) from None

    def no_answer(self, reply: HttpReply) -> AgentReplayError:
        return AgentReplayError(
            f"{self.url} gave no model's answer ({reply.complaint()}). "
            f"Check {self.protocol.upper()}_BASE_URL."
        )

    def post(self, body: Any) -> HttpReply:
        headers = {"authorization": f"Bearer {self.key}"} if self.is_bearer else {"x-api-key": self.key}
        if self.protocol == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        for tried in range(1, _TRIES + 1):
            reply = post(self.url, body, headers, self.key, _SECONDS)
            if reply.status == 200:
                return reply
            if reply.status not in _PASSING or tried == _TRIES:
                break
            asked = reply.retry_after[:6]
            time.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else tried / 2)
        if reply.status in (400, 413, 422, 500) and _TOO_LONG.search(reply.text[:2000]):
            raise TooLong(
                f"The request is too long for {self.name} ({reply.complaint()}). "
                "Choose a model with a larger context window."
            )
        advice = f"Check the model's name and {self.protocol.upper()}_BASE_URL."
        if reply.status in (401, 403):
            advice = f"Check {_KEYS[self.protocol][0]}."
        elif reply.status in _PASSING:
            advice = "Try again later."
        raise AgentReplayError(f"{self.name} at {self.url} did not answer ({reply.complaint()}). {advice}")


def connect(model: str) -> ChatModel:
    """`model` may start with `openai:` or `anthropic:` to name its protocol."""
    protocol, _, name = model.partition(":")
    if protocol not in _KEYS or not name:
        protocol, name = _likely_protocol(model), model
    variable = f"{protocol.upper()}_BASE_URL"
    if not (key := secret(*_KEYS[protocol])):
        raise AgentReplayError(
            f"{name} needs a key: set {_KEYS[protocol][0]}. For another endpoint set {variable} too; "
            "one that asks for no key takes any value."
        )
    base = address(variable, _HOSTS[protocol])
    if protocol == "openai":
        return ChatModel(name, protocol, f"{base}/chat/completions", key)
    is_bearer = not secret("ANTHROPIC_API_KEY")
    return ChatModel(name, protocol, f"{base.removesuffix('/v1')}/v1/messages", key, is_bearer)


def _likely_protocol(model: str) -> str:
    usual, other = ("anthropic", "openai") if model.lower().startswith("claude") else ("openai", "anthropic")
    is_gateway = os.environ.get(f"{other.upper()}_BASE_URL") and secret(*_KEYS[other])
    is_set_up = os.environ.get(f"{usual.upper()}_BASE_URL") or secret(*_KEYS[usual])
    return other if is_gateway and not is_set_up else usual


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return "" + (content or "")
