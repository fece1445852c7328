"""Copilot CLI: `~/.copilot/session-state/SESSION/events.jsonl`."""

import re
from collections.abc import Iterator

from ...model.run import Step
from ...providers import parts
from ...providers.loose_json import Object, as_object, as_text, objects
from .numbers import as_count
from .session import LogSession, Thread, failure
from .source import LogSource
from .turns import text_of

NAME = "Copilot CLI"

_EVENT = re.compile(r"(session|user|assistant|system|tool|subagent|permission)\.\w+")
_EXIT = re.compile(r"<(?:shellId: \S+ completed|exited) with exit code (-?\d{1,9})>\s*\Z")
_USAGE = ("inputTokens", "cacheReadTokens", "outputTokens", "cacheWriteTokens")


def recognises(record: Object) -> bool:
    return bool(_EVENT.fullmatch(as_text(record.get("type")))) and isinstance(record.get("data"), dict)


def read(records: Iterator[Object], source: LogSource) -> list[LogSession]:
    reader = _Reader(source)
    source.feed(records, reader.take)
    if reader.unmetered:
        reader.session.run.gaps.append(
            f"Copilot CLI writes input tokens only when it exits, so those of {reader.unmetered:,} model "
            "call(s) are not counted. Read the log again after the session."
        )
    return [reader.session]


