"""The queue of alerts, one row for each event and webhook. Times are milliseconds since 1970."""

import json
import os
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...config import limits
from ...model.terms import OpenTerm
from ..catalog import encrypted_cells
from ..store import Store

_DAY_MS = 86_400_000
# Events of one failure go in order, or a late trigger would reopen an incident that a fix has resolved.
_DUE = """
    FROM deliveries AS own WHERE state = 'pending' AND due_ms <= ? AND webhook = ? AND NOT EXISTS (
        SELECT 1 FROM deliveries WHERE webhook = own.webhook AND failure = own.failure
        AND place < own.place AND state = 'pending')"""


class AlertType(OpenTerm):
    """What an alert reports."""

    RUN_FAILED = "run.failed"
    VERIFY_FINISHED = "verify.finished"


FAILED_RUN, FINISHED_VERIFY = AlertType.RUN_FAILED, AlertType.VERIFY_FINISHED


class DeliveryState(OpenTerm):
    """How far a delivery has got."""

    PENDING = "pending"
    SENT = "sent"
    GIVEN_UP = "failed"


class AlertEvent(NamedTuple):
    type: AlertType
    trace_id: str  # of the run that it is about
    failure: str | None  # the one that it reports, or shows to be fixed
    data: dict[str, Any]


class Delivery(NamedTuple):
    id: str
    event: AlertEvent
    runs: int  # how many it stands for
    created_ms: int
    state: DeliveryState = DeliveryState.PENDING
    attempts: int = 0
    due_ms: int = 0
    problem: str | None = None


def now_ms() -> int:
    return time.time_ns() // 10**6


def new_id() -> str:
    return "msg_" + os.urandom(12).hex()


