"""Sends what is due. Each webhook has a thread of its own, so that a slow one holds up no other."""

import random
import threading

from ... import config
from ...config import limits
from ...errors import AgentReplayError, warn
from ...store.alerts.deliveries import Deliveries, Delivery, now_ms
from ...store.alerts.webhooks import Webhook, Webhooks, collector_address
from ...store.layout import Layout
from ...store.store import Store
from .messages import request_for
from .post import WebhookResponse, post

_LONGEST_RETRY_AFTER = 3600
_LONGEST_REST = 30  # so that a receiver which is back soon hears of new failures
_OVERLOADED = (429, 502, 503, 504)


class AlertSender:
    def __init__(self, home: str) -> None:
        self._home = home
        self._threads: dict[str, threading.Thread] = {}
        self._stopping = threading.Event()

    def dispatch(self) -> bool:
        """Start on whatever is due, without waiting for it. Says whether anything is being sent."""
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        with Store(self._home) as store:
            ready = set(Deliveries(store).ready(now_ms())) - self._threads.keys()
            for webhook in Webhooks(store).all() if ready else ():
                if webhook.id in ready:
                    thread = threading.Thread(target=self._drain, args=(webhook,), name="alerts", daemon=True)
                    self._threads[webhook.id] = thread
                    thread.start()
        return bool(self._threads)

    def stop(self, seconds: float) -> None:
        """What is still on its way after that is sent again when its lease ends."""
        self._stopping.set()
        deadline = now_ms() + seconds * 1000
        for thread in list(self._threads.values()):
            thread.join(max(0, deadline - now_ms()) / 1000)

    def _drain(self, webhook: Webhook) -> None:
        try:
            with Store(self._home) as store:
                while not self._stopping.is_set() and send_next(store, webhook):
                    pass
        except (OSError, AgentReplayError) as error:
            warn(f"Alerts for {webhook.id} will be tried again. {error}")
            self._stopping.wait(limits.ALERT_LEASE_SECONDS)


def send_next(store: Store, webhook: Webhook) -> bool:
    """False if nothing was due."""
    queue = Deliveries(store)
    if not (delivery := queue.lease(webhook.id, now_ms())):
        return False
    answer = send(store.layout, webhook, delivery)
    wait, now = _wait_after(answer, delivery.attempts), now_ms()
    is_over = _is_final(answer, webhook) or delivery.attempts >= limits.ALERT_ATTEMPTS
    retry_at = None if is_over else now + round(wait * 1000)
    rest = round(_rest_after(answer, wait) * 1000)
    queue.settle(webhook.id, delivery, now, problem=answer.problem, retry_at=retry_at, pause_ms=rest)
    if answer.problem and is_over:
        warn(f"An alert for {webhook.id} was given up: {answer.problem}. See `agent-replay webhook list`.")
    return True


def send(layout: Layout, webhook: Webhook, delivery: Delivery) -> WebhookResponse:
    if not (webhook.url and delivery.event.data and (webhook.secret or webhook.format == "slack")):
        return WebhookResponse("its record in the catalog is damaged")
    base = (
        config.public_url() or collector_address(layout) or f"http://localhost:{config.http_port() or 4318}"
    )
    request = request_for(webhook, delivery, base, now_ms())
    return post(webhook.url, *request) if request else WebhookResponse(None)


def _is_final(answer: WebhookResponse, webhook: Webhook) -> bool:
    status = answer.status or 0
    # Slack and PagerDuty mean a refusal for good, while a team's own receiver may be put right.
    refused = webhook.format != "json" and 400 <= status < 500 and status not in (408, 429)
    return answer.problem is None or status == 410 or refused


def _wait_after(answer: WebhookResponse, attempts: int) -> float:
    """The seconds until this alert's next attempt."""
    backed_off = min(2 * 3.0 ** (attempts - 1), 6 * 3600) * random.uniform(0.8, 1.2)
    return max(backed_off, _asked_for(answer))


def _rest_after(answer: WebhookResponse, wait: float) -> float:
    """The seconds for which the receiver gets nothing, since any other alert would fare the same."""
    is_down = answer.problem and answer.status in (None, *_OVERLOADED)
    return max(min(wait, _LONGEST_REST) if is_down else 0, _asked_for(answer))


def _asked_for(answer: WebhookResponse) -> float:
    return min(answer.retry_after or 0, _LONGEST_RETRY_AFTER)
