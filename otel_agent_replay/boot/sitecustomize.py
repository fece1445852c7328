"""Starts the hooks before the agent's first line. The launcher puts this folder on PYTHONPATH.

Any Python may load this file, however old, so it uses plain syntax.
"""

import gc
import os
import sys

_PUBLIC_NAME, _PRIVATE_NAME = "otel_agent_replay", "_otel_agent_replay"
_BOOT_FOLDER = os.path.dirname(os.path.abspath(__file__))
# Programs that prepare an environment, or start the agent in it. Only their children are recorded.
_TOOLING = ("conda", "hatch", "mamba", "nox", "pdm", "pip", "pip3", "pipenv", "pipx", "poetry", "tox")


def _start():  # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _BOOT_FOLDER]
    handover = os.environ.get("AGENT_REPLAY_SESSION", "")
    if handover:
        was_collecting, loaded = gc.isenabled(), set(sys.modules)
        gc.disable()  # imports make little garbage, and looking for it is a tenth of their cost
        try:
            _start_hooks(handover)
        except Exception as error:
            _report_failure(error, handover)
        _unshadow_agent_modules(set(sys.modules) - loaded)
        if was_collecting:
            gc.enable()
    _run_users_sitecustomize()


def _start_hooks(handover):  # type: (str) -> None
    """Load the launcher's own copy of the package, so that both ends of a run are the same release.

    Nothing is added to `sys.path`. Where the agent's environment does not install the package, it is
    loaded under a private name, so the agent can import exactly what it could before.
    """
    if sys.version_info < (3, 11):  # noqa: UP036
        raise ImportError("the hooks need Python 3.11 or later")
    import json
    from importlib import import_module
    from importlib.util import find_spec, module_from_spec, spec_from_file_location

    folder = os.path.dirname(_BOOT_FOLDER)
    own = find_spec(_PUBLIC_NAME)
    own_folder = os.path.dirname(own.origin) if own and own.origin else None
    if own_folder is None:
        if _is_tooling():
            return
        if json.loads(handover).get("prefix") not in (None, "", sys.prefix):
            raise ImportError("this is a program that the agent started, in another environment")
    name = _PUBLIC_NAME if own_folder else _PRIVATE_NAME
    if own_folder != folder and name not in sys.modules:
        # The agent's own copy comes second: it may be the full tool, where ours is only the recorder.
        spec = spec_from_file_location(
            name,
            os.path.join(folder, "__init__.py"),
            submodule_search_locations=[folder, own_folder] if own_folder else [folder],
        )
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    import_module(name + ".sdk.boot").boot()


def _is_tooling():  # type: () -> bool
    """True if this interpreter runs one of `_TOOLING`, as a script or with `-m`."""
    program = next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")
    return os.path.basename(program) in _TOOLING


def _report_failure(error, handover):  # type: (Exception, str) -> None
    """A recording goes on without hooks, and the launcher says so. A replay must not, or it runs for real."""
    is_replay = '"scratch":""' not in handover.replace(" ", "")
    is_strict = os.environ.get("AGENT_REPLAY_STRICT")
    is_explained = type(error).__name__ == "AgentReplayError"  # its class may have failed to import
    if is_replay or is_strict or is_explained:
        cause = str(error) if is_explained else repr(error)
        sys.stderr.write("agent-replay: cannot start in " + sys.executable + ": " + cause + "\n")
    if is_replay or (is_strict and not (is_explained or isinstance(error, ImportError))):
        os._exit(70)


def _unshadow_agent_modules(imported):  # type: (set[str]) -> None
    """Forget each module that the hooks imported and the agent has a file for, such as `calendar.py`."""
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
        if (top + ".py" in entries or is_package) and is_file and top != _PUBLIC_NAME:
            del sys.modules[name]


def _run_users_sitecustomize():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
