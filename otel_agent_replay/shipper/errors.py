"""The errors of sending to a collector, and the sentences that explain them to users."""

import ssl
from http.client import BadStatusLine

from .address import EXAMPLE


class NotSent(Exception):
    """The spans were not delivered, and the collector is unlikely to take any others just now."""


class SpansRefused(NotSent):
    """The collector will not take these particular spans, but may take others."""


def describe_unreachable(url: str, error: BaseException) -> str:
    """Explain why a request got no HTTP response."""
    # HTTP libraries wrap the cause in several exceptions that mean nothing to a user.
    for _ in range(10):
        inner = getattr(error, "reason", None)
        inner = inner if isinstance(inner, BaseException) else error.__cause__ or error.__context__
        if inner is None or isinstance(error, BadStatusLine | ssl.SSLError):
            break
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"{url} has a certificate that is not trusted ({error.verify_message.rstrip('.')}); "
            "if a private authority signed it, set AGENT_REPLAY_TLS_CA to that authority's file"
        )
    if isinstance(error, ssl.SSLError):
        return f"{url} does not speak TLS ({error.reason}); a collector with no certificate is at http://"
    if isinstance(error, BadStatusLine | ConnectionResetError | BrokenPipeError):
        return f"{url} closed the connection without an HTTP answer, as a gRPC port does, or one that needs https://"
    if isinstance(error, TimeoutError):
        return f"{url} did not answer in time"
    return f"{url} cannot be reached ({getattr(error, 'strerror', None) or error})"


def describe_denial(url: str, status: int, has_token: bool, role: str) -> str:
    """Explain a 401 or 403 response. `role` is the role of a token that would be accepted."""
    cause = "it needs a token"
    if has_token:
        cause = "the token is unknown or revoked" if status == 401 else "the token's role does not allow this"
    return (
        f"{url} refused access (HTTP {status}): {cause}. Set AGENT_REPLAY_TOKEN to one that "
        f"`agent-replay token create --role {role}` makes on the collector's machine"
    )


def describe_refusal(url: str, status: int) -> str:
    """Explain any other response that is not a collector's acknowledgement."""
    if status in (429, 502, 503, 504):
        return f"{url} is overloaded or down (HTTP {status})"
    if status in (400, 413):
        return f"{url} refused the request (HTTP {status})"
    return f"{url} does not answer as a collector does (HTTP {status})"


CHECK_COLLECTOR_ADVICE = f"Check that the collector runs, and that AGENT_REPLAY_SERVER is {EXAMPLE}."
