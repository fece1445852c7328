"""Which base URL variables are pointed at the proxy, and the addresses that they lead to."""

import os
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

from ... import config
from ...config.kinds import is_url


class _ProviderVariables(NamedTuple):
    """The variables that hold one provider's base URL, separated by spaces.

    If any of them is set, only those that are set are pointed at the proxy, since adding another could
    change which one a client obeys.
    """

    default_address: str
    usual: str  # these stand for the default address if none is set
    others: str

    def names(self) -> list[str]:
        return f"{self.usual} {self.others}".split()


# Bedrock is left out: AWS's SDKs sign the address, and refuse to send an API key without TLS.
_PROVIDERS = (
    _ProviderVariables(
        "https://api.openai.com/v1", "OPENAI_BASE_URL OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"
    ),
    _ProviderVariables(
        "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE ANTHROPIC_API_URL"
    ),
    _ProviderVariables(
        "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"
    ),
    _ProviderVariables("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_BASE_URL OLLAMA_API_BASE"),
    _ProviderVariables(
        "", "", "DEEPSEEK_BASE_URL GROQ_BASE_URL MISTRAL_BASE_URL OPENROUTER_BASE_URL XAI_BASE_URL"
    ),
)
_KEY_PREFIXES = "OPENAI AZURE_OPENAI ANTHROPIC GEMINI GOOGLE OLLAMA DEEPSEEK GROQ MISTRAL OPENROUTER XAI"
KEY_VARIABLES = (
    *(f"{name}_API_KEY" for name in _KEY_PREFIXES.split()),
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
)
_PARENT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;\0]|$)")


def known_variables() -> list[str]:
    """Return the variables that may hold a model's base URL, including those that the user has named."""
    built_in = [name for provider in _PROVIDERS for name in provider.names()]
    return [*built_in, *config.proxy_variables()]


def addresses(environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the real address of each variable to point at the proxy, and a warning for each left alone."""
    found = {name: environ[name].strip() for name in known_variables() if environ.get(name)}
    unexported = [name for name in _variables_in_dotenv() if name not in found]
    for provider in _PROVIDERS:
        if {*found, *unexported}.isdisjoint(provider.names()):
            found |= dict.fromkeys(provider.usual.split(), provider.default_address)
    problems = [
        f"{name} is set in .env, where the proxy cannot take it over. Export it." for name in unexported
    ]
    if "OLLAMA_HOST" in found:
        found["OLLAMA_HOST"] = _ollama_url(found["OLLAMA_HOST"])
    for name in [name for name, address in found.items() if not is_address(address)]:
        del found[name]
        problems.append(f"{name} is not an http or https address, so the proxy leaves it alone.")
    return found, problems


def _ollama_url(value: str) -> str:
    """Return OLLAMA_HOST as a URL. Ollama lets it leave out the scheme, the host or the port."""
    if "://" in value:
        return value
    if value == "ollama.com":
        return f"https://{value}"
    host, slash, path = value.partition("/")
    if host.startswith(":"):
        host = f"127.0.0.1{host}"
    if not re.search(r":\d+$", host):
        host += ":11434"
    return f"http://{host}{slash}{path}"


def is_address(value: object) -> bool:
    """True for an http or https URL, which may have a user name and password."""
    return isinstance(value, str) and is_url(re.sub(r"(?<=://)[^/?#]*@", "", value, count=1))


def _variables_in_dotenv() -> list[str]:
    """Return the known variables that `.env` sets.

    A dotenv loader lets the environment win, so setting a default over one of these would send the user's
    key to another provider.
    """
    if not os.path.isfile(".env"):
        return []
    from ...config.dotenv import from_dotenv

    return list(filter(from_dotenv, known_variables()))


class Routes:
    """Maps between the real addresses and the proxy's.

    Each address gets a random path prefix that nobody can guess.
    """

    def __init__(self, by_variable: dict[str, str], port: int) -> None:
        self._host = f"127.0.0.1:{port}"
        self._bases: dict[str, SplitResult] = {}  # the real addresses, by secret prefix
        self.variables: dict[str, str] = {}  # the values to give the agent
        for name, address in by_variable.items():
            base, prefix = urlsplit(address), secrets.token_hex(16)
            base = self._bases[prefix] = base._replace(path=quote(base.path, safe="/%:@+,="))
            user, at_sign, _ = base.netloc.rpartition("@")
            netloc = quote(user + at_sign, safe="%:@") + self._host
            query = quote(base.query, safe="%=&")
            self.variables[name] = SplitResult("http", netloc, f"/{prefix}{base.path}", query, "").geturl()

    def upstream(self, target: str) -> str | None:
        """Return the provider's URL for a request's target, or None if it is under none of the addresses."""
        target = target.removeprefix(f"http://{self._host}")  # as a client that obeys `http_proxy` sends it
        prefix, slash, rest = target.removeprefix("/").partition("/")
        base = self._bases.get(prefix) if target.startswith("/") else None
        path = (slash + rest).partition("?")[0]
        if base is None or "#" in target or _PARENT_SEGMENT.search(unquote(unquote(path))):
            return None
        return f"{_origin(base)}/{rest}" if f"{path}/".startswith(base.path.rstrip("/") + "/") else None

    def is_own(self, url: SplitResult) -> bool:
        """True if a URL leads to the proxy itself."""
        return url.netloc == self._host

    def proxied_url(self, url: str, location: str) -> str | None:
        """Return the proxy's URL for a redirect from `url` to `location`, or None if it leads elsewhere."""
        wanted = urljoin(url, location)
        for prefix, base in self._bases.items():
            target = f"/{prefix}{wanted.removeprefix(_origin(base))}"
            if self.upstream(target) == wanted:
                return f"http://{self._host}{target}"
        return None


def _origin(base: SplitResult) -> str:
    return f"{base.scheme}://{base.netloc.rpartition('@')[2]}"
