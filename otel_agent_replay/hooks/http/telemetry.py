"""Uploads by other telemetry are no steps: they pass through a recording, and a replay drops them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .. import callers
from ..patches import on_import, patch
from ..session import process_session, within

_AGENTS = ("otel-otlp-exporter", "sentry.python", "logfire/")
_LANGSMITH = re.compile(r"/runs(/multipart|/batch|/[0-9a-f-]{36})?$")
_SENDERS = ("opentelemetry.exporter", "sentry_sdk.transport", "posthog.request", "langsmith._internal")

ACCEPTED = {"status": 200, "reason": "OK", "version": "HTTP/1.1"}


def is_upload(method: str, url: str, headers: Mapping[str, str]) -> bool:
    """Only the sender's own mark counts. A path alone could be the agent's business."""
    agent = headers.get("user-agent", "").lower()
    if agent.startswith("langsmith"):
        path = urlsplit(url).path
        return (method in ("POST", "PATCH") and bool(_LANGSMITH.search(path))) or path.endswith("/info")
    if "x-langfuse-sdk-name" in headers or "x_langfuse_sdk_name" in headers:
        return urlsplit(url).path.endswith(("/ingestion", "/v1/traces"))
    if agent.startswith("posthog-python"):  # its feature flags are answers that the agent acts on
        return urlsplit(url).path.rstrip("/").endswith(("/batch", "/events"))
    return any(name in agent for name in _AGENTS) or headers.get("openai-beta", "").startswith("traces=")


def is_uploading() -> bool:
    """For a connection whose request is not known yet."""
    return any(callers.module_of(frame).startswith(_SENDERS) for frame in callers.stack())


def _install_grpc(module: Any) -> None:
    def export(wrapped: Any, exporter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = process_session()
        if session is not None and not session.live:
            return exporter._result.SUCCESS
        with within(None):
            return wrapped(*args, **kwargs)

    patch(module.OTLPExporterMixin, "_export", export)


def install() -> None:
    on_import("opentelemetry.exporter.otlp.proto.grpc.exporter", _install_grpc)
