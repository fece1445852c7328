"""Reads Claude Code's `~/.claude/projects/FOLDER/SESSION.jsonl`, and its sub-agents' files."""

import os
import re
from collections.abc import Iterator

from ...model.kinds import Kind
from ...model.message import Role
from ...model.run import LogEnding, RunSource, Step, StepOutcome
from ...providers import parts
from ...providers.anthropic_messages import hour_cache_writes
from ...providers.loose_json import JsonObject, as_object, as_text
from .claude_code_history import CONVERSATION_TYPES, CopiedHistory
from .edits import diff_from_hunks
from .messages import content_text, media_in
from .numbers import as_amount, as_count
from .session import Actor, AgentThread, LogSession, short_failure
from .source import LogSource

NAME = "Claude Code"

# Record types that can open a file, each with a key that identifies it as Claude Code's.
_BOOKKEEPING_KEYS = {
    "summary": "leafUuid",
    "file-history-snapshot": "messageId",
    "queue-operation": "sessionId",
}
_SUBAGENT_TOOLS = ("Task", "Agent")
_INTERRUPTED = "[Request interrupted by user"
# A user message that starts like this was written by Claude Code, and not by a person.
_GENERATED_PREFIXES = (
    "<local-command-",
    "<bash-",
    "<system-reminder>",
    "<task-notification>",
    "<ide_",
    "Caveat: The ",
)
_COMMAND_ARGUMENTS = re.compile("<command-args>(.*)</command-args>", re.DOTALL)
_COMMAND_NAME = re.compile("<command-name>([^<]*)</command-name>")
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (-?\d{1,9})\b")
_DENIED_BY_USER = ("The user doesn't want to ", "User rejected ")
_DENIED_BY_POLICY = re.compile(
    r"Permission (?:to use \S+ .*|for this \w+ .*)(?:was|been) (?:auto-)?denied"
    r"|Claude requested permissions? to ",
    re.DOTALL,
)
_CANCELLED = ("Sibling tool call errored", "Cancelled: parallel tool call", _INTERRUPTED)
_REPEATS_WITHIN = 100  # how many recent blocks of an answer are checked for a repeat
_SMALL_WINDOW, _LARGE_WINDOW = 200_000, 1_000_000
_SMALL_BY_DEFAULT = re.compile(r"claude-3|haiku|(?:opus|sonnet)-4(?:-[015])?(?:[-@]\d{8}|$)")

# Looking up an enum member is slow on Python 3.11, so those used in hot loops are bound once.
_MODEL = Kind.MODEL
_COMPACTION = Kind.COMPACTION


def recognises(record: JsonObject) -> bool:
    kind = as_text(record.get("type"))
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict) and any(key in record for key in ("uuid", "sessionId"))
    return _BOOKKEEPING_KEYS.get(kind) in record or ("sessionId" in record and "parentUuid" in record)


def read(records: Iterator[JsonObject], source: LogSource) -> list[LogSession]:
    reader = _ClaudeCodeReader(source)
    source.read_each(records, reader.read_record)
    if not reader.session.identity:
        return []
    reader.session.identity.append(reader.session.run.session_id)
    reader.read_subagents()
    _set_context_fill(reader.session.steps)
    return [reader.session]


