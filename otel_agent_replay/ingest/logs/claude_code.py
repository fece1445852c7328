"""Claude Code: `~/.claude/projects/FOLDER/SESSION.jsonl`, and its sub-agents' files."""

import os
import re
from collections.abc import Iterator

from ...model.run import Step
from ...providers import parts
from ...providers.loose_json import Object, as_object, as_text
from .edits import from_hunks
from .numbers import as_count
from .session import LogSession, Thread, failure
from .source import LogSource
from .turns import text_of

NAME = "Claude Code"

_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "messageId", "queue-operation": "sessionId"}
_SPAWNERS = ("Task", "Agent")
_INTERRUPTED = "[Request interrupted by user"
_NOT_TYPED = (
    "<local-command-",
    "<bash-",
    "<system-reminder>",
    "<task-notification>",
    "<ide_",
    "Caveat: The ",
)
_ARGUMENTS = re.compile("<command-args>(.*)</command-args>", re.DOTALL)
_COMMAND = re.compile("<command-name>([^<]*)</command-name>")
_EXIT = re.compile(r"(?:Error: )?Exit code (-?\d{1,9})\b")
_BY_USER = ("The user doesn't want to ", "User rejected ")
_BY_POLICY = re.compile(
    r"Permission (?:to use \S+ .*|for this \w+ .*)(?:was|been) (?:auto-)?denied"
    r"|Claude requested permissions? to ",
    re.DOTALL,
)
_CANCELLED = ("Sibling tool call errored", "Cancelled: parallel tool call", _INTERRUPTED)
_REPEATS_WITHIN = 100  # blocks of one answer
_SMALL, _LARGE = 200_000, 1_000_000
_SMALL_BY_DEFAULT = re.compile(r"claude-3|haiku|(?:opus|sonnet)-4(?:-[015])?(?:[-@]\d{8}|$)")


def recognises(record: Object) -> bool:
    kind = as_text(record.get("type"))
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict) and any(key in record for key in ("uuid", "sessionId"))
    return _BOOKKEEPING.get(kind) in record or ("sessionId" in record and "parentUuid" in record)


def read(records: Iterator[Object], source: LogSource) -> list[LogSession]:
    reader = _Reader(source)
    source.feed(records, reader.take)
    if not reader.session.identity:
        return []
    reader.session.identity.append(reader.session.run.session_id)
    reader.read_subagents()
    _weigh_context(reader.session.steps)
    return [reader.session]


