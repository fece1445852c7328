"""Imported as a Python starts, this takes away what macOS lacks, and adds what only it has."""

import os
import signal
import sys
import sysconfig
from types import SimpleNamespace

LACKING = "waitid sched_getaffinity O_TMPFILE O_PATH listxattr getxattr setxattr removexattr pidfd_open pipe2"
FIRST_PID, stat = os.getpid(), os.stat


def refuse_proc(path):
    if isinstance(path, str) and path.startswith(("/proc", "/dev/shm")):
        raise FileNotFoundError(2, "No such file or directory", path)


def without_proc(function):
    return lambda path, *args, **kwargs: refuse_proc(path) or function(path, *args, **kwargs)


def chflags(path, flags, *, follow_symlinks=True):
    stat(path)


def proxies():
    if os.getpid() != FIRST_PID:  # the system's frameworks do not survive a fork
        os._exit(134)
    return {}


sysconfig.get_config_vars()  # which are found by the platform's name
sys.platform = "darwin"
for name in LACKING.split():
    vars(os).pop(name, None)
if hasattr(os, "process_cpu_count"):  # on Linux it calls `sched_getaffinity`
    os.process_cpu_count = os.cpu_count
for name in "sigwaitinfo", "sigtimedwait":
    vars(signal).pop(name, None)
os.chflags, os.readlink = chflags, without_proc(os.readlink)
os.path.exists = lambda path, exists=os.path.exists: not str(path).startswith("/proc") and exists(path)
sys.modules["_scproxy"] = SimpleNamespace(
    _get_proxies=proxies, _get_proxy_settings=lambda: proxies() | {"exclude_simple": False}
)
sys.addaudithook(lambda event, args: event in ("open", "os.listdir") and refuse_proc(args[0]))