class _Reader:
    def __init__(self, source: LogSource) -> None:
        self.session = LogSession(source, "copilot")
        self.unmetered = 0  # calls since the last totals
        self._threads: dict[str, Thread] = {}
        self._answers: dict[int, Step] = {}  # by the hash of a call's id, which is very long
        self._calls: dict[str, tuple[Step, Thread]] = {}
        self._ended: dict[str, Step] = {}
        self._approvals: dict[str, Step] = {}
        self._instructions: dict[int, str] = {}

    def take(self, record: Object) -> None:
        session, kind = self.session, record.get("type")
        session.at(record.get("timestamp"))
        session.identity = session.identity or [record.get("id") or record]
        data = as_object(record.get("data"))
        thread = self._thread(as_text(record.get("agentId") or data.get("parentToolCallId")), data)
        match kind:
            case "session.start":
                session.run.session_id = as_text(data.get("sessionId")) or None
                session.identity.append(session.run.session_id)
                session.run.release = as_text(data.get("copilotVersion")) or None
                session.run.git_commit = as_text(as_object(data.get("context")).get("headCommit")) or None
                thread.model = as_text(data.get("selectedModel")) or thread.model
            case "session.model_change" | "session.auto_mode_resolved":
                thread.model = as_text(data.get("chosenModel") or data.get("newModel")) or thread.model
            case "system.message" if self._instructions.get(id(thread)) != data.get("content"):
                self._instructions[id(thread)] = text_of(data.get("content"))
                session.tell(thread, "system", self._instructions[id(thread)])
            case "user.message" | "system.notification":
                session.tell(thread, "user", text_of(data.get("content")), typed=kind == "user.message")
            case "assistant.message":
                self._answer(thread, data, record.get("id"))
            case "tool.execution_start":
                self._call(thread, None, data["toolCallId"], data.get("toolName"), data.get("arguments"))
            case "tool.execution_complete":
                self._result(data)
            case "permission.requested":
                asked = as_object(data.get("permissionRequest"))
                call = self._calls.get(as_text(asked.get("toolCallId") or data.get("toolCallId")))
                self._approvals[data["requestId"]] = session.approval(
                    call[0] if call else None, thread, asked
                )
            case "permission.completed" if approval := self._approvals.pop(data["requestId"], None):
                self._decide(approval, as_text(data["result"]["kind"]))
            case "session.compaction_complete":
                self._compaction(thread, data)
            case "session.error":
                session.failed_request(
                    thread, as_text(data.get("errorType")) or "APIError", as_text(data.get("message"))
                )
            case "abort" if thread is session.main:
                session.run.ending = "user_cancelled"
            case "session.shutdown" if metrics := as_object(data.get("modelMetrics")):
                session.totals = {model: _totals(used) for model, used in metrics.items()}
                self.unmetered = 0

    def _thread(self, agent: str, data: Object) -> Thread:
        if not agent:
            return self.session.main
        if agent not in self._threads:
            keys = [agent, as_text(data.get("toolCallId")), as_text(data.get("parentToolCallId"))]
            calls = [self._calls[key][0] if key in self._calls else self._ended.get(key) for key in keys]
            self._threads[agent] = Thread(next(filter(None, [*calls, *self.session.steps[-1:]]), None))
        return self._threads[agent]

    def _answer(self, thread: Thread, data: Object, event: object) -> None:
        key = hash(data.get("apiCallId") or data.get("messageId") or event or self.session.source.count)
        if (step := self._answers.get(key)) is None:
            step = self._answers[key] = self.session.model(thread, data.get("model"))
            self.unmetered += 1
        self.session.end(step)
        if (tokens := as_count(data.get("outputTokens"))) is not None:
            step.output_tokens = max(tokens, step.output_tokens or 0)
        step.output += [
            *parts.reasoning(data.get("reasoningText")),
            *filter(None, [text_of(data.get("content"))]),
        ]
        for asked in objects(data.get("toolRequests")):
            self._call(thread, step, asked["toolCallId"], asked.get("name"), asked.get("arguments"))

    def _call(self, thread: Thread, asker: Step | None, key: str, name: object, arguments: object) -> None:
        if key not in self._calls:
            arguments = parts.tool_call(key, name, arguments)["arguments"]
            self._calls[key] = self.session.call(thread, asker, key, name, arguments), thread

    def _decide(self, approval: Step, kind: str) -> None:
        decision = (
            "approved" if kind.startswith("approved") else "cancelled" if kind == "cancelled" else "denied"
        )
        actor = "user" if kind.endswith("by-user") else "policy" if decision == "denied" else None
        self.session.decide(approval, decision, actor, kind)
        if decision != "approved" and (call := self._calls.get(approval.call_id or "")):
            call[0].outcome = decision

    def _result(self, data: Object) -> None:
        if (found := self._calls.pop(data["toolCallId"], None)) is None:
            return
        (step, thread), session = found, self.session
        self._ended[data["toolCallId"]] = step
        error = as_object(data.get("error"))
        text = text_of(as_object(data.get("result")).get("content")) or as_text(
            error.get("message") or data.get("error")
        )
        if data.get("success") is not False:
            exited = _EXIT.search(text[-200:])
            step.outcome = None  # it ran, whatever was answered
            session.result(
                thread,
                step,
                text[: len(text) - len(exited[0])].rstrip("\n") if exited else text,
                exit_code=int(exited[1]) if exited else None,
            )
        elif step.outcome:
            session.result(thread, step, text)
        elif error.get("code") in ("rejected", "denied"):
            session.refuse(thread, step, text, "user" if error["code"] == "rejected" else "policy")
        else:
            session.result(thread, step, text, error=failure("ToolError", text))

    def _compaction(self, thread: Thread, data: Object) -> None:
        sizes = {
            "tokens_before": data.get("preCompactionTokens"),
            "tokens_after": data.get("postCompactionTokens"),
        }
        details = {"trigger": data.get("trigger"), **sizes, "context_window": data.get("tokenLimit")}
        failed = data.get("success") is False
        step = self.session.compaction(
            thread, details, failure("CompactionError", as_text(data.get("error"))) if failed else None
        )
        used = [
            as_count(data.get(key))
            for key in ("preCompactionTokens", "systemTokens", "toolDefinitionsTokens")
        ]
        if used[0] is not None and (window := as_count(data.get("tokenLimit"))):
            step.context_fill = sum(filter(None, used)) / window
        self.session.tell(thread, "user", as_text(data.get("summaryContent")))


def _totals(used: Object) -> list[int]:
    calls = as_count(as_object(used.get("requests")).get("count")) or 1
    if as_count(used["usage"]["inputTokens"]) is None:
        raise ValueError("not a count")
    return [*(as_count(used["usage"].get(key)) or 0 for key in _USAGE), calls]
