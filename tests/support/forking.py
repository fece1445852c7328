"""Runs `agent-replay` in a fork of a process that has already imported most of it.

That spares each of a thousand commands up to a second. The agents that it launches are started as usual.
So is the command itself in the background, in a shell, with a PYTHON* variable, or with TESTS_FORK=0.
"""

import atexit
import gc
import json
import os
import pkgutil
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module

LIBRARIES = "argparse dataclasses duckdb genai_prices.data google.protobuf.descriptor_pb2 platformdirs pyarrow.parquet pytz requests sqlite3"
PACKAGES = "admin attempts backend classify cli compare diagnose edits export fix fork ingest launcher providers shipper store verify view"
LEFT_OUT = re.compile(r"\.(demo|postgres\w*|bucket|s3_client|downloads)\b|_template$")
READ_AT_START = re.compile(r"PYTHON|LC_|LD_|LANG(UAGE)?$")
USUAL = {"LANG": "C.UTF-8"}


def can_fork(env):
    wanted = sys.platform == "linux" and os.environ.get("TESTS_FORK") != "0"
    return wanted and {name: value for name, value in env.items() if READ_AT_START.match(name)} == USUAL


@cache
def _parent():
    ours, theirs = socket.socketpair()
    with theirs:
        return ours, subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=USUAL)


def run(command, cwd, env, stdin, timeout):
    """As `subprocess.run`, with text."""
    ours, theirs = socket.socketpair()
    (read_in, write_in), (read_out, write_out), (read_err, write_err) = os.pipe(), os.pipe(), os.pipe()
    given = [theirs.detach(), read_in, write_out, write_err]
    socket.send_fds(_parent()[0], [b"!"], given)
    for fd in given:
        os.close(fd)

    def read(fd):
        with open(fd, encoding="utf-8", errors="backslashreplace") as pipe:
            return pipe.read()

    def write():
        with (
            suppress(BrokenPipeError),
            open(write_in, "w", encoding="utf-8", errors="backslashreplace") as pipe,
        ):
            pipe.write(stdin)

    pool = ThreadPoolExecutor(3)
    with ours, ours.makefile() as replies:
        ours.settimeout(timeout)
        ours.sendall(
            json.dumps([command, str(cwd), {k: os.fspath(v) for k, v in env.items()}]).encode() + b"\n"
        )
        pid = int(replies.readline())
        out, err, _ = pool.submit(read, read_out), pool.submit(read, read_err), pool.submit(write)
        pool.shutdown(wait=False)
        try:
            code = int(replies.readline())
        except TimeoutError:
            os.kill(pid, signal.SIGKILL)
            raise subprocess.TimeoutExpired(command, timeout) from None
    return subprocess.CompletedProcess(command, code, out.result(timeout), err.result(timeout))


def _import_all(name):
    for found in pkgutil.iter_modules(getattr(import_module(name), "__path__", []), f"{name}."):
        if not LEFT_OUT.search(found.name):
            _import_all(found.name)


def _serve():
    for name in LIBRARIES.split():
        import_module(name)
    for name in PACKAGES.split():
        _import_all(f"otel_agent_replay.{name}")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as control:
        while fds := socket.recv_fds(control, 1, 4)[1]:
            if not os.fork():
                control.close()
                try:
                    _watch(*fds)
                finally:
                    os._exit(0)
            for fd in fds:
                os.close(fd)


def _watch(channel, *streams):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=channel) as connection:
        with connection.makefile() as lines:
            asked = json.loads(lines.readline())
        if not (pid := os.fork()):
            connection.close()
            os._exit(_become(*asked, streams))
        for fd in streams:
            os.close(fd)
        connection.sendall(b"%d\n" % pid)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become(command, cwd, env, streams):
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    sys.stdin, sys.stdout, sys.stderr = (
        open(fd, mode, buffering, errors=errors, closefd=False)  # noqa: SIM115
        for fd, mode, buffering, errors in [
            (0, "r", -1, "surrogateescape"),
            (1, "w", -1, "surrogateescape"),
            (2, "w", 1, "backslashreplace"),
        ]
    )
    os.chdir(cwd)
    os.environ.update(env)
    time.tzset()
    sys.argv = command
    try:
        if command[1:2] == ["-c"]:
            sys.argv = ["-c", *command[3:]]
            exec(command[2], {"__name__": "__main__"})
        else:
            import_module("otel_agent_replay.cli").script()
        code = 0
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return code


if __name__ == "__main__":
    _serve()
