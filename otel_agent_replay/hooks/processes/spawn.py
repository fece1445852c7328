"""Starts a process: the real one in a recording, and in a replay a stand-in or a child agent."""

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
from .. import callers, playback
from ..ambient.files import MIXED
from ..lanes import call_site
from ..patches import argument, patch
from ..session import Call, Scope, ServedOutcome, contained, current, within
from . import pace, stand_in
from .redirected import RedirectedFiles, descriptor
from .watch import WATCH, PipeWatch, ending

_SIGNATURE = inspect.signature(subprocess.Popen)
_PYTHON = re.compile(r"python[\d.]*t?")
_SKIPS_HOOKS = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")
_ASKS_THE_SYSTEM = ("platform", "ctypes.util", "uuid")  # for facts such as the processor's name


def _starts_python(command: list[str]) -> bool:
    """Whether this command is a Python interpreter that will load the hooks."""
    options = []
    for word in command[1:]:
        if not word.startswith("-") or word in ("-c", "-m"):
            break
        options.append(word)
    skips = any(map(_SKIPS_HOOKS.fullmatch, options))
    return bool(command and _PYTHON.fullmatch(os.path.basename(command[0])) and not skips)


def _asks_the_system() -> bool:
    for frame in callers.stack():
        if callers.module_of(frame) in _ASKS_THE_SYSTEM:
            return True
        if callers.classify(frame.f_code.co_filename) == callers.USER:
            break
    return False


def _begin(scope: Scope, command: Any, *, shell: bool, folder: Any = None, prints: bool = True) -> Call:
    with contained(scope.session, "describing a process"):
        words = list(
            map(os.fsdecode, [command] if isinstance(command, str | bytes | os.PathLike) else command)
        )
        python = not shell and _starts_python(words)
        request: dict[str, Any] = {
            "command": ["python" if word == sys.executable else word for word in words]
        }
        request |= {"shell": True} if shell else {}
        request |= {"cwd": callers.relative(os.fsdecode(folder), scope.session.root)} if folder else {}
        name = os.path.basename(next(iter(" ".join(request["command"][:1]).split()), ""))
        writers = scope.session.state.writers
        writers.update(dict.fromkeys(list(writers), MIXED))
        return scope.session.begin(
            scope, Effect("process", name, request, call_site(scope), {"python": python, "prints": prints})
        )
    return Call()


def _stand_in(scope: Scope, answer: ServedOutcome, options: dict[str, Any]) -> dict[str, Any]:
    if answer.outcome.error:
        playback.result(answer)
    script = pace.script(answer.outcome.value or {}, is_fed=options.get("stdin") == subprocess.PIPE)
    command = [sys.executable, "-I", "-S", stand_in.__file__, scope.session.stand_in(script)]
    dropped = ("executable", "shell", "cwd", "env", "preexec_fn", "user", "group", "extra_groups")
    kept = {name: item for name, item in options.items() if name not in dropped} | {"args": command}
    # `preexec_fn` is the old way to make a group, which the agent may later kill.
    return kept | ({"start_new_session": True, "process_group": None} if options.get("preexec_fn") else {})


def _start(wrapped: Any, process: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    try:
        options = dict(_SIGNATURE.bind(*args, **kwargs).arguments)
    except TypeError:
        scope = None
    if scope is None or _asks_the_system():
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
                options = _stand_in(scope, call.answer, options)
            elif joining := call.child_environment():
                options["env"] = _environment(options.get("env") if scope.session.live else None, joining)
            _spawn(
                wrapped,
                options,
                is_held=bool(call.answer and pace.Pace.of(call.answer.outcome.value).is_held),
            )
    except BaseException as error:
        call.finish(error=error)
        raise
    process.args = command
    with contained(scope.session, "following a process"):
        vars(process)[WATCH] = PipeWatch(scope, call, process, files)
    return None


def _spawn(start: Any, options: dict[str, Any], *, is_held: bool) -> None:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, stand_in.RELEASES if is_held else ())
    try:
        start(**options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def is_vetted() -> bool:
    """Whether the process now starting is a stand-in, a hooked agent, or a harmless question."""
    return _asks_the_system() or any(frame.f_code is _spawn.__code__ for frame in callers.stack())


def _environment(chosen: Any, joining: dict[str, str]) -> Any:
    """An environment that the agent made from scratch stays as it is, and its process is not hooked."""
    if chosen is None:
        return {**os.environ, **joining}
    return {**chosen, **joining} if joining.keys() & chosen.keys() else chosen


@contextmanager
def _exported(variables: dict[str, str]) -> Iterator[None]:
    """For `os.system`, which takes no environment. `os.environ` stays as it is."""
    for name, value in variables.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        with within(None):
            for name in variables:
                os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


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
    exit_code = status >> 8 if status & 0x7F == 0 else -(status & 0x7F)
    call.finish({"status": status, "exit_code": exit_code}, attributes=ending(exit_code))
    return status


def install() -> None:
    patch(subprocess.Popen, "__init__", _start)
    patch(os, "system", _system)
