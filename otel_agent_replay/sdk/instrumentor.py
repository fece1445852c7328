"""The entry point that `opentelemetry-instrument` finds."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from .. import config


class AgentReplayInstrumentor(BaseInstrumentor):  # type: ignore[misc]
    """Records the whole process. Hooks cannot be taken out again, so uninstrumenting only silences them."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **_: Any) -> None:
        if not config.disabled():
            from ..hooks.session import set_process_session
            from .boot import start_alone

            set_process_session(start_alone(everywhere=True))

    def _uninstrument(self, **_: Any) -> None:
        from ..hooks.session import process_session, set_process_session

        if (session := process_session()) and session.is_live:
            set_process_session(session, everywhere=False)
