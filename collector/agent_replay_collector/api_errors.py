"""The API's errors."""

from typing import Any

from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.errors import CatalogLost, DamagedSegment, TooNew, Unavailable

STATUSES = {
    "bad_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "no_such_run": 404,
    "no_such_route": 404,
    "protected": 409,
    "too_long": 413,
    "too_costly": 422,
    "fault": 500,
    "busy": 503,
}


class ApiError(AgentReplayError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.status = code, STATUSES[code]

    @classmethod
    def of(cls, error: AgentReplayError) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        if isinstance(error, CatalogLost | DamagedSegment | TooNew):
            return cls("fault", f"On the collector: {error}")
        return cls("busy" if isinstance(error, Unavailable) else "bad_request", str(error))

    def to_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}