class _ClaudeCodeReader:
    """Turns the records of one Claude Code session into steps."""

    def __init__(self, source: LogSource) -> None:
        self.session = LogSession(source, RunSource.CLAUDE_CODE)
        self._model_steps: dict[str, Step] = {}  # by message id: one answer takes a line for each block
        self._pending_calls: dict[str, tuple[Step, AgentThread]] = {}  # by call id, until the result
        self._seen_uuids: set[str] = set()  # a resumed session may repeat lines
        self._unclaimed_spawns: dict[int, Step] = {}  # calls whose sub-agent has not appeared yet
        self._spawn_by_agent: dict[str, Step] = {}  # the call that started each sub-agent
        self._thread_by_agent: dict[str, AgentThread] = {}
        self._thread_by_uuid: dict[str, AgentThread] = {}  # for the lines of sub-agents that have no id
        self._retries: dict[int, int] = {}  # API errors since the last answer, by the `id` of the thread
        self._compactions: dict[int, Step] = {}  # awaiting their summary, by the `id` of the thread
        self._file_thread: AgentThread | None = None  # set while reading a sub-agent's own file
        self._copied = CopiedHistory(source.path)

    def read_record(self, record: JsonObject) -> None:
        kind, session = record.get("type"), self.session
        if kind not in CONVERSATION_TYPES:
            if isinstance(parent := record.get("parentUuid"), str) and parent in self._thread_by_uuid:
                self._thread_by_uuid[as_text(record.get("uuid"))] = self._thread_by_uuid[parent]
            return
        if not session.identity:
            session.identity = [record.get("uuid") or record.get("timestamp") or record]
            session.run.release = as_text(record.get("version")) or None
            session.run.session_id = as_text(record.get("sessionId")) or None
            self._file_thread = session.main if record.get("isSidechain") and record.get("agentId") else None
        if record.get("forkedFrom"):  # a branch starts with a copy of its parent's history
            return
        if self._copied.own_id and not self._file_thread and self._copied.holds(record):
            session.run.session_id = self._copied.own_id
            return
        session.set_time(record.get("timestamp"))
        thread = self._file_thread or (
            self._subagent_thread(record) if record.get("isSidechain") else session.main
        )
        if kind == "assistant":
            self._read_assistant(thread, record)
        elif kind == "user":
            self._read_user(thread, record)
        elif record.get("subtype") == "api_error":
            self._retries[id(thread)] = self._retries.get(id(thread), 0) + 1
        elif record.get("subtype") == "compact_boundary" and self._is_new(record):
            metadata = as_object(record.get("compactMetadata"))
            sizes = {"tokens_before": metadata.get("preTokens"), "tokens_after": metadata.get("postTokens")}
            self._compactions[id(thread)] = session.add_compaction(
                thread,
                {"trigger": metadata.get("trigger")} | sizes,
                took_ms=as_amount(metadata.get("durationMs")),
            )

    def read_subagents(self) -> None:
        """Read the files of the session's sub-agents, which lie beside the log or in `SESSION/subagents`."""
        session, source = self.session, self.session.source
        path = os.path.realpath(source.path)
        names = [
            f"agent-{agent}.jsonl" for agent in self._spawn_by_agent if agent not in self._thread_by_agent
        ]
        folder = os.path.dirname(path)
        for stem in dict.fromkeys(
            [os.path.basename(path).partition(".jsonl")[0], session.run.session_id or ""]
        ):
            if re.fullmatch(r"\w[\w. -]*", stem) and not os.path.islink(os.path.join(folder, stem)):
                for subfolder, _, files in sorted(os.walk(os.path.join(folder, stem, "subagents"))):
                    names += [
                        os.path.join(subfolder, name)
                        for name in sorted(files)
                        if re.match(r"agent-.*\.jsonl", name)
                    ]
        self._file_thread = None
        for other in filter(None, map(source.open_related, names)):
            session.start_next_file()
            self._file_thread = None
            other.read_each(other.records(), self._read_subagent_record)

    def _read_subagent_record(self, record: JsonObject) -> None:
        if self._file_thread is None and record.get("type") in ("user", "assistant"):
            self.session.set_time(record.get("timestamp"))
            self._file_thread = self._subagent_thread(record)
        if self._file_thread:
            self.read_record(record)

    def _subagent_thread(self, record: JsonObject) -> AgentThread:
        """Return the thread of a sub-agent's record, which Claude Code marks as a sidechain."""
        if agent := as_text(record.get("agentId")):
            if agent not in self._thread_by_agent:
                self._thread_by_agent[agent] = AgentThread(self._find_spawn(record))
            return self._thread_by_agent[agent]
        parent = record.get("parentUuid") or record.get("logicalParentUuid")
        thread = self._thread_by_uuid.get(as_text(parent))
        if thread is None and parent and self._thread_by_uuid:  # its parent's line is missing
            thread = next(reversed(self._thread_by_uuid.values()))
        thread = self._thread_by_uuid[as_text(record.get("uuid"))] = thread or AgentThread(
            self._find_spawn(record)
        )
        return thread

    def _find_spawn(self, record: JsonObject) -> Step | None:
        """Return the call that started the sub-agent with this first record, or else the step before it."""
        step = self._spawn_by_agent.get(as_text(record.get("agentId")))
        if step is None:
            prompt = content_text(as_object(record.get("message")).get("content"))
            waiting = list(self._unclaimed_spawns.values())
            step = next(
                (candidate for candidate in waiting if as_object(candidate.input).get("prompt") == prompt),
                None,
            )
            step = step or next(
                (candidate for candidate in waiting if candidate.started_at <= self.session.now), None
            )
        if step:
            self._unclaimed_spawns.pop(step.step, None)
            return step
        earlier = (candidate for candidate in reversed(self.session.steps) if candidate.parent is None)
        return next((candidate for candidate in earlier if candidate.started_at <= self.session.now), None)

    def _is_new(self, record: JsonObject) -> bool:
        """True the first time that a record is passed, going by its `uuid`."""
        uuid = as_text(record.get("uuid"))
        is_new = not uuid or uuid not in self._seen_uuids
        self._seen_uuids.add(uuid)
        return is_new

    def _read_assistant(self, thread: AgentThread, record: JsonObject) -> None:
        session, message = self.session, record["message"]
        content = message.get("content") or ()
        if message.get("model") == "<synthetic>":  # Claude Code wrote this itself, with no model call
            if record.get("isApiErrorMessage") and self._is_new(record):
                failed = session.add_failed_request(
                    thread, as_text(record.get("error")) or "APIError", content_text(content)
                )
                failed.retries = self._retries.pop(id(thread), 0)
            return
        key = as_text(message.get("id") or record.get("requestId") or record.get("uuid"))
        if step := self._model_steps.get(key):
            if step.parent != (thread.parent and thread.parent.step):  # a copy in another agent's history
                return
            session.end_step(step)
        else:
            step = session.add_model_call(thread, message.get("model"), "anthropic")
            if key:
                self._model_steps[key] = step
            if self._retries:
                step.retries = self._retries.pop(id(thread), 0)
            if thread is session.main:
                session.run.session_id = as_text(record.get("sessionId")) or session.run.session_id
        if usage := message.get("usage"):
            cache_read = as_count(usage.get("cache_read_input_tokens"))
            cache_written = as_count(usage.get("cache_creation_input_tokens"))
            uncached = as_count(usage.get("input_tokens"))
            step.input_tokens = (
                None if uncached is None else uncached + (cache_read or 0) + (cache_written or 0)
            )
            step.cached_tokens, step.cache_write_tokens = cache_read, cache_written
            step.hour_cache_write_tokens = (cache_written and hour_cache_writes(usage)) or None
            step.output_tokens = as_count(usage.get("output_tokens"))
        if reason := message.get("stop_reason"):
            step.finish_reason = parts.finish_reason(reason)
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            self._read_block(thread, step, block)

    def _read_block(self, thread: AgentThread, step: Step, block: JsonObject) -> None:
        kind, recent = block.get("type"), step.output[-_REPEATS_WITHIN:]
        if kind == "tool_use":
            key = as_text(block.get("id"))
            if not (recent and any(isinstance(item, Step) and item.call_id == key for item in recent)):
                call = self.session.add_tool_call(thread, step, key, block.get("name"), block.get("input"))
                self._pending_calls[key] = call, thread
                if call.name in _SUBAGENT_TOOLS:
                    self._unclaimed_spawns[call.step] = call
        elif kind == "text":
            if (text := as_text(block.get("text"))) and text not in recent:
                step.output.append(text)
        elif kind == "thinking":
            step.output += [part for part in parts.reasoning(block.get("thinking")) if part not in recent]

    def _read_user(self, thread: AgentThread, record: JsonObject) -> None:
        content, blocks = record["message"].get("content") or (), []
        for block in [{"text": content}] if isinstance(content, str) else content:
            if block.get("type") == "tool_result":
                self._read_result(block, record.get("toolUseResult"))
            else:
                blocks.append(block)
        if not blocks or not self._is_new(record):
            return
        run = self.session.run
        generated = record.get("isMeta") or record.get("isCompactSummary")
        if record.get("isCompactSummary") and (compaction := self._compactions.pop(id(thread), None)):
            compaction.output = content_text(blocks) or None
        for block in blocks:
            text = content_text([block])
            typed = not generated and not text.startswith(
                (*_GENERATED_PREFIXES, _INTERRUPTED, "<command-", "[image]")
            )
            self.session.send_text(thread, Role.USER, text, typed=typed, media=media_in([block]))
            if thread is not self.session.main or generated:
                continue
            if text.startswith(_INTERRUPTED):
                run.ending = LogEnding.USER_CANCELLED
            elif (
                run.goal is None
                and (name := _COMMAND_NAME.search(text))
                and (arguments := _COMMAND_ARGUMENTS.search(text))
            ):
                is_setting = name[1] in ("/model", "/compact", "/effort", "/resume", "/add-dir", "/rename")
                run.goal = f"{name[1]} {arguments[1]}" if arguments[1].strip() and not is_setting else None

    def _read_result(self, block: JsonObject, details: object) -> None:
        if (found := self._pending_calls.pop(block["tool_use_id"], None)) is None:
            return
        (step, thread), session, text = found, self.session, content_text(block.get("content"))
        details, media = as_object(details), media_in(block.get("content"))
        if step.name in _SUBAGENT_TOOLS:
            self._unclaimed_spawns.pop(step.step, None)
            if not self._unclaimed_spawns and not any(
                call.name in _SUBAGENT_TOOLS for call, _ in self._pending_calls.values()
            ):
                self._thread_by_uuid.clear()
        if agent := as_text(details.get("agentId")):
            self._spawn_by_agent.setdefault(agent, step)
        if not block.get("is_error"):
            unfinished = details.get("backgroundTaskId") or details.get("interrupted")
            ended = not unfinished and not as_object(step.input).get("run_in_background")
            diff = diff_from_hunks(details["structuredPatch"]) if "structuredPatch" in details else None
            session.add_result(thread, step, text, exit_code=0 if ended else None, diff=diff, media=media)
            return
        message = text.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
        if message.startswith(_DENIED_BY_USER) or _DENIED_BY_POLICY.match(message[:4000]):
            session.add_refusal(
                thread, step, text, Actor.USER if message.startswith(_DENIED_BY_USER) else Actor.POLICY
            )
        elif message.startswith(_CANCELLED):
            step.outcome = StepOutcome.CANCELLED
            session.add_result(thread, step, text)
        else:
            kind = "InputValidationError" if message.startswith("InputValidationError") else "ToolError"
            if kind != "ToolError":  # the command never ran, so it verified nothing
                step.kind = Kind.TOOL
            kind = "ExitCode" if _EXIT_CODE.match(message) else kind
            session.add_result(
                thread, step, text, error=short_failure(kind, message.removeprefix(f"{kind}: ")), media=media
            )


def _set_context_fill(steps: list[Step]) -> None:
    """Set each model step's `context_fill`.

    The log does not name the context window, and most models have two sizes. In doubt, the larger is used.
    """
    windows: dict[str, int] = {}
    models = [step for step in steps if step.kind == _MODEL and "claude" in step.name]
    # Claude Code compacts by itself when the window is nearly full.
    compacted = [step.input for step in steps if step.kind == _COMPACTION and step.parent is None]
    is_small = any(
        details.get("trigger") == "auto"
        and (as_count(details.get("tokens_before")) or 0) > _SMALL_WINDOW * 0.7
        for details in compacted
    )
    for step in models:
        if step.name not in windows:
            windows[step.name] = (
                _SMALL_WINDOW if is_small or _SMALL_BY_DEFAULT.search(step.name) else _LARGE_WINDOW
            )
        if (step.input_tokens or 0) > _SMALL_WINDOW:
            windows[step.name] = _LARGE_WINDOW
    for step in models:
        if step.input_tokens is not None:
            step.context_fill = step.input_tokens / windows[step.name]
