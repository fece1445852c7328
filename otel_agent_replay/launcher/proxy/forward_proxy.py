"""The proxy as `http_proxy`: the variables that lead a command to it, and the user's own that it obeys."""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

_USER = "agent-replay"
_SCHEMES = ("http", "https")


class ForwardProxy:
    """Who may send requests for any address through the proxy, and where those go next."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.password = secrets.token_hex(16)

        def setting(name: str) -> str:
            return environ.get(name, environ.get(name.upper(), "")).strip()

        self._proxies = {scheme: setting(f"{scheme}_proxy") or setting("all_proxy") for scheme in _SCHEMES}
        self._exempt = setting("no_proxy").lower().replace(",", " ").split()

    @property
    def can_obey_user(self) -> bool:
        """False if the user's own proxy is of a kind that this one cannot pass requests to, such as SOCKS."""
        return all(_parsed(address) for address in self._proxies.values() if address)

    def take_over(self, environment: dict[str, str], port: int) -> None:
        """Change `environment` so that requests for every host come to the proxy."""
        address = f"http://{_USER}:{self.password}@127.0.0.1:{port}"
        for name in "no_proxy", "NO_PROXY":
            environment.pop(name, None)
        for name in "http_proxy", "https_proxy":
            environment[name] = environment[name.upper()] = address
        for name in environment.keys() & {"all_proxy", "ALL_PROXY"}:
            environment[name] = address

    def leave_alone(self, environment: dict[str, str]) -> None:
        """Change `environment` only so that model calls reach us, which the user's proxy could not."""
        exempt = "*" if self._exempt == ["*"] else ",".join([*self._exempt, "127.0.0.1"])
        environment["no_proxy"] = environment["NO_PROXY"] = exempt

    def admits(self, authorization: str) -> bool:
        """True if a `Proxy-Authorization` header holds the password."""
        expected = base64.b64encode(f"{_USER}:{self.password}".encode())
        return secrets.compare_digest(authorization.rpartition(" ")[2].encode(), expected)

    def next_proxy(self, url: SplitResult) -> SplitResult | None:
        """Return the user's own proxy for a URL, or None if the command would have connected directly."""
        address = self._proxies[url.scheme]
        is_exempt = any(_exempts(entry, url) for entry in self._exempt)
        return _parsed(address) if address and not is_exempt else None


def is_loopback(url: SplitResult) -> bool:
    with suppress(ValueError):
        address = ip_address(url.hostname or "")
        return address.is_loopback or address.is_unspecified
    return url.hostname == "localhost"


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def web_address(text: str) -> SplitResult | None:
    """Parse an http or https URL, or return None if it is none."""
    with suppress(ValueError):  # as for a port that is no number, or a name with an empty label
        url = urlsplit(text)
        if url.scheme in _SCHEMES and url.hostname and url.hostname.encode("idna") and port_of(url):
            return url
    return None


def _parsed(proxy: str) -> SplitResult | None:
    return web_address(proxy if "://" in proxy else f"http://{proxy}")


def _exempts(entry: str, url: SplitResult) -> bool:
    """True if an entry of `no_proxy` covers a URL: `*`, a network, or a domain with or without a port."""
    host = url.hostname or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = entry.removesuffix(f":{port_of(url)}").lstrip("*.").strip("[]")
    return entry == "*" or f".{host}".endswith(f".{domain}")
