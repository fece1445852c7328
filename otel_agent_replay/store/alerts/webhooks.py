"""The receivers of alerts.

A mark is there while any exists. It spares `run` a look into the catalog, and shows when a catalog
was made anew without them. It holds the address of the collector that last served the store.
"""

from dataclasses import dataclass, field

from ...errors import warn
from ...model.terms import OpenTerm
from ..catalog import encrypted_cells, shared_flags
from ..layout import WEBHOOKS_FLAG, Layout
from ..store import Store


class WebhookFormat(OpenTerm):
    """The shape of the request body that a webhook's receiver expects."""

    JSON = "json"
    SLACK = "slack"
    PAGERDUTY = "pagerduty"


@dataclass(frozen=True, slots=True)
class Webhook:
    id: str
    format: WebhookFormat
    url: str = field(repr=False)
    secret: str = field(repr=False)  # for signing, or PagerDuty's routing key
    created_ms: int
    delivered: int = 0


class Webhooks:
    def __init__(self, store: Store) -> None:
        self._db, self._layout = store.database, store.layout

    def ids(self) -> list[str]:
        return [row[0] for row in self._db.rows("SELECT id FROM webhooks")]

    def all(self) -> list[Webhook]:
        query = "SELECT id, format, url, secret, created_ms, delivered FROM webhooks ORDER BY created_ms, id"
        home = self._layout.home
        return [
            Webhook(
                key,
                WebhookFormat(format),
                encrypted_cells.opened(home, url),
                encrypted_cells.opened(home, secret),
                *rest,
            )
            for key, format, url, secret, *rest in self._db.rows(query)
        ]

    def add(self, webhook: Webhook) -> None:
        url, secret = (
            encrypted_cells.sealed(self._layout.home, text) for text in (webhook.url, webhook.secret)
        )
        row = webhook.id, webhook.format, url, secret, webhook.created_ms, webhook.delivered
        with self._db.transaction():
            self._db.change("INSERT INTO webhooks VALUES (?, ?, ?, ?, ?, ?, 0)", *row)
            self._mark()

    def remove(self, webhook_id: str) -> None:
        with self._db.transaction():
            self._db.change("DELETE FROM deliveries WHERE webhook = ?", webhook_id)
            self._db.change("DELETE FROM webhooks WHERE id = ?", webhook_id)
            if not self.ids():
                shared_flags.remove(self._layout, self._db, WEBHOOKS_FLAG)

    def warn_if_lost(self) -> None:
        """Also puts a missing marker back."""
        with self._db.transaction():  # or one that is being added would look lost
            if self.ids():
                self._mark()
            elif collector_address(self._layout) is not None:
                way = (
                    "add one and remove it"
                    if self._layout.cluster
                    else f"delete {self._layout.webhooks_marker}"
                )
                warn(
                    "This store's webhooks were lost with its catalog, so no alerts are sent. "
                    f"Add them again with `agent-replay webhook add`, or to do without, {way}."
                )

    def _mark(self) -> None:
        if collector_address(self._layout) is None:
            shared_flags.put(self._layout, self._db, WEBHOOKS_FLAG, b"")


def collector_address(layout: Layout) -> str | None:
    """None where there is no webhook, and empty if no collector has served the store since there is one."""
    noted = shared_flags.content(layout, WEBHOOKS_FLAG)
    return None if noted is None else noted.decode(errors="replace")


def note_collector(layout: Layout, address: str) -> None:
    shared_flags.change(layout, WEBHOOKS_FLAG, address.encode())
