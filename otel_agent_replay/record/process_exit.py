"""How a Python process is ending, as far as that shows from inside."""

import dis
import sys
import threading
from types import FrameType, TracebackType
from typing import Any

from ..hooks import callers
from ..hooks.patches import hide, patch


class ProcessExit:
    def __init__(self) -> None:
        self._code: Any = None
        self._asked_to_exit = self._watching = False
        self._main: FrameType | None = None
        previous = sys.excepthook

        def excepthook(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
            hide(error)
            previous(kind, error, error.__traceback__)

        sys.excepthook = excepthook

    def error(self) -> BaseException | None:
        """The interpreter keeps an uncaught exception here, even if the agent has its own `excepthook`."""
        error = getattr(sys, "last_value", None)
        return error if isinstance(error, BaseException) else None

    def watch_exit_code(self) -> None:
        """Needed only where there is no launcher to see the code."""
        self._watching = True
        patch(sys, "exit", self._exit)

    def find_main_frame(self) -> None:
        if self._watching and self._main is None:
            top = sys._current_frames().get(threading.main_thread().ident or 0)
            frames = [frame for frame in callers.stack(top) if callers.module_of(frame) == "__main__"]
            self._main = frames[-1] if top and frames else None

    def exit_code(self) -> int | None:
        """None after `raise SystemExit(...)`, whose code nothing inside the process can see."""
        if error := self.error():
            return 130 if isinstance(error, KeyboardInterrupt) else 1
        if self._main and dis.opname[self._main.f_code.co_code[self._main.f_lasti]].startswith("RETURN"):
            return 0
        if self._asked_to_exit:
            return self._code & 0xFF if isinstance(self._code, int) else int(self._code is not None)
        return None if self._main else 0

    def _exit(self, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if threading.current_thread() is threading.main_thread():
            self._asked_to_exit, self._code = True, args[0] if args else None
        return wrapped(*args, **kwargs)
