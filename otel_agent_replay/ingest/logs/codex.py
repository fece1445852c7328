"""Codex CLI: `~/.codex/sessions/YYYY/MM/DD/rollout-*.jsonl`, and its sub-agents' files."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from ...errors import AgentReplayError
from ...model.run import Step
from ...providers import parts
from ...providers.loose_json import Object, as_list, as_object, as_text, objects, parsed
from ...providers.openai_responses import OpenAIResponses
from . import verifications
from .numbers import as_count
from .session import LogSession, Thread, failure
from .source import LogSource
from .turns import text_of

NAME = "Codex CLI"

_ENVELOPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call", "web_search_call")
_INJECTED = re.compile(
    r"# AGENTS\.md instructions|<(?:environment_context|user_instructions|turn_aborted|skill|image|/image"
    r"|subagent_notification|user_shell_command|recommended_plugins)\b|\[input_image\]"
)
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Process |Exit code|Original token|Total output|Script |Command:).*\n)+"
    r"Output:\n?"
)
_BY_USER = re.compile(
    r"(?:(?:exec command|patch) )?rejected by user|exec(?:_command)? failed.{0,400}rejected by user"
    r"|user rejected MCP tool call"
)
_BY_POLICY = re.compile(r"approval policy is \w+; reject|patch rejected: ")
_FAILED = re.compile(
    r"apply_patch verification failed|failed to parse function arguments|unsupported call"
    r"|(?:exec_command|write_stdin) failed|execution error|failed in sandbox"
)
_TIME_ORDERED = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-7")
_COPYING = timedelta(seconds=1)


def recognises(record: Object) -> bool:
    if record.get("type") in _ENVELOPES:
        return isinstance(record.get("payload"), dict)
    return record.get("record_type") == "state" or {"id", "timestamp", "instructions"} <= record.keys()


def read(records: Iterator[Object], source: LogSource) -> list[LogSession]:
    session = LogSession(source, "codex")
    reader = _Reader(session, session.main)
    source.feed(records, reader.take)
    meta = reader.meta
    session.identity = [meta.get("id") or reader.first]
    session.run.session_id = as_text(meta.get("id")) or None
    session.run.release = as_text(meta.get("cli_version")) or None
    session.run.git_commit = as_text(as_object(meta.get("git")).get("commit_hash")) or None
    if reader.spawners:
        _read_subagents(reader, source)
    return [session]


def _read_subagents(first: "_Reader", source: LogSource) -> None:
    """Those in the log's own folder. One that began on a later day is a run of its own."""
    session, folder = first.session, os.path.dirname(os.path.realpath(source.path))
    children: dict[str, list[tuple[str, Object]]] = {}
    for name in sorted(name for name in os.listdir(folder) if ".jsonl" in name):
        path = os.path.join(folder, name)
        with suppress(AgentReplayError):
            if os.path.isfile(path) and not os.path.islink(path):
                meta = as_object(next(LogSource(path).records(), {}).get("payload"))
                spawn = as_object(
                    as_object(as_object(meta.get("source")).get("subagent")).get("thread_spawn")
                )
                if parent := as_text(meta.get("parent_thread_id") or spawn.get("parent_thread_id")):
                    children.setdefault(parent, []).append((name, meta))
    readers = [first]
    for reader in readers:
        for name, meta in children.pop(as_text(reader.meta.get("id")), ()):
            session.at(meta.get("timestamp"))
            named = [step for step in reader.spawners if str(meta.get("id")) in str(step.output)]
            named = named or [step for step in reader.spawners if step.started_at <= session.now]
            if named and (other := source.beside(name)):
                session.next_file()
                readers.append(_Reader(session, Thread(named[-1])))
                other.feed(other.records(), readers[-1].take)


def _counts(usage: object) -> dict[str, int]:
    return {key: count for key, value in as_object(usage).items() if (count := as_count(value)) is not None}


