"""The queue of alerts, with one row for each event and webhook. Times are milliseconds since the epoch."""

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
# Selects a webhook's due deliveries. Events about one failure are sent in order, because a late trigger
# would reopen an incident that a fix has resolved.
_DUE = """
    FROM deliveries AS own WHERE state = 'pending' AND due_ms <= ? AND webhook = ? AND NOT EXISTS (
        SELECT 1 FROM deliveries WHERE webhook = own.webhook AND failure = own.failure
        AND place < own.place AND state = 'pending')"""


class AlertType(OpenTerm):
    """What an alert reports."""

    RUN_FAILED = "run.failed"
    VERIFY_FINISHED = "verify.finished"


class DeliveryState(OpenTerm):
    """How far a delivery has got."""

    PENDING = "pending"
    SENT = "sent"
    GIVEN_UP = "failed"


class AlertEvent(NamedTuple):
    """Something that webhooks are told about."""

    type: AlertType
    trace_id: str  # of the run that it is about
    failure: str | None  # a hash of the failure that it reports, or shows to be fixed
    data: dict[str, Any]


class Delivery(NamedTuple):
    """One event on its way to one webhook."""

    id: str
    event: AlertEvent
    runs: int  # how many runs with the same failure it reports
    created_ms: int
    state: DeliveryState = DeliveryState.PENDING
    attempts: int = 0
    due_ms: int = 0
    problem: str | None = None  # why the last attempt failed


def now_ms() -> int:
    return time.time_ns() // 10**6


def new_delivery_id() -> str:
    """Return a new id for a delivery."""
    return "msg_" + os.urandom(12).hex()


