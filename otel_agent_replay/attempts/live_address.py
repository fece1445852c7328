"""Gives a live call today's address and key, in the place of the recorded ones."""

import os
import re
from urllib.parse import urlsplit

from ..config.dotenv import from_dotenv
from ..errors import AgentReplayError
from ..providers.registry import is_provider
from ..redact.placeholders import PLACEHOLDER
from ..wire import attributes as names
from ..wire.effects import json_attribute, of_kind
from .launch import STAND_IN_KEY
from .target import ReplayTarget

_ASSIGNED = re.compile(r"""(\w+) ?= ?\\?["']?(__REDACTED_(?:TEXT_)?\d+__)""")
_ADDRESSES = ("BASE_URL", "API_BASE", "ENDPOINT")
_MODEL_KEYS = re.compile(r"API_KEY$|AUTH_TOKEN$|^AWS_BEARER_TOKEN_BEDROCK$")


class LiveAddresser:
    def __init__(self, subject: ReplayTarget, sources: list[str]) -> None:
        """`sources` are the texts of today's code."""
        self._subject, self._sources = subject, sources
        reads = of_kind([*subject.host, *(subject.loaded.spans if subject.is_hosted else ())], "reads")
        rows = [row for span in reads for row in json_attribute(span, names.READS, [])]
        self._recorded = {
            key: values[0]
            for _, kind, key, _, values in rows
            if kind == "variable" and isinstance(values[0], str)
        }
        self._holders = [
            (name, value) for name, value in self._recorded.items() if PLACEHOLDER.fullmatch(value)
        ]
        self._holders += [
            pair for span in reads for pair in _ASSIGNED.findall(str(span.attributes.get(names.READS)))
        ]

    def addressed(self, url: str, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
        for name, recorded in self._recorded.items():
            today = os.environ.get(name, "").rstrip("/")
            if (
                name.endswith(_ADDRESSES)
                and today
                and "://" in recorded
                and url.startswith(recorded.rstrip("/") + "/")
            ):
                url = today + url.removeprefix(recorded.rstrip("/"))
                break
        self._vet(url)
        if any(STAND_IN_KEY in value for value in (url, *headers.values())):
            raise AgentReplayError(
                "A live call needs the model's API key. Set its variable, such as OPENAI_API_KEY."
            )
        return self._with_keys(url), {name: self._with_keys(value) for name, value in headers.items()}

    def _vet(self, url: str) -> None:
        """A forged recording must not be able to say where a key and a prompt are sent."""
        if self._subject.loaded.trusted or self._subject.rebuilt:
            return
        parts = urlsplit(url)
        origin = re.compile(re.escape(f"{parts.scheme}://{parts.netloc}") + r"(?![\w.:@-])")
        if not (parts.scheme == "https" and is_provider(parts.hostname or "")) and not any(
            map(origin.search, [*os.environ.values(), *self._sources])
        ):
            name = next(
                (
                    name
                    for name, value in self._recorded.items()
                    if origin.match(value) and name.endswith(_ADDRESSES)
                ),
                "its base URL",
            )
            raise AgentReplayError(
                f"The run was recorded elsewhere, and names {parts.scheme}://{parts.hostname} as its model's "
                f"address. No key is sent there on its word: set {name} to the address that you want."
            )

    def _with_keys(self, text: str) -> str:
        return PLACEHOLDER.sub(lambda found: self._key(found[0]), text)

    def _key(self, placeholder: str) -> str:
        holders = [name for name, value in self._holders if value == placeholder]
        holders = [name for name in holders if self._subject.loaded.trusted or _MODEL_KEYS.search(name)]
        for name in holders:
            if value := os.environ.get(name) or from_dotenv(name):
                return value
        wanted = " or ".join(dict.fromkeys(holders)) or "the model's API key"
        raise AgentReplayError(f"A live call needs a key, and recordings hold none. Set {wanted}.")
