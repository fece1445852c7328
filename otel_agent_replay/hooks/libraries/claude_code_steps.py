"""Makes steps of the model calls and tool calls that Claude Code reports in its stream of messages.

Claude Code makes these calls itself, so they are only observed. A replay reads the same messages, and so
observes the same calls.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.message import Role
from ...model.requests import HttpRequest, ToolDetails, ToolRequest
from ...providers.anthropic_messages import CLAUDE_CODE_URL, AnthropicMessages
from ...providers.loose_json import JsonObject, as_count, as_object, as_text, objects
from ...providers.normal_form import result_text
from .. import real_clock
from ..http import model_call
from ..lanes import call_site
from ..session import Call, Scope

_PROTOCOL = AnthropicMessages()
_HEAD = {"status": 200, "reason": "OK", "version": "HTTP/1.1", "headers": []}
_NO_MODEL = "<synthetic>"  # the model of a message that Claude Code wrote itself
# As the SDK's own `Query` tells which sub-agents are at work.
_AGENT_TASKS = ("local_agent", "local_workflow")
_ENDED = ("completed", "failed", "stopped", "killed")


@dataclass(slots=True)
class ToolUse:
    """A tool call that a model has asked for, and whose result has not come yet."""

    id: str
    name: str
    arguments: JsonObject
    start_ns: int
    name_in_server: str | None = None  # set once it is sent to an MCP server in this process
    is_step: bool = False  # a hook on its function has made a step of it


@dataclass(slots=True)
class _Thread:
    """The conversation of the main agent, or of one sub-agent."""

    input_ns: int  # when the model last got something to answer
    history: list[JsonObject] = field(default_factory=list)
    call: Call | None = None  # the latest model call, whose blocks arrive as separate messages
    reply: JsonObject = field(default_factory=dict)
    output_tokens: int = 0  # of the finished calls of this turn
    tools_seen: int = 0  # tool calls in its messages
    tools_counted: int = 0  # tool calls by the count in Claude Code's reports on its progress


class ClaudeCodeSteps:
    """Reads the messages of one Claude Code process."""

    def __init__(self, scope: Scope, system_prompt: Any) -> None:
        self._scope = scope
        self._settings = {"system": system_prompt} if isinstance(system_prompt, str) else {}
        self._threads = {"": _Thread(real_clock.time_ns())}  # by the tool call that started it
        self.tool_uses: dict[str, ToolUse] = {}
        self._busy_tasks: set[str] = set()

    def read(self, message: JsonObject) -> None:
        """Take in a message from Claude Code, or a prompt that was sent to it."""
        parent, inner = as_text(message.get("parent_tool_use_id")), as_object(message.get("message"))
        thread = self._thread(parent)
        match message.get("type"):
            case "assistant" if inner.get("model") != _NO_MODEL or message.get("error"):
                self._read_answer(thread, inner, as_text(message.get("error")))
            case "user" if not message.get("isReplay"):
                thread.history.append({"role": Role.USER.value, "content": inner.get("content")})
                thread.input_ns = real_clock.time_ns()
                for block in objects(inner.get("content")):
                    if use := self.tool_uses.pop(as_text(block.get("tool_use_id")), None):
                        self._report_tool(use, block)
            case "stream_event" if (event := as_object(message.get("event"))).get("type") == "message_delta":
                counts = {name: count for name, count in as_object(event.get("usage")).items() if count}
                thread.reply["usage"] = as_object(thread.reply.get("usage")) | counts
                thread.reply["stop_reason"] = as_object(event.get("delta")).get("stop_reason")
            case "control_request":
                self._read_request(as_object(as_object(message.get("request")).get("message")))
            case "result":
                self._end_turn(thread, message)
            case "system":
                self._read_task(message)

    def close(self) -> None:
        for thread in self._threads.values():
            self._finish_model_call(thread)
        for use in self.tool_uses.values():
            if not use.name_in_server:  # it was still running, or had not started
                self._report_tool(use, {})
        if any(thread.tools_counted > thread.tools_seen for thread in self._threads.values()):
            self._scope.session.gap(
                "Claude Code counted tool calls of a sub-agent that it did not report, as it does for the "
                "sub-agent of a sub-agent. They have no step, and a replay does not make them."
            )
        if self._busy_tasks:
            self._scope.session.gap(
                "Claude Code was closed while a sub-agent was at work, so calls that it had not yet reported "
                "have no step. Read messages until each task has ended to record them all."
            )

    def _thread(self, parent: str) -> _Thread:
        return self._threads.get(parent) or self._threads.setdefault(parent, _Thread(real_clock.time_ns()))

    def _read_task(self, message: JsonObject) -> None:
        task, subtype = as_text(message.get("task_id")), message.get("subtype")
        parent, count = as_text(message.get("tool_use_id")), as_object(message.get("usage")).get("tool_uses")
        if parent and count:
            self._thread(parent).tools_counted = as_count(count) or 0
        if subtype == "task_started" and message.get("task_type") in _AGENT_TASKS:
            self._busy_tasks.add(task)
        elif subtype == "task_notification" or as_object(message.get("patch")).get("status") in _ENDED:
            self._busy_tasks.discard(task)

    def _read_answer(self, thread: _Thread, answer: JsonObject, error: str) -> None:
        if thread.call is None or answer.get("id") != thread.reply.get("id"):
            self._finish_model_call(thread)
            body = {"model": answer.get("model"), **self._settings, "messages": list(thread.history)}
            request = HttpRequest(method="POST", url=CLAUDE_CODE_URL, json=body)
            effect = Effect(Kind.MODEL, "", request, site=call_site(self._scope))
            model_call.describe(_PROTOCOL, effect)
            thread.call = self._scope.session.begin(self._scope, effect, thread.input_ns)
            thread.reply = {"content": []}
            thread.history.append({"role": Role.ASSISTANT.value, "content": thread.reply["content"]})
        blocks = objects(answer.get("content"))
        thread.reply["content"] += blocks
        thread.reply |= {
            name: answer[name] for name in ("id", "model", "usage", "stop_reason") if answer.get(name)
        }
        if error:
            thread.reply["error"] = as_text(result_text(blocks)) or error
        for block in blocks:
            if block.get("type") == "tool_use":
                name, arguments = as_text(block.get("name")), as_object(block.get("input"))
                use = ToolUse(as_text(block.get("id")), name, arguments, real_clock.time_ns())
                self.tool_uses.setdefault(use.id, use)
                thread.tools_seen += 1

    def _read_request(self, rpc: JsonObject) -> None:
        """Note a call that goes to an MCP server in this process. A hook may have changed its arguments."""
        if rpc.get("method") != "tools/call":
            return
        params = as_object(rpc.get("params"))
        call_id = as_text(as_object(params.get("_meta")).get("claudecode/toolUseId"))
        name = as_text(params.get("name"))
        # The call of a sub-agent may come before the message that holds it.
        use = self.tool_uses.setdefault(call_id, ToolUse(call_id, name, {}, real_clock.time_ns()))
        use.name_in_server, use.arguments = name, as_object(params.get("arguments"))

    def _end_turn(self, thread: _Thread, result: JsonObject) -> None:
        """Finish the turn's last model call, and give it the output tokens that no other has reported.

        A message has the count from the start of its stream. Only the result has the turn's true total.
        """
        usage = as_object(thread.reply.get("usage"))
        rest = (as_count(as_object(result.get("usage")).get("output_tokens")) or 0) - thread.output_tokens
        thread.reply["usage"] = usage | {
            "output_tokens": max(rest, as_count(usage.get("output_tokens")) or 0)
        }
        thread.reply["stop_reason"] = thread.reply.get("stop_reason") or result.get("stop_reason")
        self._finish_model_call(thread)
        thread.output_tokens = 0

    def _finish_model_call(self, thread: _Thread) -> None:
        call, thread.call = thread.call, None
        if call is None:
            return
        body = json.dumps(
            thread.reply | {"stop_reason": thread.reply.get("stop_reason") or "end_turn"}
        ).encode()
        reply = _PROTOCOL.parse_reply(body, "")
        reply.error = thread.reply.get("error")
        thread.output_tokens += reply.output_tokens or 0
        call.opened(_HEAD)
        call.chunk(body)
        call.finish(attributes=model_call.attributes_of(reply))

    def _report_tool(self, use: ToolUse, result: JsonObject) -> None:
        if sub_agent := self._threads.get(use.id):
            self._finish_model_call(sub_agent)
        if use.is_step:
            return
        session, content = self._scope.session, result_text(result.get("content"))
        if use.name_in_server and not result.get("is_error"):
            session.gap(
                f"The tool {use.name} is not from create_sdk_mcp_server(), so a replay runs its code again "
                "under the guard. Mark its function with @otel_agent_replay.tool to have it answered instead."
            )
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": use.name,
            "gen_ai.tool.call.id": use.id,
            "gen_ai.tool.call.arguments": use.arguments,
        }
        # As for the tool of an MCP server, there is no code that a replay could run.
        request = ToolRequest(arguments=use.arguments, mcp={})
        details = ToolDetails(call_id=use.id, is_reported=True)
        effect = Effect(Kind.TOOL, use.name, request, call_site(self._scope), details, attributes)
        call = session.begin(self._scope, effect, use.start_ns)
        if not session.is_live and (call.answer is None or call.answer.is_final):
            session.refuse(
                f"give Claude Code another result for {use.name}",
                "Claude Code runs this tool itself, so it cannot be run or stubbed. Record the agent again.",
            )
        failure = {"error.type": "ToolError", "error.message": str(content)} if result.get("is_error") else {}
        call.finish({"result": content}, attributes={"gen_ai.tool.call.result": content} | failure)
