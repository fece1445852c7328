"""Decides which libraries' reads of the wall clock and of random values are recorded, and under what key.

Frameworks put timestamps and random ids into queries, requests and the state that an agent prints, so those
have to come back in a replay. Plumbing reads the same things for deadlines, jitter and log lines. It runs
differently in a replay, or not at all, and is left on the real clock.
"""

import re
from types import FrameType
from weakref import WeakKeyDictionary

from ...config.limits import LIBRARY_READS_PER_FUNCTION, LIBRARY_READS_PER_RUN
from ...wire.values.tracebacks import PACKAGE
from ..callers import PACKAGE_FOLDERS
from ..session import Session

# Modules that are left alone, each with its submodules.
_PLUMBING = frozenset(
    {
        # Event loops, workers and servers.
        *("anyio", "asgiref", "eventlet", "gevent", "tornado", "trio", "twisted", "uvloop", "zmq"),
        *("amqp", "billiard", "distributed", "filelock", "kombu", "watchdog", "watchfiles"),
        *("daphne", "granian", "gunicorn", "hypercorn", "uvicorn", "waitress", "werkzeug"),
        # Clients and drivers.
        *("aiohttp", "dns", "grpc", "h2", "httpcore", "httpcore2", "httplib2", "httpx", "httpx2"),
        *("requests", "urllib3", "websocket", "websockets", "wsproto", "backoff", "tenacity"),
        *("aiobotocore", "anthropic", "azure.core", "boto3", "botocore", "google.api_core", "google.genai"),
        *("openai", "asyncpg", "psycopg", "psycopg2", "pymongo", "pymysql"),
        # Logs, progress bars, telemetry and developers' tools.
        *("ddtrace", "langfuse", "langsmith", "logfire", "loguru", "newrelic", "posthog", "sentry_sdk"),
        *("opentelemetry", "openinference", "prometheus_client", "rich", "structlog", "tqdm"),
        *("_pytest", "coverage", "debugpy", "hypothesis", "ipykernel", "IPython", "xdist"),
        # Sign-ins and cryptography, whose draws are keys that must not be stored.
        *("authlib", "azure.identity", "Crypto", "Cryptodome", "cryptography", "ecdsa", "jwcrypto", "msal"),
        *("asyncssh", "nacl", "oauthlib", "OpenSSL", "paramiko", "pyotp", "rsa"),
    }
)
# In any other library, a module is plumbing if its name has one of these words, as `sqlalchemy.pool` has.
_PLUMBING_WORDS = frozenset(
    {
        *("pool", "pools", "connection", "connections", "transport", "retry", "retries", "heartbeat"),
        *("log", "logger", "logging", "metrics", "instrumentation", "telemetry", "tracers", "tracing"),
        *("auth", "credentials", "crypto", "csrf", "hashers", "oauth", "oauth2", "passwords", "security"),
    }
)
_NOT_PLUMBING = ("agno.metrics", "strands.telemetry.metrics")  # these make part of an agent's result
_STANDARD_MODULES = ("email.generator", "email.utils")  # they make a mail's boundary, date and id

_modules: dict[str, str] = {}  # by file: the name of its module, or "" if that is left alone
_counts: WeakKeyDictionary[Session, dict[str, int]] = WeakKeyDictionary()  # by key, with the total under ""


def library_key(session: Session, frame: FrameType) -> str | None:
    """Return the key of a read that a library's frame makes, or None if it is not to be recorded.

    The key names the module and the function, so it is the same wherever the library is installed.
    """
    code = frame.f_code
    if (module := _modules.get(code.co_filename)) is None:
        name = str(frame.f_globals.get("__name__"))
        module = _modules[code.co_filename] = name if _is_recorded(name, code.co_filename) else ""
    if not module:
        return None
    key = f"{module}.{code.co_name}"
    if (counts := _counts.get(session)) is None:
        counts = _counts[session] = {"": 0}
    # A library that polls must not use up the reads that the agent's own code may make.
    if (count := counts.get(key, 0)) >= LIBRARY_READS_PER_FUNCTION or counts[""] >= LIBRARY_READS_PER_RUN:
        return None
    counts[key] = count + 1
    counts[""] += 1
    return key


def _is_recorded(module: str, file: str) -> bool:
    if file.startswith(PACKAGE) or not any(folder in file for folder in PACKAGE_FOLDERS):
        return module in _STANDARD_MODULES
    if module in _NOT_PLUMBING:
        return True
    parts = module.split(".")
    is_listed = parts[0] in _PLUMBING or ".".join(parts[:2]) in _PLUMBING
    return not is_listed and _PLUMBING_WORDS.isdisjoint(re.split(r"[._]", module))
