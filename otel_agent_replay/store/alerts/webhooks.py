"""The webhooks that receive alerts.

The flag `webhooks.active` is set while any webhook exists. It saves `run` from opening the catalog, and
reveals when a rebuilt catalog has lost its webhooks. Its value is the address of the collector that last
served the store.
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
    """A row of `webhooks`, with its URL and secret decrypted."""

    id: str
    format: WebhookFormat
    url: str = field(repr=False)
    secret: str = field(repr=False)  # the signing secret, or PagerDuty's routing key
    created_ms: int
    delivered: int = 0


class Webhooks:
    """The catalog's table of webhooks."""

    def __init__(self, store: Store) -> None:
        self._db, self._layout = store.database, store.layout

    def ids(self) -> list[str]:
        return [row[0] for row in self._db.rows("SELECT id FROM webhooks")]

    def all(self) -> list[Webhook]:
        query = "SELECT id, format, url, secret, created_ms, delivered FROM webhooks ORDER BY created_ms, id"
        home = self._layout.home
        return [
            Webhook(
                webhook_id,
                WebhookFormat(format),
                encrypted_cells.decrypt_text(home, url),
                encrypted_cells.decrypt_text(home, secret),
                *rest,
            )
            for webhook_id, format, url, secret, *rest in self._db.rows(query)
        ]

    def add(self, webhook: Webhook) -> None:
        url, secret = (
            encrypted_cells.encrypt_text(self._layout.home, text) for text in (webhook.url, webhook.secret)
        )
        row = webhook.id, webhook.format, url, secret, webhook.created_ms, webhook.delivered
        with self._db.transaction():
            self._db.change("INSERT INTO webhooks VALUES (?, ?, ?, ?, ?, ?, 0)", *row)
            self._set_flag()

    def remove(self, webhook_id: str) -> None:
        with self._db.transaction():
            self._db.change("DELETE FROM deliveries WHERE webhook = ?", webhook_id)
            self._db.change("DELETE FROM webhooks WHERE id = ?", webhook_id)
            if not self.ids():
                shared_flags.remove(self._layout, self._db, WEBHOOKS_FLAG)

    def warn_if_lost(self) -> None:
        """Warn if the webhooks were lost with the catalog. If only their flag is missing, set it again."""
        with self._db.transaction():  # without it, a webhook that is being added would look lost
            if self.ids():
                self._set_flag()
            elif collector_address(self._layout) is not None:
                how_to_silence = (
                    "add one and remove it"
                    if self._layout.cluster
                    else f"delete {self._layout.webhooks_marker}"
                )
                warn(
                    "This store's webhooks were lost with its catalog, so no alerts are sent. "
                    f"Add them again with `agent-replay webhook add`. To go without, {how_to_silence}."
                )

    def _set_flag(self) -> None:
        if collector_address(self._layout) is None:
            shared_flags.put(self._layout, self._db, WEBHOOKS_FLAG, b"")


def collector_address(layout: Layout) -> str | None:
    """Return the address of the collector that last served the store.

    The result is None if there is no webhook, and empty if no collector has run since the first was
    added.
    """
    value = shared_flags.content(layout, WEBHOOKS_FLAG)
    return None if value is None else value.decode(errors="replace")


def set_collector_address(layout: Layout, address: str) -> None:
    """Record a collector's address, if the store has any webhook."""
    shared_flags.update_if_set(layout, WEBHOOKS_FLAG, address.encode())
