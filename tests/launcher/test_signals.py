"""A signal reaches the agent exactly once, however it was sent."""

import os
import pty
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import takewhile

import pytest
from support.project import eventually

from otel_agent_replay.launcher.proxy.process_tree import descendants

# The wake-up descriptor gets a byte for each delivery, where Python's handlers would merge them.
COUNTER = """
    import os, signal, sys
    received, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, lambda *_: None)
    if "leaves" in sys.argv:
        os.setsid()
    print(os.getpid(), flush=True)
    while True:
        print(signal.Signals(os.read(received, 1)[0]).name, flush=True)
"""
WITHOUT_A_SHELL = """
import os, sys
from otel_agent_replay.launcher import child, signals
signals._SHELL = "/missing"
child.run_child([sys.executable, "agent.py"], dict(os.environ))
"""
LAUNCHERS = {
    "hooked": ["agent-replay", "run", "agent.py"],
    "proxied": ["agent-replay", "run", "--proxy", "agent.py"],
    "in its own session": ["agent-replay", "run", "agent.py", "leaves"],
    "without a shell": [sys.executable, "-c", WITHOUT_A_SHELL],
}


@contextmanager
def counting(project, command, **options):
    project.write("agent.py", COUNTER)
    with subprocess.Popen(
        command,
        cwd=project.dir,
        env=project.env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` ignores it
        **options,
    ) as launcher:
        agent = int(launcher.stdout.readline())

        def kill():
            for pid in agent, launcher.pid:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

        (deadline := threading.Timer(project.timeout, kill)).start()  # or a lost signal would hang the test
        try:
            yield launcher
        finally:
            deadline.cancel()
            kill()


def delivered(launcher):
    """Return the next signal, and all that come before a last one, which is passed on in its turn."""
    first = launcher.stdout.readline().strip()
    launcher.send_signal(signal.SIGUSR2)
    return [first, *takewhile("SIGUSR2".__ne__, map(str.strip, launcher.stdout))]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_each_way_of_sending_a_signal_delivers_it_once(project, name):
    with counting(project, LAUNCHERS[name]) as launcher:
        launcher.send_signal(signal.SIGUSR1)
        assert delivered(launcher) == ["SIGUSR1"]
        os.killpg(launcher.pid, signal.SIGTERM)
        assert delivered(launcher) == ["SIGTERM"]
        for pid in [launcher.pid, *descendants(launcher.pid)]:  # as systemd stops a service
            os.kill(pid, signal.SIGHUP)
        assert delivered(launcher) == ["SIGHUP"]
        launcher.send_signal(signal.SIGTERM)
        assert delivered(launcher) == ["SIGTERM"]
        launcher.kill()
        assert launcher.stdout.read() == ""  # the agent has gone too


def test_ctrl_c_arrives_once_and_so_does_a_sigint_for_the_launcher(project):
    keyboard, terminal = pty.openpty()
    # A session's leader takes the first terminal that it opens as its own.
    command = ["sh", "-c", f"exec agent-replay run agent.py <{os.ttyname(terminal)}"]
    with counting(project, command) as launcher:
        assert eventually(lambda: os.tcgetpgrp(keyboard) == launcher.pid)
        os.write(keyboard, b"\x03")
        assert delivered(launcher) == ["SIGINT"]
        os.killpg(launcher.pid, signal.SIGSTOP)
        time.sleep(0.2)
        os.killpg(launcher.pid, signal.SIGCONT)
        launcher.send_signal(signal.SIGINT)
        assert delivered(launcher) == ["SIGINT"]
    os.close(keyboard)
    os.close(terminal)