class Deliveries:
    def __init__(self, store: Store) -> None:
        self._db, self._home = store.database, store.layout.home

    def announced(self, trace_id: str) -> list[str | None]:
        """Empty if no event was made of this trace. Otherwise it holds that event's failure."""
        return [row[0] for row in self._db.rows("SELECT failure FROM announced WHERE trace_id = ?", trace_id)]

    def announce(self, trace_ids: list[str], event: AlertEvent, webhooks: list[str], now: int) -> None:
        """Queue an event, unless one was made of any of these traces. The caller holds a transaction."""
        insert = "INSERT INTO announced VALUES (?, ?) ON CONFLICT DO NOTHING"
        if all([self._db.change(insert, trace_id, event.failure) for trace_id in trace_ids]):  # noqa: C419
            for webhook in webhooks:
                self._queue(webhook, event, now)

    def ready(self, now: int) -> list[str]:
        """The webhooks that have something to send."""
        awake = self._db.rows("SELECT id FROM webhooks WHERE paused_until_ms <= ?", now)
        return [key for [key] in awake if self._db.rows(f"SELECT 1 {_DUE} LIMIT 1", now, key)]

    def retries_before(self, until: int) -> bool:
        """Whether an alert that has failed, or that a pause holds back, can be tried by then."""
        query = """
            SELECT 1 FROM deliveries JOIN webhooks ON webhooks.id = webhook WHERE state = ? AND due_ms <= ?
            AND paused_until_ms <= ? AND (attempts > 0 OR due_ms <= paused_until_ms) LIMIT 1"""
        return bool(self._db.rows(query, DeliveryState.PENDING, until, until))

    def lease(self, webhook: str, now: int) -> Delivery | None:
        """Take the next one that is due. Unless it is settled in time, it falls due again."""
        with self._db.transaction():
            if not self._db.rows(
                "SELECT 1 FROM webhooks WHERE id = ? AND paused_until_ms <= ?", webhook, now
            ):
                return None
            for found in self._read(f"{_DUE} ORDER BY due_ms, place LIMIT 1", now, webhook):
                update = (
                    "UPDATE deliveries SET attempts = attempts + 1, due_ms = ? WHERE id = ? AND attempts = ?"
                )
                if self._db.change(update, now + limits.ALERT_LEASE_SECONDS * 1000, found.id, found.attempts):
                    return found._replace(attempts=found.attempts + 1)
        return None

    def settle(
        self,
        webhook: str,
        leased: Delivery,
        now: int,
        *,
        problem: str | None,
        retry_at: int | None,
        pause_ms: int,
    ) -> None:
        """For `pause_ms`, the webhook gets nothing at all."""
        state = (
            DeliveryState.SENT
            if problem is None
            else DeliveryState.GIVEN_UP
            if retry_at is None
            else DeliveryState.PENDING
        )
        with self._db.transaction():
            self._db.change(
                "UPDATE deliveries SET state = ?, due_ms = ?, problem = ? WHERE id = ? AND attempts = ?",
                *(state, retry_at or now, problem, leased.id, leased.attempts),
            )
            if state == DeliveryState.SENT:  # its row stays for a while, only to hold a storm back
                self._db.change(
                    "UPDATE deliveries SET data = '' WHERE id = ? AND state = ?",
                    leased.id,
                    DeliveryState.SENT,
                )
                self._db.change("UPDATE webhooks SET delivered = delivered + 1 WHERE id = ?", webhook)
            elif pause_ms:
                pause = "UPDATE webhooks SET paused_until_ms = ? WHERE id = ? AND paused_until_ms < ?"
                self._db.change(pause, now + pause_ms, webhook, now + pause_ms)
            kept = {
                DeliveryState.SENT: limits.ALERT_STORM_SECONDS * 1000,
                DeliveryState.GIVEN_UP: limits.ALERT_FAILED_DAYS * _DAY_MS,
            }
            self._db.change_each(
                "DELETE FROM deliveries WHERE webhook = ? AND state = ? AND due_ms < ?",
                [(webhook, over, now - span) for over, span in kept.items()],
            )

    def forget(self, trace_ids: Iterable[str]) -> None:
        """For erased runs. An alert that still has to tell of other runs too is kept."""
        rows = [(trace_id,) for trace_id in trace_ids]
        with self._db.transaction():
            self._db.change_each("DELETE FROM announced WHERE trace_id = ?", rows)
            about = {row[0] for row in self._db.rows("SELECT trace_id FROM deliveries")}
            self._db.change_each(
                "DELETE FROM deliveries WHERE trace_id = ? AND (runs = 1 OR state <> 'pending')",
                [row for row in rows if row[0] in about],
            )

    def unsent(self, webhook: str) -> list[Delivery]:
        """Those that are pending or were given up, oldest first."""
        return self._read(
            "FROM deliveries WHERE webhook = ? AND state <> ? ORDER BY place", webhook, DeliveryState.SENT
        )

    def _queue(self, webhook: str, event: AlertEvent, now: int) -> None:
        opens = now
        latest = "SELECT id, type, attempts, opens_ms FROM deliveries WHERE webhook = ? AND failure = ?"
        for key, kind, attempts, opened in self._db.rows(
            f"{latest} ORDER BY place DESC LIMIT 1", webhook, event.failure
        ):
            if kind != AlertType.RUN_FAILED:  # the failure is back after a fix, which is news
                continue
            if attempts:  # a body that may have arrived never changes
                if event.type == AlertType.RUN_FAILED:
                    opens = max(now, opened + limits.ALERT_STORM_SECONDS * 1000)
            elif event.type == AlertType.RUN_FAILED:
                self._db.change("UPDATE deliveries SET runs = runs + 1 WHERE id = ?", key)
                return
            else:  # the count of a storm must not hold up the news of its fix
                self._db.change("UPDATE deliveries SET due_ms = ? WHERE id = ?", now, key)
        [[place]] = self._db.rows(
            "SELECT coalesce(max(place), 0) + 1 FROM deliveries WHERE webhook = ?", webhook
        )
        self._db.change(
            "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?, 0, ?, NULL)",
            *(new_id(), webhook, place, event.type, event.trace_id, event.failure),
            *(
                encrypted_cells.sealed(self._home, json.dumps(event.data)),
                now,
                opens,
                DeliveryState.PENDING,
                opens,
            ),
        )

    def _read(self, from_clause: str, *parameters: object) -> list[Delivery]:
        columns = "id, type, trace_id, failure, data, runs, created_ms, state, attempts, due_ms, problem"
        deliveries = []
        for row in self._db.rows(f"SELECT {columns} {from_clause}", *parameters):
            delivery_id, alert_type, trace_id, failure, cell, runs, created_ms, state, *progress = row
            data = json.loads(encrypted_cells.opened(self._home, cell) or "{}")
            event = AlertEvent(AlertType(alert_type), trace_id, failure, data)
            deliveries.append(Delivery(delivery_id, event, runs, created_ms, DeliveryState(state), *progress))
        return deliveries