class _Reader:
    def __init__(self, source: LogSource) -> None:
        self.session = LogSession(source, "claude-code")
        self._answers: dict[str, Step] = {}  # by message id: one answer takes a line for each block
        self._calls: dict[str, tuple[Step, Thread]] = {}  # those with no result yet
        self._seen: set[str] = set()  # a resumed session may repeat lines
        self._spawners: dict[int, Step] = {}  # those whose sub-agent has not shown up
        self._started: dict[str, Step] = {}  # by agent id
        self._agents: dict[str, Thread] = {}
        self._inline: dict[str, Thread] = {}  # by the uuid of each line of a sub-agent that has no id
        self._retries: dict[int, int] = {}
        self._only: Thread | None = None  # that of a sub-agent's own file

    def take(self, record: Object) -> None:
        kind, session = record.get("type"), self.session
        if kind not in ("assistant", "user", "system"):
            if isinstance(parent := record.get("parentUuid"), str) and parent in self._inline:
                self._inline[as_text(record.get("uuid"))] = self._inline[parent]
            return
        session.at(record.get("timestamp"))
        if not session.identity:
            session.identity = [record.get("uuid") or record.get("timestamp") or record]
            session.run.release = as_text(record.get("version")) or None
            session.run.session_id = as_text(record.get("sessionId")) or None
            self._only = session.main if record.get("isSidechain") and record.get("agentId") else None
        thread = self._only or (self._sidechain(record) if record.get("isSidechain") else session.main)
        if kind == "assistant":
            self._answer(thread, record)
        elif kind == "user":
            self._user(thread, record)
        elif record.get("subtype") == "api_error":
            self._retries[id(thread)] = self._retries.get(id(thread), 0) + 1
        elif record.get("subtype") == "compact_boundary" and self._is_new(record):
            said = as_object(record.get("compactMetadata"))
            sizes = {"tokens_before": said.get("preTokens"), "tokens_after": said.get("postTokens")}
            session.compaction(thread, {"trigger": said.get("trigger")} | sizes)

    def read_subagents(self) -> None:
        session, source = self.session, self.session.source
        path = os.path.realpath(source.path)
        names = [f"agent-{agent}.jsonl" for agent in self._started if agent not in self._agents]
        folder = os.path.dirname(path)
        for stem in dict.fromkeys(
            [os.path.basename(path).partition(".jsonl")[0], session.run.session_id or ""]
        ):
            if re.fullmatch(r"\w[\w. -]*", stem) and not os.path.islink(os.path.join(folder, stem)):
                for place, _, held in sorted(os.walk(os.path.join(folder, stem, "subagents"))):
                    names += [
                        os.path.join(place, name)
                        for name in sorted(held)
                        if re.match(r"agent-.*\.jsonl", name)
                    ]
        self._only = None
        for other in filter(None, map(source.beside, names)):
            session.next_file()
            self._only = None
            other.feed(other.records(), self._take_from_subagent)

    def _take_from_subagent(self, record: Object) -> None:
        if self._only is None and record.get("type") in ("user", "assistant"):
            self.session.at(record.get("timestamp"))
            self._only = self._sidechain(record)
        if self._only:
            self.take(record)

    def _sidechain(self, record: Object) -> Thread:
        if agent := as_text(record.get("agentId")):
            if agent not in self._agents:
                self._agents[agent] = Thread(self._spawner(record))
            return self._agents[agent]
        parent = record.get("parentUuid") or record.get("logicalParentUuid")
        thread = self._inline.get(as_text(parent))
        if thread is None and parent and self._inline:  # its parent's line is missing
            thread = next(reversed(self._inline.values()))
        thread = self._inline[as_text(record.get("uuid"))] = thread or Thread(self._spawner(record))
        return thread

    def _spawner(self, record: Object) -> Step | None:
        """The call that started the sub-agent with this first line, or else the step before it."""
        step = self._started.get(as_text(record.get("agentId")))
        if step is None:
            prompt = text_of(as_object(record.get("message")).get("content"))
            waiting = list(self._spawners.values())
            step = next((each for each in waiting if as_object(each.input).get("prompt") == prompt), None)
            step = step or next((each for each in waiting if each.started_at <= self.session.now), None)
        if step:
            self._spawners.pop(step.step, None)
            return step
        earlier = (each for each in reversed(self.session.steps) if each.parent is None)
        return next((each for each in earlier if each.started_at <= self.session.now), None)

    def _is_new(self, record: Object) -> bool:
        uuid = as_text(record.get("uuid"))
        is_new = not uuid or uuid not in self._seen
        self._seen.add(uuid)
        return is_new

    def _answer(self, thread: Thread, record: Object) -> None:
        session, message = self.session, record["message"]
        content = message.get("content") or ()
        if message.get("model") == "<synthetic>":
            if record.get("isApiErrorMessage") and self._is_new(record):
                failed = session.failed_request(
                    thread, as_text(record.get("error")) or "APIError", text_of(content)
                )
                failed.retries = self._retries.pop(id(thread), 0)
            return
        key = as_text(message.get("id") or record.get("requestId") or record.get("uuid"))
        if step := self._answers.get(key):
            if step.parent != (thread.parent and thread.parent.step):  # a copy in another agent's history
                return
            session.end(step)
        else:
            step = session.model(thread, message.get("model"), "anthropic")
            if key:
                self._answers[key] = step
            if self._retries:
                step.retries = self._retries.pop(id(thread), 0)
            if thread is session.main:
                session.run.session_id = as_text(record.get("sessionId")) or session.run.session_id
        if usage := message.get("usage"):
            read, written = (
                as_count(usage.get("cache_read_input_tokens")),
                as_count(usage.get("cache_creation_input_tokens")),
            )
            fresh = as_count(usage.get("input_tokens"))
            step.input_tokens = None if fresh is None else fresh + (read or 0) + (written or 0)
            step.cached_tokens, step.cache_write_tokens = read, written
            step.output_tokens = as_count(usage.get("output_tokens"))
        if reason := message.get("stop_reason"):
            step.finish_reason = parts.finish_reason(reason)
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            self._block(thread, step, block)

    def _block(self, thread: Thread, step: Step, block: Object) -> None:
        kind, said = block.get("type"), step.output[-_REPEATS_WITHIN:]
        if kind == "tool_use":
            key = as_text(block.get("id"))
            if not (said and any(isinstance(each, Step) and each.call_id == key for each in said)):
                call = self.session.call(thread, step, key, block.get("name"), block.get("input"))
                self._calls[key] = call, thread
                if call.name in _SPAWNERS:
                    self._spawners[call.step] = call
        elif kind == "text":
            if (text := as_text(block.get("text"))) and text not in said:
                step.output.append(text)
        elif kind == "thinking":
            step.output += [part for part in parts.reasoning(block.get("thinking")) if part not in said]

    def _user(self, thread: Thread, record: Object) -> None:
        content, texts = record["message"].get("content") or (), []
        for block in [{"text": content}] if isinstance(content, str) else content:
            if block.get("type") == "tool_result":
                self._result(block, record.get("toolUseResult"))
            else:
                texts.append(text_of([block]))
        if not texts or not self._is_new(record):
            return
        run = self.session.run
        generated = record.get("isMeta") or record.get("isCompactSummary")
        for text in texts:
            typed = not generated and not text.startswith((*_NOT_TYPED, _INTERRUPTED, "<command-", "[image]"))
            self.session.tell(thread, "user", text, typed=typed)
            if thread is not self.session.main or generated:
                continue
            if text.startswith(_INTERRUPTED):
                run.ending = "user_cancelled"
            elif run.goal is None and (name := _COMMAND.search(text)) and (given := _ARGUMENTS.search(text)):
                is_setting = name[1] in ("/model", "/compact", "/effort", "/resume", "/add-dir", "/rename")
                run.goal = f"{name[1]} {given[1]}" if given[1].strip() and not is_setting else None

    def _result(self, block: Object, details: object) -> None:
        if (found := self._calls.pop(block["tool_use_id"], None)) is None:
            return
        (step, thread), session, text = found, self.session, text_of(block.get("content"))
        details = as_object(details)
        if step.name in _SPAWNERS:
            self._spawners.pop(step.step, None)
            if not self._spawners and not any(call.name in _SPAWNERS for call, _ in self._calls.values()):
                self._inline.clear()
        if agent := as_text(details.get("agentId")):
            self._started.setdefault(agent, step)
        if not block.get("is_error"):
            unfinished = details.get("backgroundTaskId") or details.get("interrupted")
            ended = not unfinished and not as_object(step.input).get("run_in_background")
            diff = from_hunks(details["structuredPatch"]) if "structuredPatch" in details else None
            session.result(thread, step, text, exit_code=0 if ended else None, diff=diff)
            return
        plain = text.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>")
        if plain.startswith(_BY_USER) or _BY_POLICY.match(plain[:4000]):
            session.refuse(thread, step, text, "user" if plain.startswith(_BY_USER) else "policy")
        elif plain.startswith(_CANCELLED):
            step.outcome = "cancelled"
            session.result(thread, step, text)
        else:
            kind = "InputValidationError" if plain.startswith("InputValidationError") else "ToolError"
            if kind != "ToolError":
                step.kind = "tool"
            kind = "ExitCode" if _EXIT.match(plain) else kind
            session.result(thread, step, text, error=failure(kind, plain.removeprefix(f"{kind}: ")))


def _weigh_context(steps: list[Step]) -> None:
    """The log names no window, and most models have two. In doubt the larger one counts."""
    windows: dict[str, int] = {}
    models = [step for step in steps if step.kind == "model" and step.name.startswith("claude")]
    # Claude Code compacts by itself when the window is nearly full.
    compacted = [step.input for step in steps if step.kind == "compaction" and step.parent is None]
    is_small = any(
        each.get("trigger") == "auto" and (as_count(each.get("tokens_before")) or 0) > _SMALL * 0.7
        for each in compacted
    )
    for step in models:
        if step.name not in windows:
            windows[step.name] = _SMALL if is_small or _SMALL_BY_DEFAULT.search(step.name) else _LARGE
        if (step.input_tokens or 0) > _SMALL:
            windows[step.name] = _LARGE
    for step in models:
        if step.input_tokens is not None:
            step.context_fill = step.input_tokens / windows[step.name]