class _Reader:
    def __init__(self, session: LogSession, thread: Thread) -> None:
        self.session, self.thread = session, thread
        self.meta: Object = {}
        self.first: Object | None = None
        self.spawners: list[Step] = []
        self._calls: dict[str, Step] = {}
        self._running: dict[str, Step] = {}  # checks that outlasted their call, by process
        self._exits: dict[str, int] = {}
        self._answer: Step | None = None  # the response that items and usage go to
        self._was_answered = False  # a tool's result has come since it began
        self._usage_first = False  # some versions write a response's usage before its items
        self._total: dict[str, int] = {}
        self._window: int | None = None
        self._inherited = False  # a fork starts with a copy of its parent's history
        self._has_turns = False

    def take(self, record: Object) -> None:
        self.first = self.first or record
        kind, before = record.get("type"), self.session.now
        self.session.at(record.get("timestamp"))
        if self._inherited and not self._has_turns and self.session.now - before > _COPYING:
            self._inherited = False
        if "payload" not in record:  # the oldest files have no envelope
            if kind:
                self._item(record)
            elif "id" in record:
                self._meta(record)
        elif kind == "response_item":
            self._item(record["payload"])
        elif kind == "event_msg":
            self._event(record["payload"])
        elif kind == "session_meta":
            self._meta(record["payload"])
        elif kind == "turn_context":
            self.thread.model = as_text(record["payload"].get("model")) or self.thread.model
        elif kind == "token_usage_record" and self._answer and not self._usage_first:
            self._meter(self._answer, record["payload"]["usage"])  # a `token_count` overwrites it
        elif kind == "compacted":
            self._compacted(record["payload"])

    def _meta(self, meta: Object) -> None:
        if self.meta:
            self._inherited |= meta.get("id") != self.meta.get("id")
            return
        self.meta = meta
        instructions = as_object(meta.get("base_instructions")).get("text") or meta.get("instructions")
        self.session.tell(self.thread, "system", as_text(instructions))

    def _is_own(self, turn: Object) -> bool:
        ids = as_text(turn.get("turn_id")), as_text(self.meta.get("id"))
        if all(map(_TIME_ORDERED.match, ids)):
            return ids[0][:13] >= ids[1][:13]
        self._has_turns = False
        return False

    def _event(self, event: Object) -> None:
        kind = event.get("type")
        if kind == "token_count":
            self._count(as_object(event.get("info")))
        elif kind == "task_started":
            self._window = as_count(event.get("model_context_window")) or self._window
            self._has_turns, self._answer = True, None
            self._inherited = self._inherited and not self._is_own(event)
        elif self._inherited:
            return
        elif kind == "exec_command_end" and type(event.get("exit_code")) is int:
            if event.get("call_id") in self._calls:
                self._exits[event["call_id"]] = event["exit_code"]
        elif kind == "turn_aborted" and self.thread is self.session.main:
            self.session.run.ending, self._answer = "user_cancelled", None
        elif kind == "error":
            name = as_text(event.get("codex_error_info")) or "APIError"
            self.session.failed_request(self.thread, name, as_text(event.get("message")))
            self._answer = None

    def _count(self, info: Object) -> None:
        total, before = _counts(info.get("total_token_usage")), self._total
        self._window = as_count(info.get("model_context_window")) or self._window
        if not total or total == before:
            return
        self._total = total
        usage = _counts(info.get("last_token_usage")) or {
            key: total[key] - before.get(key, 0) for key in total
        }
        if self._inherited or not (usage.get("input_tokens") or usage.get("output_tokens")):
            return
        if self._answer and not self._usage_first:
            step, self._answer = self._answer, None
        else:
            step, self._usage_first = self._begin(), True
        self._meter(step, usage)

    def _meter(self, step: Step, usage: Object) -> None:
        step.input_tokens, step.output_tokens = (
            as_count(usage.get("input_tokens")),
            as_count(usage.get("output_tokens")),
        )
        step.cached_tokens = as_count(usage.get("cached_input_tokens"))
        step.cache_write_tokens = as_count(usage.get("cache_write_input_tokens"))
        if self._window and step.input_tokens is not None:
            step.context_fill = step.input_tokens / self._window

    def _begin(self) -> Step:
        self._answer = self.session.model(
            self.thread, None, as_text(self.meta.get("model_provider")) or "openai"
        )
        self._was_answered = self._usage_first = False
        return self._answer

    def _response(self) -> Step:
        if self._answer is None or (self._was_answered and not self._usage_first):
            return self._begin()
        self.session.end(self._answer)
        return self._answer

    def _item(self, item: Object) -> None:
        kind, session = as_text(item.get("type")), self.session
        if self._inherited:
            self._remember([item])
        elif kind == "message" and item.get("role") != "assistant":
            self._answer = None
            role, content = "user" if item.get("role") == "user" else "system", item.get("content")
            for text in (text_of([block]) for block in as_list(content) or [content]):
                session.tell(self.thread, role, text, typed=role == "user" and not _INJECTED.match(text))
        elif kind == "message":
            self._response().output += filter(None, [text_of(item.get("content"))])
        elif kind == "reasoning":
            blocks = objects(item.get("summary")) + objects(item.get("content"))
            self._response().output += [
                part for block in blocks for part in parts.reasoning(block.get("text"))
            ]
        elif kind in _CALLS:
            self._call(kind, item)
        elif kind.endswith("_output") and (step := self._calls.pop(as_text(item.get("call_id")), None)):
            self._was_answered = True
            self._result(step, item.get("output", item.get("tools")))

    def _call(self, kind: str, item: Object) -> None:
        if kind == "web_search_call":  # the provider runs it, within the response
            self._response().output.append(parts.generic(item))
            return
        given = item.get("arguments", item.get("input", item.get("action")))
        name, key = item.get("name") or kind.removesuffix("_call"), as_text(item.get("call_id"))
        step = self.session.call(
            self.thread, self._response(), key, name, parts.tool_call(key, name, given)["arguments"]
        )
        self._calls[key] = step
        if step.name.endswith("spawn_agent"):
            self.spawners.append(step)

    def _result(self, step: Step, output: Any) -> None:
        """The status is looked for in the header only, since the output may quote such text."""
        text = text_of(as_object(output).get("content", output))
        header, code = "", self._exits.pop(step.call_id or "", None)
        if found := _HEADER.match(text):
            header, text = found[0], text[found.end() :]
            code = int(exited[1]) if (exited := _EXIT.search(header)) else code
        elif (
            text.startswith("{")
            and "metadata" in (wrapped := as_object(parsed(text)))
            and "output" in wrapped
        ):
            said = as_object(wrapped["metadata"]).get("exit_code")
            text, code = text_of(wrapped["output"]), said if type(said) is int else code
        script_failed = header.startswith("Script failed") or (
            not header and text.startswith("Script failed")
        )
        status = text.removeprefix("Script error:\n") if script_failed or (not header and code != 0) else ""
        if _BY_USER.match(status) or _BY_POLICY.match(status):
            self.session.refuse(self.thread, step, text, "user" if _BY_USER.match(status) else "policy")
            return
        if status.startswith("aborted"):
            step.outcome, code = "cancelled", None
        failed = script_failed or _FAILED.match(status) or as_object(output).get("success") is False
        error = failure("ToolError", status or text) if failed and not code else None
        if (running := _RUNNING.search(header)) and step.kind == "verification":
            self._running[running[1]] = step
        elif code is not None and (
            check := self._running.pop(str(as_object(step.input).get("session_id")), None)
        ):
            check.outcome = verifications.outcome(
                check.input, text, failure("ExitCode", "") if code else None, code
            )
        self.session.result(self.thread, step, text, error=error, exit_code=code)

    def _compacted(self, payload: Object) -> None:
        self._answer = None
        if not self._inherited:
            self.session.compaction(self.thread, {})
        self.thread.unsent = [
            item for item in self.thread.unsent if type(item) is dict and item["role"] == "system"
        ]
        kept = objects(payload.get("replacement_history"))
        self._remember([item for item in kept if item.get("type") == "message"])
        self.session.tell(self.thread, "user", "" if kept else as_text(payload.get("message")))

    def _remember(self, items: list[Object]) -> None:
        """History that is sent to the model, but that this session did not make."""
        for message in (message for item in items for message in OpenAIResponses().messages(item)):
            if message["parts"]:
                self.session.send(
                    self.thread, message | {"role": "system"} if message["role"] == "developer" else message
                )
