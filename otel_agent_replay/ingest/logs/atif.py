"""Reads ATIF, Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from contextlib import suppress

from ...config.limits import SUB_AGENT_DEPTH
from ...errors import AgentReplayError
from ...model.message import Role, ToolDefinition
from ...model.run import RunSource, Step
from ...providers import parts
from ...providers.anthropic_messages import hour_cache_writes
from ...providers.loose_json import JsonObject, as_object, as_text, objects
from ...providers.openai_chat import tool_definition
from .messages import content_text, media_in
from .numbers import as_amount, as_count
from .session import AgentThread, LogSession
from .source import LogSource

NAME = "ATIF"

_UNKNOWN_SOURCE = "Steps whose `source` is not agent, user or system were not counted as model calls."


def recognises(record: JsonObject) -> bool:
    return as_text(record.get("schema_version")).upper().startswith("ATIF") and isinstance(
        record.get("steps"), list
    )


def read(records: Iterator[JsonObject], source: LogSource) -> list[LogSession]:
    sessions = []

    def read_record(document: JsonObject) -> None:
        agent, steps = as_object(document.get("agent")), objects(document["steps"])
        session = LogSession(source, RunSource.ATIF, as_text(agent.get("name")) or None)
        session.run.session_id = as_text(document.get("session_id")) or None
        session.run.release = as_text(agent.get("version")) or None
        # Producers reuse session ids, so the steps up to the first answer are part of the identity too.
        first_answer = next(
            (index for index, step in enumerate(steps) if step.get("source") == "agent"), len(steps)
        )
        opening = steps[: first_answer + 1] if session.run.session_id else steps
        opening_content = [
            [step.get(key) for key in ("message", "timestamp", "tool_calls")] for step in opening
        ]
        session.identity = [session.run.session_id, document.get("trajectory_id"), opening_content]
        _TrajectoryReader(session, session.main, source, depth=0).read(document)
        sessions.append(session)

    source.read_each(filter(recognises, records), read_record)
    return sessions


class _TrajectoryReader:
    """Reads one agent's trajectory into a thread, with its continuation files and its sub-agents."""

    def __init__(self, session: LogSession, thread: AgentThread, file: LogSource, depth: int) -> None:
        self._session, self._thread, self._file, self._depth = session, thread, file, depth
        self._embedded: dict[str, JsonObject] = {}  # sub-agents' trajectories that are not read yet
        self._tools: list[ToolDefinition] | None = None

    def read(self, document: JsonObject | None) -> None:
        while document:
            agent = as_object(document.get("agent"))
            self._thread.model = as_text(agent.get("model_name")) or self._thread.model
            self._tools = [tool_definition(tool) for tool in objects(agent.get("tool_definitions"))] or None
            for index, child in enumerate(objects(document.get("subagent_trajectories"))):
                self._embedded[str(child.get("trajectory_id") or child.get("session_id") or index)] = child
            for step in objects(document.get("steps")):
                # The file is a single record, so steps and results are counted to show that it has grown.
                results = objects(as_object(step.get("observation")).get("results"))
                self._session.source.count += 1 + len(results)
                if not step.get("is_copied_context"):
                    self._read_step(step)
            self._file, document = self._open_reference(document.get("continued_trajectory_ref"))
        for child in self._embedded.values():
            self._read_subagent(next(reversed(self._session.steps), None), self._file, child)

    def _open_reference(self, name: object) -> tuple[LogSource, JsonObject | None]:
        """Return the file that a trajectory refers to, and its document. If it cannot be read, add a gap."""
        if not as_text(name):
            return self._file, None
        with suppress(AgentReplayError):
            file = self._session.source.open_related(as_text(name), self._file)
            if file and (document := next(filter(recognises, file.records()), None)):
                return file, document
        self._session.run.gaps.append(
            f"The log refers to {as_text(name)[:200]!r}, which was not read: only a trajectory within the "
            "log's own folder is, and only once."
        )
        return self._file, None

    def _read_subagent(self, parent: Step | None, file: LogSource, document: JsonObject) -> None:
        if self._depth < SUB_AGENT_DEPTH:
            _TrajectoryReader(self._session, AgentThread(parent), file, self._depth + 1).read(document)
        else:
            self._session.run.gaps.append(
                f"Sub-agents more than {SUB_AGENT_DEPTH} levels deep were left out."
            )

    def _read_step(self, step: JsonObject) -> None:
        session, thread = self._session, self._thread
        session.set_time(step.get("timestamp"))
        text, media = content_text(step.get("message")), media_in(step.get("message"))
        results = objects(as_object(step.get("observation")).get("results"))
        context_management = as_object(
            as_object(step.get("extra")).get("context_management") or step.get("context_management")
        )
        calls: list[Step] = []
        owner = None
        speaker = as_text(step.get("source")).strip().lower()
        if speaker not in ("agent", "user", "system") and _UNKNOWN_SOURCE not in session.run.gaps:
            session.run.gaps.append(_UNKNOWN_SOURCE)
        if speaker == "agent":
            owner = None if as_count(step.get("llm_call_count")) == 0 else self._add_model_step(step, text)
            if owner:
                owner.output += media
            for call in objects(step.get("tool_calls")):
                part = parts.tool_call(
                    call.get("tool_call_id"), call.get("function_name"), call.get("arguments")
                )
                calls.append(
                    session.add_tool_call(thread, owner, part["id"], part["name"], part["arguments"])
                )
        elif context_management.get("type") == "compaction":
            summary = "\n".join(content_text(result.get("content")) for result in results).strip() or text
            owner = session.add_compaction(
                thread, {"trigger": context_management.get("trigger")}, summary=summary
            )
        else:
            is_user = speaker == "user"
            session.send_text(thread, Role.USER if is_user else Role.SYSTEM, text, typed=is_user, media=media)
        self._read_results(results, calls, owner)

    def _add_model_step(self, record: JsonObject, text: str) -> Step:
        step = self._session.add_model_call(self._thread, record.get("model_name"))
        metrics = as_object(record.get("metrics"))
        step.output += [*parts.reasoning(record.get("reasoning_content")), *filter(None, [text])]
        step.tools = self._tools
        step.input_tokens = as_count(metrics.get("prompt_tokens"))
        step.output_tokens = as_count(metrics.get("completion_tokens"))
        step.cached_tokens = as_count(metrics.get("cached_tokens"))
        step.cost_usd = as_amount(metrics.get("cost_usd"))
        step.cache_write_tokens = as_count(as_object(metrics.get("extra")).get("cache_creation_input_tokens"))
        step.hour_cache_write_tokens = hour_cache_writes(as_object(metrics.get("extra"))) or None
        step.latency_ms = step.latency_ms or None
        if (calls := as_count(record.get("llm_call_count")) or 1) > 1:
            self._session.run.model_calls += calls - 1
            step.settings = {"llm_call_count": calls}
        return step

    def _read_results(self, results: list[JsonObject], calls: list[Step], owner: Step | None) -> None:
        """Give each result to its call, and read the sub-agents that it refers to.

        Results without ids are matched by position. A single result for several calls, as from a terminal,
        goes to the last call.
        """
        session, by_id = self._session, {call.call_id: call for call in calls}
        answered_ids = {as_text(result.get("source_call_id")) for result in results}
        unmatched_calls = [call for call in calls if call.call_id not in answered_ids]
        results_without_id = sum(not result.get("source_call_id") for result in results)
        while results_without_id and len(unmatched_calls) > results_without_id:
            session.add_result(self._thread, unmatched_calls.pop(0), "")
        for result in results:
            key = as_text(result.get("source_call_id"))
            if key:
                call = by_id.pop(key, None)
            elif unmatched_calls:
                call = unmatched_calls.pop(0)
            else:
                call = None
            for reference in objects(result.get("subagent_trajectory_ref")):
                child = self._embedded.pop(
                    str(reference.get("trajectory_id") or reference.get("session_id")), None
                )
                file, child = (
                    (self._file, child) if child else self._open_reference(reference.get("trajectory_path"))
                )
                if child:
                    self._read_subagent(call or owner or next(reversed(session.steps), None), file, child)
            text, media = content_text(result.get("content")), media_in(result.get("content"))
            if call:
                session.add_result(self._thread, call, text, media=media)
                call.latency_ms = call.latency_ms or None
            else:
                session.send_text(self._thread, Role.USER, text, media=media)
