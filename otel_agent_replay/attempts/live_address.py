"""Gives a live call today's address and key, in place of the recorded address and the redacted key."""

import re
from urllib.parse import urlsplit

from ..config.dotenv import from_dotenv
from ..errors import AgentReplayError
from ..model.effect import ReadKind
from ..providers.live import aws_signature
from ..providers.registry import is_provider
from ..redact.placeholders import PLACEHOLDER
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import of_kind, read_rows
from .launch import STAND_IN_KEY
from .spec import AttemptSpec

# A line such as `NAME=secret` in a recorded file, as it looks in JSON after redaction.
_ASSIGNED_SECRET = re.compile(r"""(\w+) ?= ?\\?["']?(__REDACTED_(?:TEXT_)?\d+__)""")
_ADDRESS_SUFFIXES = ("BASE_URL", "API_BASE", "ENDPOINT", "ENDPOINT_URL", "ENDPOINT_URL_BEDROCK_RUNTIME")
# The hosts of Bedrock and Vertex AI. The region's form is strict, since `NAME.s3.amazonaws.com` is a bucket.
_CLOUD_HOSTS = re.compile(
    r"bedrock-runtime(-fips)?\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com|([a-z]+-[a-z]+\d+-)?aiplatform\.googleapis\.com"
)
_MODEL_KEY_NAMES = re.compile(r"API_KEY$|AUTH_TOKEN$|^AWS_BEARER_TOKEN_BEDROCK$")


class LiveAddresser:
    """Finds the variables that held a recorded address or key, and reads what they hold today."""

    def __init__(self, spec: AttemptSpec, sources: list[str]) -> None:
        """`sources` are the texts of today's source files."""
        self._spec, self._sources = spec, sources
        reads = of_kind(spec.target.spans_with_host, DataKind.READS)
        self._recorded_variables = {
            name: values[0]
            for _, kind, name, _, values in read_rows(reads)
            if kind == ReadKind.VARIABLE and isinstance(values[0], str)
        }
        # Each variable that held a secret, with the placeholder that stands for the secret.
        self._secrets = [
            (name, value) for name, value in self._recorded_variables.items() if PLACEHOLDER.fullmatch(value)
        ]
        self._secrets += [
            pair for span in reads for pair in _ASSIGNED_SECRET.findall(str(span.attributes.get(names.READS)))
        ]

    def addressed(self, url: str, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Return the URL and headers to send for real. Raise if a key is missing or the URL is not safe."""
        url = self._with_todays_base(url)
        self._check_destination(url)
        # An AWS signature is made again later, with today's keys.
        open_headers = aws_signature.unsigned(headers) if aws_signature.is_signed(headers) else headers
        if any(STAND_IN_KEY in value for value in (url, *open_headers.values())):
            raise AgentReplayError(
                "A live call needs the model's API key. Set its variable, such as OPENAI_API_KEY."
            )
        return self._with_keys(url), headers | {
            name: self._with_keys(value) for name, value in open_headers.items()
        }

    def _with_todays_base(self, url: str) -> str:
        for name, value in self._recorded_variables.items():
            recorded, today = value.rstrip("/"), self._spec.environment.get(name, "").rstrip("/")
            if (
                name.endswith(_ADDRESS_SUFFIXES)
                and today
                and "://" in value
                and url.startswith(f"{recorded}/")
            ):
                return today + url.removeprefix(recorded)
        return url

    def _check_destination(self, url: str) -> None:
        """Raise if only an untrusted recording names this host, since a forger could collect keys there."""
        if self._spec.plan.trusted or not self._spec.target.capabilities.has_surroundings:
            return  # the address is our own recording's, or today's code chose it
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme == "https" and (is_provider(host) or _CLOUD_HOSTS.fullmatch(host)):
            return
        origin = re.compile(re.escape(f"{parts.scheme}://{parts.netloc}") + r"(?![\w.:@-])")
        if any(map(origin.search, [*self._spec.environment.values(), *self._sources])):
            return
        variables = (
            name
            for name, value in self._recorded_variables.items()
            if origin.match(value) and name.endswith(_ADDRESS_SUFFIXES)
        )
        raise AgentReplayError(
            f"The run was recorded elsewhere, and names {parts.scheme}://{parts.hostname} as its model's "
            f"address. No key is sent there on its word: set {next(variables, 'its base URL')} to the "
            "address that you want."
        )

    def _with_keys(self, text: str) -> str:
        return PLACEHOLDER.sub(lambda found: self._key_for(found[0]), text)

    def _key_for(self, placeholder: str) -> str:
        """Return today's value of a redacted secret. An untrusted recording gets only a model's key."""
        variables = [
            name
            for name, value in self._secrets
            if value == placeholder and (self._spec.plan.trusted or _MODEL_KEY_NAMES.search(name))
        ]
        for name in variables:
            if value := self._spec.environment.get(name) or from_dotenv(name, self._spec.folder):
                return value
        wanted = " or ".join(dict.fromkeys(variables)) or "the model's API key"
        raise AgentReplayError(f"A live call needs a key, and recordings hold none. Set {wanted}.")
