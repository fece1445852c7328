"""Record an unmodified AI agent as OpenTelemetry spans, and replay it offline by trace id.

The names in `__all__` are the whole public API. Every submodule is private.

PYTEST_DONT_REWRITE: or a recorded pytest, which finds this package imported already, would warn.
"""

from .version import __version__ as __version__

# Names load on first use, so that the command line starts without the recorder or DuckDB.
_HOMES = {
    "AgentReplayError": "errors",
    "Finding": "model.diagnosis",
    "annotate": "sdk.marks",
    "approval": "sdk.marks",
    "capture": "sdk.capture",
    "fail": "sdk.marks",
    "open_store": "backend.store_reader",
    "retrieved": "sdk.marks",
    "tool": "sdk.marks",
    "verification": "sdk.marks",
}

__all__ = [
    "AgentReplayError",
    "Finding",
    "annotate",
    "approval",
    "capture",
    "fail",
    "open_store",
    "retrieved",
    "tool",
    "verification",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .backend.store_reader import open_store
    from .errors import AgentReplayError
    from .model.diagnosis import Finding
    from .sdk.capture import capture
    from .sdk.marks import annotate, approval, fail, retrieved, tool, verification
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        if name == "open_store":
            from .installation import require_tools

            require_tools("open_store()")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
