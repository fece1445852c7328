"""The reasons for refusing a request, each with its HTTP status and gRPC code."""

from dataclasses import dataclass
from typing import Any

from google.rpc import code_pb2, error_details_pb2, status_pb2

from otel_agent_replay.config import limits

RETRY_SECONDS = 1


@dataclass(frozen=True, slots=True)
class RefusalReason:
    """One reason for refusing a request."""

    name: str  # the `outcome` label in the metrics
    http_status: int
    code: int  # gRPC's

    @property
    def retryable(self) -> bool:
        return self.http_status == 503


MALFORMED = RefusalReason("malformed", 400, code_pb2.INVALID_ARGUMENT)
UNAUTHENTICATED = RefusalReason("unauthenticated", 401, code_pb2.UNAUTHENTICATED)
FORBIDDEN = RefusalReason("forbidden", 403, code_pb2.PERMISSION_DENIED)
NOT_FOUND = RefusalReason("not_found", 404, code_pb2.NOT_FOUND)
WRONG_METHOD = RefusalReason("wrong_method", 405, code_pb2.UNIMPLEMENTED)
TOO_LARGE = RefusalReason("too_large", 413, code_pb2.RESOURCE_EXHAUSTED)
UNSUPPORTED = RefusalReason("unsupported", 415, code_pb2.INVALID_ARGUMENT)
# Exporters drop their spans after a 408 or a 500, so every temporary failure is a 503.
TOO_SLOW = RefusalReason("too_slow", 503, code_pb2.UNAVAILABLE)
OVERLOADED = RefusalReason("overloaded", 503, code_pb2.UNAVAILABLE)
TOKENS_UNREADABLE = RefusalReason("tokens_unreadable", 503, code_pb2.UNAVAILABLE)
NOT_STORED = RefusalReason("not_stored", 503, code_pb2.UNAVAILABLE)


class Refusal(Exception):
    """Raised to refuse a request. Its message is sent to the client."""

    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def status(self) -> Any:
        """Return it as a `google.rpc.Status` message."""
        status = status_pb2.Status(code=self.reason.code, message=str(self))
        if self.reason.retryable:
            status.details.add().Pack(retry_info())
        elif self.reason is MALFORMED:
            status.details.add().Pack(
                error_details_pb2.BadRequest(field_violations=[{"description": str(self)}])
            )
        return status


def retry_info() -> Any:
    """Return the `google.rpc.RetryInfo` message that tells an exporter how long to wait."""
    return error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS})


def too_large() -> Refusal:
    return Refusal(
        TOO_LARGE,
        f"The request is over {limits.REQUEST_BYTES // limits.MIB} MiB, compressed or not. "
        "Send smaller batches: OTEL_BSP_MAX_EXPORT_BATCH_SIZE sets their size.",
    )


def too_many_values() -> Refusal:
    return Refusal(
        TOO_LARGE,
        f"One span or log record holds over {limits.SPAN_VALUES:,} values. Leave its largest list out, "
        "which is most often one of embeddings.",
    )


def too_slow() -> Refusal:
    return Refusal(TOO_SLOW, "The request took too long to arrive. Send it again.")


def too_busy() -> Refusal:
    return Refusal(OVERLOADED, "Too many requests are arriving at once. Send this one again shortly.")