class Deliveries:
    """The catalog's queue of alerts."""

    def __init__(self, store: Store) -> None:
        self._db, self._home = store.database, store.layout.home

    def announced(self, trace_id: str) -> list[str | None]:
        """Return a list with the failure hash of this trace's alert, or an empty list if it raised none."""
        return [row[0] for row in self._db.rows("SELECT failure FROM announced WHERE trace_id = ?", trace_id)]

    def announce(self, trace_ids: list[str], event: AlertEvent, webhooks: list[str], now: int) -> None:
        """Queue an event for each webhook, unless one of these traces has already raised an alert.

        The caller must hold a transaction.
        """
        insert = "INSERT INTO announced VALUES (?, ?) ON CONFLICT DO NOTHING"
        inserted = [self._db.change(insert, trace_id, event.failure) for trace_id in trace_ids]
        if all(inserted):
            for webhook in webhooks:
                self._enqueue(webhook, event, now)

    def ready(self, now: int) -> list[str]:
        """Return the ids of the webhooks that are not paused and have a delivery due."""
        unpaused = self._db.rows("SELECT id FROM webhooks WHERE paused_until_ms <= ?", now)
        return [webhook for [webhook] in unpaused if self._db.rows(f"SELECT 1 {_DUE} LIMIT 1", now, webhook)]

    def retries_before(self, until: int) -> bool:
        """True if a delivery that has failed, or that a pause holds back, can be tried by this time."""
        query = """
            SELECT 1 FROM deliveries JOIN webhooks ON webhooks.id = webhook WHERE state = ? AND due_ms <= ?
            AND paused_until_ms <= ? AND (attempts > 0 OR due_ms <= paused_until_ms) LIMIT 1"""
        return bool(self._db.rows(query, DeliveryState.PENDING, until, until))

    def lease(self, webhook: str, now: int) -> Delivery | None:
        """Claim the webhook's next due delivery. It is due again unless an attempt is recorded in time."""
        with self._db.transaction():
            if not self._db.rows(
                "SELECT 1 FROM webhooks WHERE id = ? AND paused_until_ms <= ?", webhook, now
            ):
                return None
            for delivery in self._read(f"{_DUE} ORDER BY due_ms, place LIMIT 1", now, webhook):
                update = (
                    "UPDATE deliveries SET attempts = attempts + 1, due_ms = ? WHERE id = ? AND attempts = ?"
                )
                if self._db.change(
                    update, now + limits.ALERT_LEASE_SECONDS * 1000, delivery.id, delivery.attempts
                ):
                    return delivery._replace(attempts=delivery.attempts + 1)
        return None

    def record_attempt(
        self,
        webhook: str,
        leased: Delivery,
        now: int,
        *,
        problem: str | None,
        retry_at: int | None,
        pause_ms: int,
    ) -> None:
        """Record the result of an attempt, and delete the webhook's expired rows.

        With no `problem`, the delivery was sent. Otherwise it is tried again at `retry_at`, or given up
        if that is None, and the webhook is sent nothing at all for `pause_ms`.
        """
        if problem is None:
            state = DeliveryState.SENT
        elif retry_at is None:
            state = DeliveryState.GIVEN_UP
        else:
            state = DeliveryState.PENDING
        with self._db.transaction():
            self._db.change(
                "UPDATE deliveries SET state = ?, due_ms = ?, problem = ? WHERE id = ? AND attempts = ?",
                state,
                retry_at or now,
                problem,
                leased.id,
                leased.attempts,
            )
            # The row is kept for a while without its data, only to rate-limit repeats of the same failure.
            if state == DeliveryState.SENT:
                self._db.change(
                    "UPDATE deliveries SET data = '' WHERE id = ? AND state = ?",
                    leased.id,
                    DeliveryState.SENT,
                )
                self._db.change("UPDATE webhooks SET delivered = delivered + 1 WHERE id = ?", webhook)
            elif pause_ms:
                pause = "UPDATE webhooks SET paused_until_ms = ? WHERE id = ? AND paused_until_ms < ?"
                self._db.change(pause, now + pause_ms, webhook, now + pause_ms)
            lifetimes_ms = {
                DeliveryState.SENT: limits.ALERT_STORM_SECONDS * 1000,
                DeliveryState.GIVEN_UP: limits.ALERT_FAILED_DAYS * _DAY_MS,
            }
            self._db.change_each(
                "DELETE FROM deliveries WHERE webhook = ? AND state = ? AND due_ms < ?",
                [(webhook, final_state, now - lifetime) for final_state, lifetime in lifetimes_ms.items()],
            )

    def forget(self, trace_ids: Iterable[str]) -> None:
        """Delete the alerts of erased runs. A pending alert that also reports other runs is kept."""
        rows = [(trace_id,) for trace_id in trace_ids]
        with self._db.transaction():
            self._db.change_each("DELETE FROM announced WHERE trace_id = ?", rows)
            with_deliveries = {row[0] for row in self._db.rows("SELECT trace_id FROM deliveries")}
            self._db.change_each(
                "DELETE FROM deliveries WHERE trace_id = ? AND (runs = 1 OR state <> 'pending')",
                [row for row in rows if row[0] in with_deliveries],
            )

    def unsent(self, webhook: str) -> list[Delivery]:
        """Return the deliveries that are pending or were given up, oldest first."""
        return self._read(
            "FROM deliveries WHERE webhook = ? AND state <> ? ORDER BY place", webhook, DeliveryState.SENT
        )

    def _enqueue(self, webhook: str, event: AlertEvent, now: int) -> None:
        """Add a delivery, or count the run in a waiting delivery that reports the same failure."""
        opens_ms = now
        latest = self._db.rows(
            "SELECT id, type, attempts, opens_ms FROM deliveries WHERE webhook = ? AND failure = ? "
            "ORDER BY place DESC LIMIT 1",
            webhook,
            event.failure,
        )
        for latest_id, latest_type, attempts, latest_opens_ms in latest:
            if latest_type != AlertType.RUN_FAILED:  # a failure that returns after a fix is sent at once
                continue
            if attempts:
                # A body that may have arrived must not change, so a repeat waits in a new delivery.
                if event.type == AlertType.RUN_FAILED:
                    opens_ms = max(now, latest_opens_ms + limits.ALERT_STORM_SECONDS * 1000)
            elif event.type == AlertType.RUN_FAILED:
                self._db.change("UPDATE deliveries SET runs = runs + 1 WHERE id = ?", latest_id)
                return
            else:  # send the waiting count of repeats now, so that it does not delay the fix's alert
                self._db.change("UPDATE deliveries SET due_ms = ? WHERE id = ?", now, latest_id)
        [[position]] = self._db.rows(
            "SELECT coalesce(max(place), 0) + 1 FROM deliveries WHERE webhook = ?", webhook
        )
        row = {
            "id": new_delivery_id(),
            "webhook": webhook,
            "place": position,
            "type": event.type,
            "trace_id": event.trace_id,
            "failure": event.failure,
            "data": encrypted_cells.encrypt_text(self._home, json.dumps(event.data)),
            "runs": 1,
            "created_ms": now,
            "opens_ms": opens_ms,
            "state": DeliveryState.PENDING,
            "attempts": 0,
            "due_ms": opens_ms,
        }
        insert = f"INSERT INTO deliveries ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        self._db.change(insert, *row.values())

    def _read(self, from_clause: str, *parameters: object) -> list[Delivery]:
        columns = "id, type, trace_id, failure, data, runs, created_ms, state, attempts, due_ms, problem"
        deliveries = []
        for row in self._db.rows(f"SELECT {columns} {from_clause}", *parameters):
            delivery_id, alert_type, trace_id, failure, cell, runs, created_ms, state, *progress = row
            data = json.loads(encrypted_cells.decrypt_text(self._home, cell) or "{}")
            event = AlertEvent(AlertType(alert_type), trace_id, failure, data)
            deliveries.append(Delivery(delivery_id, event, runs, created_ms, DeliveryState(state), *progress))
        return deliveries
