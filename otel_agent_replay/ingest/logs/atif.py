"""ATIF, the Agent Trajectory Interchange Format of Harbor."""

from collections.abc import Iterator
from contextlib import suppress

from ...config.limits import SUB_AGENT_DEPTH
from ...errors import AgentReplayError
from ...model.run import Step
from ...providers import parts
from ...providers.loose_json import Object, as_object, as_text, objects
from ...providers.openai_chat import tool_definition
from .numbers import amount, as_count
from .session import LogSession, Thread
from .source import LogSource
from .turns import text_of

NAME = "ATIF"

_UNKNOWN_SOURCE = "Steps whose `source` is not agent, user or system were not counted as model calls."


def recognises(record: Object) -> bool:
    return as_text(record.get("schema_version")).upper().startswith("ATIF") and isinstance(
        record.get("steps"), list
    )


def read(records: Iterator[Object], source: LogSource) -> list[LogSession]:
    sessions = []

    def take(document: Object) -> None:
        agent, steps = as_object(document.get("agent")), objects(document["steps"])
        session = LogSession(source, "atif", as_text(agent.get("name")) or None)
        session.run.session_id = as_text(document.get("session_id")) or None
        session.run.release = as_text(agent.get("version")) or None
        # Producers reuse session ids, so the first answer counts too.
        first = next((at for at, step in enumerate(steps) if step.get("source") == "agent"), len(steps))
        opening = steps[: first + 1] if session.run.session_id else steps
        said = [[step.get(key) for key in ("message", "timestamp", "tool_calls")] for step in opening]
        session.identity = [session.run.session_id, document.get("trajectory_id"), said]
        _Trajectory(session, session.main, source, 0).read(document)
        sessions.append(session)

    source.feed(filter(recognises, records), take)
    return sessions


class _Trajectory:
    def __init__(self, session: LogSession, thread: Thread, file: LogSource, depth: int) -> None:
        self._session, self._thread, self._file, self._depth = session, thread, file, depth
        self._embedded: dict[str, Object] = {}
        self._tools: list[Object] | None = None

    def read(self, document: Object | None) -> None:
        while document:
            agent = as_object(document.get("agent"))
            self._thread.model = as_text(agent.get("model_name")) or self._thread.model
            self._tools = [tool_definition(tool) for tool in objects(agent.get("tool_definitions"))] or None
            for at, child in enumerate(objects(document.get("subagent_trajectories"))):
                self._embedded[str(child.get("trajectory_id") or child.get("session_id") or at)] = child
            for step in objects(document.get("steps")):
                self._session.source.count += 1 + len(
                    objects(as_object(step.get("observation")).get("results"))
                )
                if not step.get("is_copied_context"):
                    self._step(step)
            self._file, document = self._follow(document.get("continued_trajectory_ref"))
        for child in self._embedded.values():
            self._descend(next(reversed(self._session.steps), None), self._file, child)

    def _follow(self, name: object) -> tuple[LogSource, Object | None]:
        if not as_text(name):
            return self._file, None
        with suppress(AgentReplayError):
            file = self._session.source.beside(as_text(name), self._file)
            if file and (document := next(filter(recognises, file.records()), None)):
                return file, document
        self._session.run.gaps.append(
            f"The log refers to {as_text(name)[:200]!r}, which was not read: only a trajectory within the "
            "log's own folder is, and only once."
        )
        return self._file, None

    def _descend(self, parent: Step | None, file: LogSource, document: Object) -> None:
        if self._depth < SUB_AGENT_DEPTH:
            _Trajectory(self._session, Thread(parent), file, self._depth + 1).read(document)
        else:
            self._session.run.gaps.append(
                f"Sub-agents more than {SUB_AGENT_DEPTH} levels deep were left out."
            )

    def _step(self, step: Object) -> None:
        session, thread = self._session, self._thread
        session.at(step.get("timestamp"))
        text, results = (
            text_of(step.get("message")),
            objects(as_object(step.get("observation")).get("results")),
        )
        managed = as_object(
            as_object(step.get("extra")).get("context_management") or step.get("context_management")
        )
        calls: list[Step] = []
        holder = None
        speaker = as_text(step.get("source")).strip().lower()
        if speaker not in ("agent", "user", "system") and _UNKNOWN_SOURCE not in session.run.gaps:
            session.run.gaps.append(_UNKNOWN_SOURCE)
        if speaker == "agent":
            holder = None if as_count(step.get("llm_call_count")) == 0 else self._answer(step, text)
            for call in objects(step.get("tool_calls")):
                asked = parts.tool_call(
                    call.get("tool_call_id"), call.get("function_name"), call.get("arguments")
                )
                calls.append(session.call(thread, holder, asked["id"], asked["name"], asked["arguments"]))
        elif managed.get("type") == "compaction":
            holder = session.compaction(thread, {"trigger": managed.get("trigger")})
        else:
            is_user = speaker == "user"
            session.tell(thread, "user" if is_user else "system", text, typed=is_user)
        self._observe(results, calls, holder)

    def _answer(self, said: Object, text: str) -> Step:
        step, metrics = (
            self._session.model(self._thread, said.get("model_name")),
            as_object(said.get("metrics")),
        )
        step.output += [*parts.reasoning(said.get("reasoning_content")), *filter(None, [text])]
        step.tools = self._tools
        step.input_tokens, step.output_tokens = (
            as_count(metrics.get("prompt_tokens")),
            as_count(metrics.get("completion_tokens")),
        )
        step.cached_tokens, step.cost_usd = (
            as_count(metrics.get("cached_tokens")),
            amount(metrics.get("cost_usd")),
        )
        step.cache_write_tokens = as_count(as_object(metrics.get("extra")).get("cache_creation_input_tokens"))
        step.latency_ms = step.latency_ms or None
        if (calls := as_count(said.get("llm_call_count")) or 1) > 1:
            self._session.run.model_calls += calls - 1
            step.settings = {"llm_call_count": calls}
        return step

    def _observe(self, results: list[Object], calls: list[Step], holder: Step | None) -> None:
        """Results without ids go by position. One for several calls, as from a terminal, is the last's."""
        session, by_id = self._session, {call.call_id: call for call in calls}
        named = {as_text(result.get("source_call_id")) for result in results}
        loose = [call for call in calls if call.call_id not in named]
        unnamed = sum(not result.get("source_call_id") for result in results)
        while unnamed and len(loose) > unnamed:
            session.result(self._thread, loose.pop(0), "")
        for result in results:
            key = as_text(result.get("source_call_id"))
            call = by_id.pop(key, None) if key else loose.pop(0) if loose else None
            for reference in objects(result.get("subagent_trajectory_ref")):
                child = self._embedded.pop(
                    str(reference.get("trajectory_id") or reference.get("session_id")), None
                )
                file, child = (self._file, child) if child else self._follow(reference.get("trajectory_path"))
                if child:
                    self._descend(call or holder or next(reversed(session.steps), None), file, child)
            if call:
                session.result(self._thread, call, text_of(result.get("content")))
                call.latency_ms = call.latency_ms or None
            else:
                session.tell(self._thread, "user", text_of(result.get("content")))
