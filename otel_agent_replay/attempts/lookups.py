"""Answers an attempt's look-ups: the same call in another stored run, or a read that is made for real."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from urllib.parse import urlsplit

from ..backend.selection import open_backend
from ..config.limits import BODY_BYTES, LENDING_RUNS, MIB, REAL_READ_SECONDS
from ..edits.sources import sources
from ..errors import AgentReplayError
from ..ingest.assemble import is_own_format
from ..model.effect import Effect, End, Outcome, ReadKind
from ..model.kinds import Kind
from ..model.requests import HttpRequest
from ..model.span import Span
from ..redact import Bindings, has_placeholder
from ..redact.placeholders import ANY_PLACEHOLDER
from ..replay.broker_client import LOOKUP_PIPE, Lookup, LookupKind, LookupResult
from ..replay.compare import Comparer
from ..replay.rebuilt.comparison import arguments_difference
from ..wire.effects import RecordedEffect, read_effects, read_rows
from . import pipe_service
from .spec import AttemptSpec
from .target import target_of
from .tool_facts import ToolFacts, tools_in, tools_of

_ONE_HOP_HEADERS = ("host", "connection", "accept-encoding", "transfer-encoding", "content-length")

_Calls = dict[tuple[Kind, str], list[RecordedEffect]]  # by kind and name


class Lookups:
    """Serves the attempts at one run. The store is not opened until one of them asks."""

    def __init__(self, spec: AttemptSpec) -> None:
        self._spec = spec
        self._loaded: dict[str, _Calls] = {}
        self._lent: Counter[str] = Counter()  # how often this attempt has had each call, by its first span

    def serving(self, scratch: str) -> AbstractContextManager[None]:
        self._lent = Counter()
        return pipe_service.listening(os.path.join(scratch, LOOKUP_PIPE), self._answer)

    def _answer(self, path: str, lookup: Lookup) -> None:
        try:
            find = self._borrow if lookup.kind == LookupKind.STORED else self._read
            result = find(lookup.effect)
        except AgentReplayError as error:
            result = {"problem": str(error)}
        except Exception as error:
            result = {"problem": f"A read failed in agent-replay ({error!r}). Please report this."}
        pipe_service.reply(path, result)

    # Other runs.

    def _borrow(self, effect: Effect) -> LookupResult:
        """Return what the newest run with this call got. If it made several, they are given in turn."""
        for run_id, calls in self._other_runs():
            same = [
                each
                for each in calls.get((effect.kind, effect.name), ())
                if each.effect.details.get("server") == effect.details.get("server")
                and _is_same_call(each.effect, effect)
            ]
            if same:
                turn = min(self._lent[same[0].span.span_id], len(same) - 1)
                self._lent[same[0].span.span_id] += 1
                result = LookupResult(outcome=same[turn].outcome or Outcome(), run=run_id)
                if traced := same[turn].effect.details.get("traced"):
                    result["traced"] = traced
                return result
        return {}

    @cached_property
    def _listed(self) -> dict[str, str]:
        from ..store.query.search import Conditions

        run = self._spec.target.run
        # Only the replay of a rebuilt run can make a value of a traced result.
        where = "fidelity in ('exact', 'rebuilt')" if self._spec.plan.rebuilt else "fidelity = 'exact'"
        conditions = Conditions(agent=run.agent, where=where, limit=LENDING_RUNS)
        listed = open_backend().list_runs(conditions) if run.agent else []
        return {each.trace_id: each.id for each in listed if each.trace_id != run.trace_id}

    @cached_property
    def _own_tools(self) -> ToolFacts:
        return tools_of(self._spec.target)

    def _other_runs(self) -> Iterator[tuple[str, _Calls]]:
        for trace_id, run_id in self._listed.items():
            if trace_id not in self._loaded:
                self._loaded[trace_id] = self._load(trace_id)
            yield run_id, self._loaded[trace_id]

    def _load(self, trace_id: str) -> _Calls:
        loaded = open_backend().find_run(trace_id)
        calls: _Calls = defaultdict(list)
        # An attempt at a trusted run builds the objects that an answer names, so its answers must be trusted.
        if not (loaded and (loaded.trusted or not self._spec.plan.trusted)):
            return calls
        rebuilt = None if is_own_format(loaded.spans) else target_of(loaded, trace_id)
        spans = rebuilt.own_spans if rebuilt else loaded.spans
        rules = self._spec.plan.policy
        effects = read_effects(spans)
        withheld: set[str] = set()
        if rules and rules.is_unattended:
            tools = tools_of(rebuilt) if rebuilt else tools_in(spans)
            tools.writers |= self._own_tools.writers
            tools.hints = self._own_tools.hints | tools.hints
            tools.writers |= {name for name, reads in self._own_tools.hints.items() if not reads}
            withheld = tools.possible_writes() | _with_redacted_arguments(spans, effects)
        for each in effects:
            if (
                _has_whole_answer(each)
                and each.effect.kind != Kind.MODEL
                and each.span.span_id not in withheld
            ):
                calls[each.effect.kind, each.effect.name].append(each)
        return calls

    # Real reads.

    def _read(self, effect: Effect) -> LookupResult:
        if effect.source is None:
            return {"outcome": self._get(effect)}
        from .postgres_reader import read

        connection = effect.source["connection"]
        self._check(str(connection.get("host") or ""), connection)
        return {"outcome": Outcome(read(effect.source))}

    def _get(self, effect: Effect) -> Outcome:
        from ..wire import http

        request, sent = effect.request_as(HttpRequest), effect.sent[0] if effect.sent else {}
        method, url = request["method"], request["url"]
        assert method in ("GET", "HEAD")
        headers = {name: value for name, value in sent.items() if name not in _ONE_HOP_HEADERS}
        self._check(host := urlsplit(url).netloc.rpartition("@")[2], [url, headers])
        try:
            response = http.send(
                url,
                None,
                headers,
                method=method,
                timeout=REAL_READ_SECONDS,
                deadline=REAL_READ_SECONDS,
                max_bytes=BODY_BYTES + 1,
            )
        except http.NoHttpResponse as error:
            raise AgentReplayError(
                f"The read from {host} failed ({error.detail}). Check the network."
            ) from None
        if len(response.body) > BODY_BYTES:
            raise AgentReplayError(
                f"The read from {host} gave more than {BODY_BYTES // MIB} MiB. Fetch less."
            )
        dropped = ("connection", "transfer-encoding")
        kept = [[name, value] for name, value in response.headers.items() if name.lower() not in dropped]
        head = {"status": response.status, "reason": response.reason, "version": "HTTP/1.1", "headers": kept}
        chunks = [response.body] if response.body else []
        return Outcome(head, chunks=chunks, times=[0] * (len(chunks) + 1))

    def _check(self, host: str, credentials: object) -> None:
        """Raise if a secret is missing, or if only a recording from elsewhere names this host."""
        spec = self._spec
        if has_placeholder(str(credentials)):
            raise AgentReplayError(
                f"The read from {host} needs a secret, and recordings hold none. "
                "Set the variable that held it, or give it with --env NAME=VALUE."
            )
        if spec.plan.trusted:
            return
        texts = [
            *spec.environment.values(),
            *(each.today or "" for each in sources(spec.target.host, spec.folder)),
            *(spec.plan.policy.variables.values() if spec.plan.policy else ()),
        ]
        if not any(re.search(rf"(?<![\w.-]){re.escape(host)}(?![\w.-])", text) for text in texts):
            raise AgentReplayError(
                f"The run was recorded elsewhere, and nothing is read from {host} on its word. "
                "Give the address that you want with --env NAME=VALUE."
            )


def _with_redacted_arguments(spans: list[Span], effects: list[RecordedEffect]) -> set[str]:
    """Return the spans of the calls with a redacted argument, which are not to be lent.

    A placeholder matches any value. That is right only for one that came from a variable, as a key does.
    """
    keys = {
        found[0]
        for _, kind, _, _, values in read_rows(spans)
        if kind == ReadKind.VARIABLE
        for found in ANY_PLACEHOLDER.finditer(str(values))
    }
    return {
        each.span.span_id
        for each in effects
        if each.effect.kind != Kind.MODEL
        and any(found[0] not in keys for found in ANY_PLACEHOLDER.finditer(str(each.effect.request)))
    }


def _has_whole_answer(call: RecordedEffect) -> bool:
    if traced := call.effect.details.get("traced"):
        return bool(traced.get("known")) and not traced["error"]
    outcome = call.outcome
    return bool(outcome and outcome.end == End.COMPLETE and not outcome.error and not call.damaged)


def _is_same_call(stored: Effect, effect: Effect) -> bool:
    if "traced" in stored.details:
        return not arguments_difference(stored, effect)
    return not Comparer(Bindings()).difference(stored.request, effect.request)
