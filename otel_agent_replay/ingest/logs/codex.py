"""Reads Codex CLI's `~/.codex/sessions/YYYY/MM/DD/rollout-*.jsonl`, and its sub-agents' files."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from ...errors import AgentReplayError
from ...model.kinds import Kind
from ...model.message import Role
from ...model.run import LogEnding, RunSource, Step, StepOutcome
from ...providers import parts
from ...providers.loose_json import JsonObject, as_list, as_object, as_text, objects, parse_json
from ...providers.openai_responses import OpenAIResponses
from . import verifications
from .messages import content_text, media_in
from .numbers import as_count, as_exit_code
from .session import Actor, AgentThread, LogSession, short_failure
from .source import LogSource

NAME = "Codex CLI"

_RECORD_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_CALL_TYPES = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call", "web_search_call")
# A user message that starts like this was written by Codex, and not by a person.
_INJECTED = re.compile(
    r"# AGENTS\.md instructions|<(?:environment_context|user_instructions|turn_aborted|skill|image|/image"
    r"|subagent_notification|user_shell_command|recommended_plugins)\b|\[input_image\]"
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)
_OUTPUT_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Process |Exit code|Original token|Total output|Script |Command:).*\n)+"
    r"Output:\n?"
)
_DENIED_BY_USER = re.compile(
    r"(?:(?:exec command|patch) )?rejected by user|exec(?:_command)? failed.{0,400}rejected by user"
    r"|user rejected MCP tool call"
)
_DENIED_BY_POLICY = re.compile(r"approval policy is \w+; reject|patch rejected: ")
_FAILED = re.compile(
    r"apply_patch verification failed|failed to parse function arguments|unsupported call"
    r"|(?:exec_command|write_stdin) failed|execution error|failed in sandbox"
)
_UUID_V7 = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-7")
_MAX_COPY_GAP = timedelta(seconds=1)  # copied history is written at once, so a longer pause ends it


def recognises(record: JsonObject) -> bool:
    if record.get("type") in _RECORD_TYPES:
        return isinstance(record.get("payload"), dict)
    return record.get("record_type") == "state" or {"id", "timestamp", "instructions"} <= record.keys()


def read(records: Iterator[JsonObject], source: LogSource) -> list[LogSession]:
    session = LogSession(source, RunSource.CODEX)
    reader = _CodexReader(session, session.main)
    source.read_each(records, reader.read_record)
    meta = reader.meta
    session.identity = [meta.get("id") or reader.first_record]
    session.run.session_id = as_text(meta.get("id")) or None
    session.run.release = as_text(meta.get("cli_version")) or None
    session.run.git_commit = as_text(as_object(meta.get("git")).get("commit_hash")) or None
    if reader.spawn_calls:
        _read_subagents(reader, source)
    return [session]


def _read_subagents(main_reader: "_CodexReader", source: LogSource) -> None:
    """Read the sub-agents' files in the log's own folder.

    A sub-agent that began on a later day is in another folder, and so becomes a run of its own.
    """
    session, folder = main_reader.session, os.path.dirname(os.path.realpath(source.path))
    children: dict[str, list[tuple[str, JsonObject]]] = {}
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
    readers = [main_reader]
    for reader in readers:
        for name, meta in children.pop(as_text(reader.meta.get("id")), ()):
            session.set_time(meta.get("timestamp"))
            spawns = [step for step in reader.spawn_calls if str(meta.get("id")) in str(step.output)]
            spawns = spawns or [step for step in reader.spawn_calls if step.started_at <= session.now]
            if spawns and (other := source.open_related(name)):
                session.start_next_file()
                readers.append(_CodexReader(session, AgentThread(spawns[-1])))
                other.read_each(other.records(), readers[-1].read_record)


def _counts(usage: object) -> dict[str, int]:
    return {key: count for key, value in as_object(usage).items() if (count := as_count(value)) is not None}


class _CodexReader:
    """Turns the records of one Codex file into the steps of one thread."""

    def __init__(self, session: LogSession, thread: AgentThread) -> None:
        self.session, self.thread = session, thread
        self.meta: JsonObject = {}
        self.first_record: JsonObject | None = None
        self.spawn_calls: list[Step] = []
        self._pending_calls: dict[str, Step] = {}
        self._running_checks: dict[str, Step] = {}  # checks that outlasted their call, by process id
        self._exit_codes: dict[str, int] = {}  # by call id
        self._current_response: Step | None = None  # the model step that items and usage go to
        self._has_tool_result = False  # True if a tool's result has come since that step began
        self._usage_first = False  # some versions write a response's usage before its items
        self._total_usage: dict[str, int] = {}
        self._window: int | None = None
        self._in_copied_history = False  # a forked session starts with a copy of its parent's history
        self._has_turns = False

    def read_record(self, record: JsonObject) -> None:
        self.first_record = self.first_record or record
        kind, before = record.get("type"), self.session.now
        self.session.set_time(record.get("timestamp"))
        if self._in_copied_history and not self._has_turns and self.session.now - before > _MAX_COPY_GAP:
            self._in_copied_history = False
        if "payload" not in record:  # the oldest files have no envelope
            if kind:
                self._read_item(record)
            elif "id" in record:
                self._read_meta(record)
        elif kind == "response_item":
            self._read_item(record["payload"])
        elif kind == "event_msg":
            self._read_event(record["payload"])
        elif kind == "session_meta":
            self._read_meta(record["payload"])
        elif kind == "turn_context":
            self.thread.model = as_text(record["payload"].get("model")) or self.thread.model
        elif kind == "token_usage_record" and self._current_response and not self._usage_first:
            # A later `token_count` event overwrites this.
            self._set_usage(self._current_response, record["payload"]["usage"])
        elif kind == "compacted":
            self._read_compaction(record["payload"])

    def _read_meta(self, meta: JsonObject) -> None:
        if self.meta:
            self._in_copied_history |= meta.get("id") != self.meta.get("id")
            return
        self.meta = meta
        instructions = as_object(meta.get("base_instructions")).get("text") or meta.get("instructions")
        self.session.send_text(self.thread, Role.SYSTEM, as_text(instructions))

    def _is_own_turn(self, turn: JsonObject) -> bool:
        """True if a turn began after this session did, and so was not copied from its parent.

        A UUIDv7 starts with its time. With other ids, a pause in the timestamps ends the copy instead.
        """
        ids = as_text(turn.get("turn_id")), as_text(self.meta.get("id"))
        if all(map(_UUID_V7.match, ids)):
            return ids[0][:13] >= ids[1][:13]
        self._has_turns = False
        return False

    def _read_event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "token_count":
            self._read_token_count(as_object(event.get("info")))
        elif kind == "task_started":
            self._window = as_count(event.get("model_context_window")) or self._window
            self._has_turns, self._current_response = True, None
            self._in_copied_history = self._in_copied_history and not self._is_own_turn(event)
        elif self._in_copied_history:
            return
        elif kind == "exec_command_end" and (code := as_exit_code(event.get("exit_code"))) is not None:
            if event.get("call_id") in self._pending_calls:
                self._exit_codes[event["call_id"]] = code
        elif kind == "turn_aborted" and self.thread is self.session.main:
            self.session.run.ending, self._current_response = LogEnding.USER_CANCELLED, None
        elif kind == "error":
            name = as_text(event.get("codex_error_info")) or "APIError"
            self.session.add_failed_request(self.thread, name, as_text(event.get("message")))
            self._current_response = None

    def _read_token_count(self, info: JsonObject) -> None:
        """Give a response its usage. An event that repeats the previous total is ignored."""
        total, before = _counts(info.get("total_token_usage")), self._total_usage
        self._window = as_count(info.get("model_context_window")) or self._window
        # A count that is unreadable in one of two events does not make them differ.
        if total.items() <= before.items() or (before and before.items() < total.items()):
            return
        self._total_usage = total
        usage = as_object(info.get("last_token_usage")) or {
            key: total[key] - before.get(key, 0) for key in total
        }
        if self._in_copied_history or not (
            as_count(usage.get("input_tokens")) or as_count(usage.get("output_tokens"))
        ):
            return
        if self._current_response and not self._usage_first:
            step, self._current_response = self._current_response, None
        else:
            step, self._usage_first = self._begin_response(), True
        self._set_usage(step, usage)

    def _set_usage(self, step: Step, usage: JsonObject) -> None:
        step.input_tokens = as_count(usage.get("input_tokens"))
        step.output_tokens = as_count(usage.get("output_tokens"))
        step.cached_tokens = as_count(usage.get("cached_input_tokens"))
        step.cache_write_tokens = as_count(usage.get("cache_write_input_tokens"))
        if self._window and step.input_tokens is not None:
            step.context_fill = step.input_tokens / self._window

    def _begin_response(self) -> Step:
        self._current_response = self.session.add_model_call(
            self.thread, None, as_text(self.meta.get("model_provider")) or "openai"
        )
        self._has_tool_result = self._usage_first = False
        return self._current_response

    def _continue_response(self) -> Step:
        """Return the model step that the next output item belongs to, starting a new one if needed."""
        if self._current_response is None or (self._has_tool_result and not self._usage_first):
            return self._begin_response()
        self.session.end_step(self._current_response)
        return self._current_response

    def _read_item(self, item: JsonObject) -> None:
        kind, session = as_text(item.get("type")), self.session
        if self._in_copied_history:
            self._add_history([item])
        elif kind == "message" and item.get("role") != Role.ASSISTANT:
            self._current_response = None
            is_user, content = item.get("role") == Role.USER, item.get("content")
            role = Role.USER if is_user else Role.SYSTEM
            for block in as_list(content) or [content]:
                text = content_text([block])
                typed = is_user and not _INJECTED.match(text)
                session.send_text(self.thread, role, text, typed=typed, media=media_in([block]))
        elif kind == "message":
            self._continue_response().output += filter(None, [content_text(item.get("content"))])
        elif kind == "reasoning":
            blocks = objects(item.get("summary")) + objects(item.get("content"))
            self._continue_response().output += [
                part for block in blocks for part in parts.reasoning(block.get("text"))
            ]
        elif kind in _CALL_TYPES:
            self._read_call(kind, item)
        elif kind.endswith("_output") and (
            step := self._pending_calls.pop(as_text(item.get("call_id")), None)
        ):
            self._has_tool_result = True
            self._read_result(step, item.get("output", item.get("tools")))

    def _read_call(self, kind: str, item: JsonObject) -> None:
        if kind == "web_search_call":  # the provider runs it, within the response
            self._continue_response().output.append(parts.generic(item))
            return
        arguments = item.get("arguments", item.get("input", item.get("action")))
        name, key = item.get("name") or kind.removesuffix("_call"), as_text(item.get("call_id"))
        step = self.session.add_tool_call(
            self.thread,
            self._continue_response(),
            key,
            name,
            parts.tool_call(key, name, arguments)["arguments"],
        )
        self._pending_calls[key] = step
        if step.name.endswith("spawn_agent"):
            self.spawn_calls.append(step)

    def _read_result(self, step: Step, output: Any) -> None:
        """Complete a tool step.

        Its status is read from the header only, since the output may quote such text.
        """
        content = as_object(output).get("content", output)
        text = content_text(content)
        header, exit_code = "", self._exit_codes.pop(step.call_id or "", None)
        if header_match := _OUTPUT_HEADER.match(text):
            header, text = header_match[0], text[header_match.end() :]
            exit_code = int(exited[1]) if (exited := _EXIT_CODE.search(header)) else exit_code
        elif (
            text.startswith("{")
            and "metadata" in (wrapped := as_object(parse_json(text)))
            and "output" in wrapped
        ):
            text = content_text(wrapped["output"])
            if (code := as_exit_code(as_object(wrapped["metadata"]).get("exit_code"))) is not None:
                exit_code = code
        script_failed = header.startswith("Script failed") or (
            not header and text.startswith("Script failed")
        )
        status = (
            text.removeprefix("Script error:\n") if script_failed or (not header and exit_code != 0) else ""
        )
        if status and (_DENIED_BY_USER.match(status) or _DENIED_BY_POLICY.match(status)):
            self.session.add_refusal(
                self.thread, step, text, Actor.USER if _DENIED_BY_USER.match(status) else Actor.POLICY
            )
            return
        if status.startswith("aborted"):
            step.outcome, exit_code = StepOutcome.CANCELLED, None
        failed = script_failed or _FAILED.match(status) or as_object(output).get("success") is False
        error = short_failure("ToolError", status or text) if failed and not exit_code else None
        if exit_code is None and step.kind == Kind.VERIFICATION and (running := _RUNNING.search(header)):
            self._running_checks[running[1]] = step
        elif (
            self._running_checks
            and exit_code is not None
            and (check := self._running_checks.pop(str(as_object(step.input).get("session_id")), None))
        ):
            # This call polled a check that was still running, and got its exit code.
            check.outcome = verifications.outcome(
                check.input, text, short_failure("ExitCode", "") if exit_code else None, exit_code
            )
        self.session.add_result(
            self.thread, step, text, error=error, exit_code=exit_code, media=media_in(content)
        )

    def _read_compaction(self, payload: JsonObject) -> None:
        self._current_response = None
        if not self._in_copied_history:
            self.session.add_compaction(self.thread, {}, summary=as_text(payload.get("message")))
        self.thread.unsent = [
            item for item in self.thread.unsent if type(item) is dict and item["role"] == Role.SYSTEM
        ]
        kept = objects(payload.get("replacement_history"))
        self._add_history([item for item in kept if item.get("type") == "message"])
        self.session.send_text(self.thread, Role.USER, "" if kept else as_text(payload.get("message")))

    def _add_history(self, items: list[JsonObject]) -> None:
        """Add messages that are sent to the model but were not produced by this session, so are not steps."""
        for message in (message for item in items for message in OpenAIResponses().messages(item)):
            if message["parts"]:
                self.session.send(
                    self.thread,
                    message | {"role": Role.SYSTEM} if message["role"] == "developer" else message,
                )
