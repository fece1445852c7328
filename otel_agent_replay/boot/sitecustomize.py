"""Starts the hooks before the agent's first line. The launcher puts this folder on PYTHONPATH.

Any Python may load this file, however old, so it uses plain syntax.
"""

import gc
import os
import sys


def _give_way(imported):  # type: (set[str]) -> None
    """The agent's own `calendar.py` must not be hidden by the one that the hooks imported."""
    script = getattr(sys, "argv", [""])[0]
    folder = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else "."
    try:
        entries = set() if getattr(sys.flags, "safe_path", False) else set(os.listdir(folder))
    except OSError:
        return
    for name in imported:
        top = name.split(".")[0]
        is_package = top in entries and os.path.isfile(os.path.join(folder, top, "__init__.py"))
        is_file = getattr(getattr(sys.modules.get(top), "__spec__", None), "has_location", True)
        if (top + ".py" in entries or is_package) and is_file and top != "otel_agent_replay":
            del sys.modules[name]


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    session = os.environ.get("AGENT_REPLAY_SESSION", "")
    if session:
        collecting, loaded = gc.isenabled(), set(sys.modules)
        gc.disable()  # imports make little garbage, and looking for it is a tenth of their cost
        try:
            from otel_agent_replay.sdk.boot import boot

            boot()
        except Exception as error:
            # A recording goes on without hooks, and the launcher says so. A replay must not.
            replaying = '"scratch":""' not in session.replace(" ", "")
            if replaying or os.environ.get("AGENT_REPLAY_STRICT"):
                sys.stderr.write(
                    "agent-replay: cannot start in " + sys.executable + ": " + repr(error) + "\n"
                )
                if replaying or not isinstance(error, ImportError):
                    os._exit(70)
        _give_way(set(sys.modules) - loaded)
        if collecting:
            gc.enable()
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the user's own, if there is one
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
