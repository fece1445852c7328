"""Finds an answer for an effect that neither the recording nor an earlier attempt has. It sends no write."""

from typing import Any, NamedTuple

from ..hooks.databases.queries import sql_verb
from ..model.effect import Effect, Outcome
from ..model.kinds import Kind
from ..model.requests import AnswerSource, QueryRequest
from . import broker_client, invented
from .broker_client import Lookup, LookupKind
from .context import ReplayContext
from .continuation import is_write
from .policy import AttemptRules
from .report import ReportEvent

# A loop that waits for one of these answers to change would never end.
_MAX_ANSWERS = 2000
_BORROWED_KINDS = (
    Kind.TOOL,
    Kind.HTTP,
    Kind.PROCESS,
    Kind.QUERY,
    Kind.MCP,
    Kind.RPC,
    Kind.MAIL,
    Kind.ENQUEUE,
)
_POSTGRES_READS = ("SELECT", "WITH", "VALUES", "TABLE", "SHOW", "EXPLAIN")


class OutsideAnswer(NamedTuple):
    source: AnswerSource
    outcome: Outcome | None  # None if the hook is to perform the effect, under the guard
    lender: str | None = None  # the id of the run that it is borrowed from
    traced: dict[str, Any] | None = None  # what that run's trace says of the outcome, if it is rebuilt


class OutsideAnswers:
    """Tries another stored run, then an empty success for a write, or a real read if that is allowed."""

    def __init__(self, context: ReplayContext, rules: AttemptRules, language: str) -> None:
        self._context, self._rules, self._language = context, rules, language
        self._count = 0

    def find(self, effect: Effect, *, may_borrow: bool, is_in_tool: bool) -> OutsideAnswer | None:
        """Return the answer, having reported where it is from, or None if there is none."""
        self._count += 1
        if self._count > _MAX_ANSWERS or effect.details.get("partial"):
            return None
        rules, prepares = self._rules, invented.only_prepares(effect)
        if rules.is_unattended and is_write(effect):
            may_borrow = False  # another run's answer would hide a new write
        if may_borrow and not prepares and (borrowed := self.borrow(effect)):
            return borrowed
        # Inside a tool, only a stub can say what a write would have led to.
        may_invent = rules.captures_writes and effect.changes_world and not is_in_tool
        if may_invent or (prepares and (rules.captures_writes or rules.allow_reads or rules.is_unattended)):
            outcome = invented.empty_success(effect, self._language)
            if outcome and may_invent:
                self._note(effect, "was not sent, and was given an invented success")
            return OutsideAnswer(AnswerSource.INVENTED, outcome) if outcome else None
        if not self._is_readable(effect):
            return None
        if not rules.allow_reads:
            self._context.report.add(ReportEvent.WANTED_READ)
            return None
        return self._read(effect)

    def borrow(self, effect: Effect) -> OutsideAnswer | None:
        if not (self._rules.borrows and effect.kind in _BORROWED_KINDS):
            return None
        result = broker_client.look_up(self._context.scratch, Lookup(LookupKind.STORED, _bare(effect)))
        if "outcome" not in result:
            return None
        self._note(effect, f"was answered from another run, {result['run']}")
        return OutsideAnswer(AnswerSource.BORROWED, result["outcome"], result["run"], result.get("traced"))

    def _is_readable(self, effect: Effect) -> bool:
        """True for a read that can be made for real in a way that changes nothing."""
        if effect.kind == Kind.HTTP:
            return effect.request.get("method") in ("GET", "HEAD") and effect.sent is not None
        if effect.kind != Kind.QUERY or effect.details.get("writes"):
            return False
        request = effect.request_as(QueryRequest)
        if request["system"] == "sqlite":  # a database in memory has no name, and its content is gone
            return self._language == "python" and "db.namespace" in effect.attributes
        source = effect.source or {}
        # A cursor that is read bit by bit would have to stay open on the server.
        is_whole = request.get("limit", 1) == 1 and not {"offset", "options"} & request.keys()
        is_read = source.get("describes") or sql_verb(request["statement"]) in _POSTGRES_READS
        return "connection" in source and is_whole and bool(is_read)

    def _read(self, effect: Effect) -> OutsideAnswer | None:
        outcome = None
        if effect.request.get("system") != "sqlite":  # which the hook reads from a copy, in the overlay
            result = broker_client.look_up(self._context.scratch, Lookup(LookupKind.READ, _bare(effect)))
            if "outcome" not in result:
                self._context.report.add(ReportEvent.STOPPED, result["problem"])
                return None
            outcome = result["outcome"]
            if effect.kind == Kind.QUERY and self._language == "node":
                outcome.value = invented.for_node_postgres(outcome.value)
        self._note(effect, "was made for real, since --allow-reads is given")
        return OutsideAnswer(AnswerSource.READ, outcome)

    def _note(self, effect: Effect, what_happened: str) -> None:
        if not effect.background:
            # Only its name is used, since the rest of a request may hold a secret.
            phrase = effect.kind.traits.phrase.replace("{}", effect.name)
            self._context.note(f"{phrase[0].upper()}{phrase[1:]} {what_happened}.")


def _bare(effect: Effect) -> Effect:
    """Return an effect without its attributes, which may hold objects that the launcher cannot load."""
    return Effect(
        effect.kind,
        effect.name,
        effect.request,
        details=effect.details,
        sent=effect.sent,
        source=effect.source,
    )
