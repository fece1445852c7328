"""Compares today's request with a traced one, on what the trace has kept."""

from typing import Any
from urllib.parse import urlsplit

from ... import providers
from ...model.effect import Effect
from ...providers import normal_form
from ...providers.loose_json import as_object
from ...providers.normal_form import Turn
from ...providers.settings import sampling
from ...redact import Bindings
from ...wire.values import plain
from ..compare import ABSENT, Comparer, Difference

_COMPARED = ("temperature", "top_p", "top_k", "seed", "max_tokens")


def difference(comparer: Comparer, traced: Effect, effect: Effect, *, live: bool) -> Difference | None:
    """`live` says that the agent's answers no longer come from the trace."""
    if traced.kind == "tool":
        return _tool(traced, effect, live)
    protocol = providers.by_name(effect.details.get("protocol", ""))
    if protocol is None:
        return Difference(("name",), traced.name, effect.name)
    body, kept = effect.request["json"], traced.request
    ask = protocol.ask(urlsplit(effect.request["url"]).path, body)
    if kept["model"] and not _is_same_model(kept["model"], ask.model):
        return Difference(("model",), kept["model"], ask.model)
    messages = [message for item in protocol.history(body) for message in protocol.messages(item)]
    return (
        _conversation(
            comparer, normal_form.turns(kept["messages"]), normal_form.turns(messages), kept["headless"]
        )
        or _tools(kept["tools"], ask.tools)
        or _settings(kept["settings"], ask.settings, complete=kept["wire"])
    )


def _is_same_model(traced: str, asked: str) -> bool:
    """A framework may put the provider before the name, as in `openai/gpt-4o`."""
    return traced == asked or traced.endswith((f"/{asked}", f":{asked}")) or asked.endswith(f"/{traced}")


def _conversation(
    comparer: Comparer, traced: list[Turn], asked: list[Turn], headless: bool
) -> Difference | None:
    if headless and len(traced) <= len(asked):  # its first turn may have lost its first messages
        traced = traced[1:] if len(traced) > 1 else traced
        asked = asked[len(asked) - len(traced) :]
    elif [turn["role"] == "system" for turn in (*traced[:1], *asked[:1])].count(True) == 1:
        old, new = (
            "\n".join(turns[0]["texts"]) if turns and turns[0]["role"] == "system" else ABSENT
            for turns in (traced, asked)
        )
        return Difference(("system",), old, new)
    for old_turn, new_turn in zip(traced, asked, strict=False):
        if found := _turn(comparer, old_turn, new_turn):
            return found.under(new_turn["at"]).under("messages")
    if len(traced) == len(asked):
        return None
    extra = max(traced, asked, key=len)[min(len(traced), len(asked))]
    shown = {name: value for name, value in extra.items() if value and name != "at"}
    return Difference(
        ("messages", extra["at"]), *((shown, ABSENT) if len(traced) > len(asked) else (ABSENT, shown))
    )


def _turn(comparer: Comparer, old: Turn, new: Turn) -> Difference | None:
    if old["role"] != new["role"]:
        return Difference(("role",), old["role"], new["role"])
    dropped = old.get("calls") and not old["texts"]  # one instrumentor leaves out text beside a tool call
    same = normal_form.same_instructions if old["role"] == "system" else normal_form.same_text
    if not (
        dropped or same(old["texts"], new["texts"]) or _but_for_secrets(comparer, old["texts"], new["texts"])
    ):
        return Difference(("content",), "\n".join(old["texts"]), "\n".join(new["texts"]))
    for name, label in ("calls", "tool_calls"), ("results", "tool_results"):
        if old.get(name) != new.get(name) and (found := comparer.difference(old[name], new[name])):
            return found.under(label)
    return None


def _but_for_secrets(comparer: Comparer, traced: list[str], asked: list[str]) -> bool:
    return any(comparer.bindings.matches(glue.join(traced), glue.join(asked)) for glue in ("\n", "\n\n"))


def _tools(traced: list[dict[str, Any]] | None, asked: list[dict[str, Any]]) -> Difference | None:
    """Frameworks rewrite a schema on its way to the wire, so only the names in it count."""
    if traced is None:
        return None
    old, new = (
        {tool["name"]: tool for tool in tools if tool["type"] == "function"} for tools in (traced, asked)
    )
    if old.keys() != new.keys():
        return Difference(("tools",), sorted(old), sorted(new))
    for name, tool in old.items():
        said, says = tool.get("description", "").strip(), new[name].get("description", "").strip()
        if said and not Bindings().matches(said, says):
            return Difference(("tools", name, "description"), said, says)
        took, takes = (
            sorted(as_object(as_object(each.get("parameters")).get("properties")))
            for each in (tool, new[name])
        )
        if took and takes and took != takes:
            return Difference(("tools", name, "parameters"), took, takes)
    return None


def _settings(traced: dict[str, Any], asked: dict[str, Any], *, complete: bool) -> Difference | None:
    """Unless the trace has the `complete` request, it may leave a setting out or show a default."""
    traced, asked = sampling(traced), sampling(asked)
    for name in _COMPARED:
        old, new = traced.get(name, ABSENT), asked.get(name, ABSENT)
        close = isinstance(old, int | float) and isinstance(new, int | float) and abs(old - new) < 1e-6
        if old != new and not close and (complete or ABSENT not in (old, new)):
            return Difference((name,), old, new)
    return None


def _tool(traced: Effect, effect: Effect, live: bool) -> Difference | None:
    """The ids are those that this replay gave the agent, so they tell calls of one tool apart."""
    if traced.name != effect.name:
        return Difference(("name",), traced.name, effect.name)
    old, new = traced.details.get("call_id"), effect.details.get("call_id")
    if live:  # the ids are a model's own, so only the arguments say which call this is
        given, asked = (
            as_object(plain(effect.request.get("arguments"))),
            as_object(traced.request["arguments"]),
        )
        same = all(given.get(name, ABSENT) == item for name, item in asked.items())
        return None if same else Difference(("arguments",), asked, given)
    if old and new and old != new:
        return Difference(("call_id",), old, new)
    return None if old and new and traced.details["inferred"] else changed_argument(traced, effect)


def changed_argument(traced: Effect, effect: Effect) -> Difference | None:
    """A trace has the model's JSON, which a framework may have made into objects or other numbers."""
    given = as_object(plain(effect.request.get("arguments")))
    for name, old in as_object(traced.request["arguments"]).items():
        new = given.get(name, old)
        simple = all(isinstance(value, str | int | float) for value in (old, new))
        if (
            simple
            and _spelled(old) != _spelled(new)
            and old != new
            and not Bindings().matches(str(old), str(new))
        ):
            return Difference(("arguments", name), old, new)
    return None


def _spelled(value: Any) -> str:
    return str(value).lower().replace("t", " ").removesuffix("z").removesuffix("+00:00").removesuffix(".0")
