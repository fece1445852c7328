"""Hooks for starting a process. A recording starts the real one, and a replay a stand-in or a child agent."""

import inspect
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.requests import ProcessDetails, ProcessRequest
from .. import callers, playback
from ..ambient.files import UNKNOWN_WRITER
from ..containment import contained
from ..lanes import call_site
from ..patches import argument, patch
from ..session import Call, Scope, ServedOutcome, current, within
from . import pace, stand_in
from .redirected import RedirectedFiles, descriptor
from .watch import WATCH_ATTRIBUTE, PipeWatch, exit_attributes

_SIGNATURE = inspect.signature(subprocess.Popen)
_PYTHON = re.compile(r"python[\d.]*t?")
_SKIPS_HOOKS = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")  # with -I, -E or -S, our `sitecustomize` is not loaded
# These standard modules run commands to learn facts about the machine, such as the processor's name.
_SYSTEM_QUERY_MODULES = ("platform", "ctypes.util", "uuid")


def _starts_python(command: list[str]) -> bool:
    """True if this command is a Python interpreter that will load the hooks."""
    options = []
    for word in command[1:]:
        if not word.startswith("-") or word in ("-c", "-m"):
            break
        options.append(word)
    skips = any(map(_SKIPS_HOOKS.fullmatch, options))
    return bool(command and _PYTHON.fullmatch(os.path.basename(command[0])) and not skips)


def _is_system_query() -> bool:
    """True if the standard library is starting the process for itself. Such a process is not recorded."""
    for frame in callers.stack():
        if callers.module_of(frame) in _SYSTEM_QUERY_MODULES:
            return True
        if callers.classify(frame.f_code.co_filename) is callers.USER:
            break
    return False


def _begin(scope: Scope, command: Any, *, shell: bool, folder: Any = None, prints: bool = True) -> Call:
    with contained(scope.session, "describing a process"):
        is_one_word = isinstance(command, str | bytes | os.PathLike)
        words = [os.fsdecode(word) for word in ([command] if is_one_word else command)]
        # The interpreter's path differs between machines, and would keep a replayed command from matching.
        request = ProcessRequest(command=["python" if word == sys.executable else word for word in words])
        if shell:
            request["shell"] = True
        if folder:
            request["cwd"] = callers.relative(os.fsdecode(folder), scope.session.root)
        program = request["command"][0].split() if words else []  # a shell's command is a single string
        name = os.path.basename(program[0]) if program else ""
        details = ProcessDetails(python=not shell and _starts_python(words), prints=prints)
        file_writers = scope.session.state.file_writers
        # The process may write to any file.
        file_writers.update(dict.fromkeys(list(file_writers), UNKNOWN_WRITER))
        return scope.session.begin(
            scope, Effect(Kind.PROCESS, name, request, site=call_site(scope), details=details)
        )
    return Call()


def _stand_in_options(scope: Scope, answer: ServedOutcome, options: dict[str, Any]) -> dict[str, Any]:
    """Return the `Popen` arguments that start a stand-in. Raise if the recorded process failed to start."""
    if answer.outcome.error:
        playback.result(answer)
    script = pace.script(answer.outcome.value or {}, has_stdin_pipe=options.get("stdin") == subprocess.PIPE)
    command = [sys.executable, "-I", "-S", stand_in.__file__, scope.session.scratch_file(script)]
    dropped = ("executable", "shell", "cwd", "env", "preexec_fn", "user", "group", "extra_groups")
    kept = {name: item for name, item in options.items() if name not in dropped} | {"args": command}
    # `preexec_fn` is the old way to make a group, which the agent may later kill.
    return kept | ({"start_new_session": True, "process_group": None} if options.get("preexec_fn") else {})


def _init_popen(wrapped: Any, process: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Popen.__init__`, through which `subprocess`, asyncio and `os.popen` all start processes."""
    scope = current()
    try:
        options = dict(_SIGNATURE.bind(*args, **kwargs).arguments)
    except TypeError:  # let `Popen` raise its own error
        scope = None
    if scope is None or _is_system_query():
        return wrapped(*args, **kwargs)
    if not isinstance(options["args"], str | bytes | os.PathLike | list | tuple):
        options["args"] = list(options["args"])
    command, own_program = options["args"], options.get("executable") and not options.get("shell")
    prints = options.get("stdout") is None or descriptor(options["stdout"]) in (1, 2)
    shell = bool(options.get("shell") or own_program)
    call = _begin(scope, command, shell=shell, folder=options.get("cwd"), prints=prints)
    try:
        with within(None):
            files = RedirectedFiles(options)
            if call.answer:
                options = _stand_in_options(scope, call.answer, options)
            elif run_variables := call.child_environment():
                options["env"] = _environment(
                    options.get("env") if scope.session.is_live else None, run_variables
                )
            is_held = bool(call.answer and pace.ProcessPace.from_outcome(call.answer.outcome.value).is_held)
            _spawn(wrapped, options, is_held=is_held)
    except BaseException as error:
        call.finish(error=error)
        raise
    process.args = command  # the agent must see its own command, and not the stand-in's
    with contained(scope.session, "following a process"):
        vars(process)[WATCH_ATTRIBUTE] = PipeWatch(scope, call, process, files)
    return None


def _spawn(start: Any, options: dict[str, Any], *, is_held: bool) -> None:
    """Start the process. A held stand-in inherits a signal mask that blocks the signals that release it."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, stand_in.RELEASE_SIGNALS if is_held else ())
    try:
        start(**options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def is_vetted() -> bool:
    """True if the process that is starting is a stand-in, a hooked agent, or a harmless system query."""
    return _is_system_query() or any(frame.f_code is _spawn.__code__ for frame in callers.stack())


def _environment(agent_environment: Any, run_variables: dict[str, str]) -> Any:
    """Add the variables that make a child part of the run to the environment that the agent chose.

    An environment that the agent made from scratch stays as it is, and its process is not hooked.
    """
    if agent_environment is None:
        return {**os.environ, **run_variables}
    return (
        {**agent_environment, **run_variables}
        if run_variables.keys() & agent_environment.keys()
        else agent_environment
    )


@contextmanager
def _exported(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for the child of `os.system`, which takes no environment. `os.environ` stays as it is."""
    for name, value in variables.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        with within(None):
            for name in variables:
                if name in os.environ:
                    os.putenv(name, os.environ[name])
                else:
                    os.unsetenv(name)


def _system(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope, command = current(), argument(args, kwargs, 0, "command")
    if scope is None or not isinstance(command, str | bytes | os.PathLike):
        return wrapped(*args, **kwargs)
    call = _begin(scope, command, shell=True)
    try:
        if call.answer:
            status = playback.result(call.answer)["status"]
        else:
            with _exported(call.child_environment()):
                status = wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish(error=error)
        raise
    # A wait status has the exit code in its high byte, or the fatal signal in its low seven bits.
    exit_code = status >> 8 if status & 0x7F == 0 else -(status & 0x7F)
    call.finish({"status": status, "exit_code": exit_code}, attributes=exit_attributes(exit_code))
    return status


def install() -> None:
    patch(subprocess.Popen, "__init__", _init_popen)
    patch(os, "system", _system)
