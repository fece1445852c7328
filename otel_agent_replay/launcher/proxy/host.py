"""The process between the launcher and a proxied command. It exits in the same way as the command."""

import json
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from ...errors import AgentReplayError
from ...hooks.containment import contained
from ...hooks.session import Scope, Session
from ...model.effect import ReadKind
from ...wire.handover import Handover
from ..child import PASSED_ON, ChildExit, run_child
from . import NO_CALL_GAP, UNGUARDED_GAP, http_connection, process_tree, routes
from .server import ProxyServer
from .sessions import ProxiedProcess, ProxiedReplay

_LAUNCHER_POLL_SECONDS = 0.1


def main() -> NoReturn:
    handover, command = Handover(**json.loads(sys.argv[1])), sys.argv[2:]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    child_exit = _replay(handover, command) if handover.scratch else _record(handover, command)
    if child_exit.killed_by:  # die by the same signal, but leave no core dump
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(child_exit.killed_by, signal.SIG_DFL)
        os.kill(os.getpid(), child_exit.killed_by)
    os._exit(child_exit.code)


def _record(handover: Handover, command: list[str]) -> ChildExit:
    """Run the command and record its model calls. It runs even if the proxy fails to start."""
    process, server = ProxiedProcess(handover, command), None
    session, environment = process.recorder, dict(os.environ)
    with contained(session, "starting the proxy"):
        addresses, problems = routes.addresses(environment)
        for sentence in problems:
            _warn(sentence)
            session.gap(sentence)
        server = _start_server(session, addresses, environment)
    try:
        child_exit = _run_command(command, environment, handover.launcher)
    except AgentReplayError as error:
        _warn(str(error))
        child_exit = ChildExit(126)  # as a shell gives for a command that it cannot run
    if server:
        server.stop()
    if not (server and server.call_count):
        session.gap(NO_CALL_GAP, blocks_replay=True)
    process.finish()
    return child_exit


def _replay(handover: Handover, command: list[str]) -> ChildExit:
    """Run the command and answer its model calls from the recording.

    The routes use the recorded addresses, so that requests match. This process sends nothing to them.
    """
    replay = ProxiedReplay(handover, command)
    session, scope, rules = replay.top, Scope(replay.top), replay.plan.policy
    environment = dict(os.environ) | (rules.variables if rules else {})
    addresses = {
        name: session.recorded_read(scope, ReadKind.VARIABLE, name) for name in replay.address_variables()
    }
    if invalid := [name for name, address in addresses.items() if not routes.is_address(address)]:
        replay.stop(f"{invalid[0]} is not an http or https address, so the proxy cannot stand in for it.")
    for name in set(routes.known_variables()) - set(rules.variables if rules else ()):
        if routes.is_address(environment.get(name)):
            del environment[name]  # one that the recording did not set must not bypass the proxy
    for name in routes.KEY_VARIABLES:
        if isinstance(key := session.recorded_read(scope, ReadKind.VARIABLE, name), str):
            environment[name] = key
    with contained(session, "starting the proxy"):
        server = _start_server(session, addresses, environment)
    server.loop.call_soon_threadsafe(replay.after_effect)
    try:
        child_exit = _run_command(command, environment, handover.launcher)
    except AgentReplayError as error:
        replay.stop(str(error))
    replay.finish(server.stop)
    return child_exit


def _start_server(session: Session, addresses: dict[str, str], environment: dict[str, str]) -> ProxyServer:
    """Start the proxy server, and change `environment` to point at it."""
    session.gap(UNGUARDED_GAP)
    keys = {name: environment[name] for name in routes.KEY_VARIABLES if name in environment}
    for name, value in (addresses | keys).items():
        session.record_read(Scope(session), ReadKind.VARIABLE, name, value)
    server = ProxyServer(session, addresses)
    server.start()
    if session.is_live:
        http_connection.tls_context()  # it is slow to load, and the first call should not wait for it
    environment |= server.routes.variables
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        # A forward proxy could not reach this server, so the agent must connect to it directly.
        no_proxy = environment.get("no_proxy") or environment.get("NO_PROXY")
        if no_proxy != "*":
            no_proxy = f"{no_proxy},127.0.0.1" if no_proxy else "127.0.0.1"
        environment["no_proxy"] = environment["NO_PROXY"] = no_proxy
    return server


def _run_command(command: list[str], environment: dict[str, str], launcher: int) -> ChildExit:
    def watch_launcher() -> None:
        """Kill the command if the launcher dies, since the launcher cannot pass on a SIGKILL."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not command_ended.wait(_LAUNCHER_POLL_SECONDS):
            if os.getppid() != launcher:
                process_tree.end_descendants(os.getpid())

    command_ended = threading.Event()
    threading.Thread(target=watch_launcher, daemon=True).start()
    for number in PASSED_ON:  # a signal after the command's end must not cut the recording short
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    try:
        return run_child(command, environment)
    finally:
        command_ended.set()


def _warn(sentence: str) -> None:
    with suppress(OSError):
        print(f"agent-replay: {sentence}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
