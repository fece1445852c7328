"""Records what a process does outside its requests and jobs."""

from ..config import limits
from ..hooks.session import Call, Scope
from ..model.effect import Effect
from ..model.kinds import Kind
from .hosted import HostingProcess
from .recorder import Recorder


class ProcessRecorder(Recorder):
    """The recorder of a process's own trace.

    The replay of each request loads that trace. A server's background poller would make it grow for as long
    as the server runs, so under `--capture` only the start of such work is kept.
    """

    process: HostingProcess
    _background_calls = 0  # since the first request, or since the process's own last model or tool call

    def begin(self, scope: Scope, effect: Effect, start_ns: int | None = None) -> Call:
        if effect.kind in (Kind.MODEL, Kind.TOOL):
            self._background_calls = 0
        elif self._is_background_call(scope, effect):
            self._background_calls += 1
            if self._background_calls > limits.SERVER_BACKGROUND_CALLS:
                self.gap(
                    f"After {limits.SERVER_BACKGROUND_CALLS:,} calls in the server's background, later ones "
                    "were not recorded. Its requests still replay. To record that work, use capture() "
                    "around each round of it."
                )
                return Call()
        return super().begin(scope, effect, start_ns)

    def _is_background_call(self, scope: Scope, effect: Effect) -> bool:
        is_capturing_server = self.process.handover.failures_only and self.process.serves
        return is_capturing_server and not (scope.parent or effect.details.get("setup"))
