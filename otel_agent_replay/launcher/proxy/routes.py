"""Which variables lead through the proxy, and the only addresses that it forwards to."""

import os
import re
import secrets
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

from ... import config
from ...config.kinds import is_url

# A provider's own address, the variables that get it, and others. If any is set, only those that are set
# are taken over, since adding one could change which of them a client obeys.
# Bedrock is left out: AWS's SDKs sign the address, and refuse to send an API key without TLS.
_PROVIDERS = (
    ("https://api.openai.com/v1", "OPENAI_BASE_URL OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"),
    ("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE ANTHROPIC_API_URL"),
    ("https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    ("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_BASE_URL OLLAMA_API_BASE"),
    ("", "", "DEEPSEEK_BASE_URL GROQ_BASE_URL MISTRAL_BASE_URL OPENROUTER_BASE_URL XAI_BASE_URL"),
)
_KEYED = "OPENAI AZURE_OPENAI ANTHROPIC GEMINI GOOGLE OLLAMA DEEPSEEK GROQ MISTRAL OPENROUTER XAI"
KEYS = (*(f"{name}_API_KEY" for name in _KEYED.split()), "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK")
_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;\0]|$)")


def known_variables() -> list[str]:
    built_in = [name for _, usual, others in _PROVIDERS for name in f"{usual} {others}".split()]
    return [*built_in, *config.proxy_variables()]


def addresses(environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Where each variable leads without the proxy, and a sentence for each that is left alone."""
    found = {name: environ[name].strip() for name in known_variables() if environ.get(name)}
    unexported = [name for name in _in_dotenv() if name not in found]
    for address, usual, others in _PROVIDERS:
        if {*found, *unexported}.isdisjoint(f"{usual} {others}".split()):
            found |= dict.fromkeys(usual.split(), address)
    problems = [
        f"{name} is set in .env, where the proxy cannot take it over. Export it." for name in unexported
    ]
    if "://" not in (ollama := found.get("OLLAMA_HOST", "://")):
        host, slash, path = ollama.partition("/")
        host = "127.0.0.1" * host.startswith(":") + host + ":11434" * (not re.search(r":\d+$", host))
        found["OLLAMA_HOST"] = (
            f"https://{ollama}" if ollama == "ollama.com" else f"http://{host}{slash}{path}"
        )
    for name in [name for name, address in found.items() if not is_address(address)]:
        del found[name]
        problems.append(f"{name} is not an http or https address, so the proxy leaves it alone.")
    return found, problems


def is_address(given: object) -> bool:
    return isinstance(given, str) and is_url(re.sub(r"(?<=://)[^/?#]*@", "", given, count=1))


def _in_dotenv() -> list[str]:
    """A loader lets the environment win, so a default of ours would send the key to another provider."""
    if not os.path.isfile(".env"):
        return []
    from ...config.dotenv import from_dotenv

    return list(filter(from_dotenv, known_variables()))


class Routes:
    """Each address has a path of its own that nobody can guess, and nothing else is served."""

    def __init__(self, by_variable: dict[str, str], port: int) -> None:
        self._host = f"127.0.0.1:{port}"
        self._bases: dict[str, SplitResult] = {}
        self.variables: dict[str, str] = {}
        for name, address in by_variable.items():
            base, prefix = urlsplit(address), secrets.token_hex(16)
            base = self._bases[prefix] = base._replace(path=quote(base.path, safe="/%:@+,="))
            user = quote("".join(base.netloc.rpartition("@")[:2]), safe="%:@")
            local = "http", user + self._host, f"/{prefix}{base.path}", quote(base.query, safe="%=&"), ""
            self.variables[name] = SplitResult(*local).geturl()

    def upstream(self, target: str) -> str | None:
        """The provider's URL for a request's target, if that lies under one of the addresses."""
        prefix, slash, rest = target.removeprefix("/").partition("/")
        base = self._bases.get(prefix) if target.startswith("/") else None
        path = (slash + rest).partition("?")[0]
        if base is None or "#" in target or _CLIMBS.search(unquote(unquote(path))):
            return None
        return f"{_origin(base)}/{rest}" if f"{path}/".startswith(base.path.rstrip("/") + "/") else None

    def local(self, url: str, location: str) -> str | None:
        """A redirect's target as an address of the proxy, if it has one."""
        wanted = urljoin(url, location)
        for prefix, base in self._bases.items():
            target = f"/{prefix}{wanted.removeprefix(_origin(base))}"
            if self.upstream(target) == wanted:
                return f"http://{self._host}{target}"
        return None


def _origin(base: SplitResult) -> str:
    return f"{base.scheme}://{base.netloc.rpartition('@')[2]}"
