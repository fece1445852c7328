"""The process between the launcher and a proxied command. It exits in the same way as the command."""

import json
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from ...errors import AgentReplayError
from ...hooks.containment import contained
from ...hooks.session import Scope, Session
from ...model.effect import ReadKind
from ...wire.handover import Handover
from ..child import PASSED_ON, ChildExit, run_child, run_in_foreground
from . import NO_CALL_GAP, PROXIED_GAP, http_connection, leftovers, process_tree, routes
from .forward_proxy import ForwardProxy
from .server import LOCAL_PORT, ProxyServer
from .sessions import ProxiedProcess, ProxiedReplay

if TYPE_CHECKING:
    from .confinement.sandbox import Sandbox

_LAUNCHER_POLL_SECONDS = 0.1
_FOREIGN_PROXY_GAP = (
    "Only model calls were recorded, since other requests go through your own proxy, which is not an HTTP "
    "one. A replay stops at the first of them."
)
_LEFTOVERS_GAP = "The command left a process running. What that did afterwards is not recorded."


def main() -> NoReturn:
    settings, command = json.loads(sys.argv[1]), sys.argv[2:]
    handover = Handover(**settings["handover"])
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if handover.scratch:
        child_exit = _replay(handover, command, confined=settings["confined"])
    else:
        child_exit = _record(handover, command)
    if child_exit.killed_by:  # die by the same signal, but leave no core dump
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(child_exit.killed_by, signal.SIG_DFL)
        os.kill(os.getpid(), child_exit.killed_by)
    os._exit(child_exit.code)


def _record(handover: Handover, command: list[str]) -> ChildExit:
    """Run the command and record its requests. It runs even if the proxy fails to start."""
    process, server = ProxiedProcess(handover, command), None
    session, environment = process.recorder, dict(os.environ)
    with contained(session, "starting the proxy"):
        addresses, problems = routes.addresses(environment)
        for sentence in problems:
            _warn(sentence)
            session.gap(sentence)
        server = _start_server(session, addresses, environment)
    try:
        child_exit = _run_command(partial(run_child, command, environment), handover.launcher)
    except AgentReplayError as error:
        _warn(str(error))
        child_exit = ChildExit(126)  # as a shell gives for a command that it cannot run
    if server:
        with contained(session, "serving what the command left running"):
            if leftovers.wait_briefly(server.forwarding.password):
                session.gap(_LEFTOVERS_GAP)
                leftovers.hand_over(server)
                leftovers.wait_for_open_requests(server, _warn)
        server.stop()
    if not (server and server.call_count):
        session.gap(NO_CALL_GAP, blocks_replay=True)
    process.finish()
    return child_exit


def _replay(handover: Handover, command: list[str], *, confined: bool) -> ChildExit:
    """Run the command and answer its requests from the recording.

    The routes use the recorded addresses, so that requests match. This process sends nothing to them.
    """
    sandbox = _set_up_sandbox(handover) if confined else None
    replay = ProxiedReplay(handover, command, sandbox.project if sandbox else handover.root)
    if confined and not sandbox:
        replay.stop(
            f"The agent cannot be confined in {handover.root}. Replay a copy of it in another folder."
        )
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
        server.block = replay.block
        server.other_ports = replay.recorded_ports("server.port")
        server.local_ports = replay.recorded_ports(LOCAL_PORT)
    run = partial(run_child, command, environment)
    if sandbox:
        with contained(session, "confining the agent"):
            sandbox.supervise(replay, session, server.socket.getsockname()[1])
        run = partial(run_in_foreground, partial(sandbox.spawn, command, environment), {})
    server.loop.call_soon_threadsafe(replay.after_effect)
    try:
        child_exit = _run_command(run, handover.launcher)
    except AgentReplayError as error:
        replay.stop(str(error))
    leftovers.wait_briefly(server.forwarding.password)
    replay.finish(server.stop)
    return child_exit


def _set_up_sandbox(handover: Handover) -> "Sandbox | None":
    """Return the sandbox for a replay, or None if none works in this project. Call this before any thread."""
    from .confinement.sandbox import choose_sandbox

    with suppress(OSError):
        if sandbox := choose_sandbox(handover.root, handover.scratch):
            sandbox.set_up()
        return sandbox
    return None


def _start_server(session: Session, addresses: dict[str, str], environment: dict[str, str]) -> ProxyServer:
    """Start the proxy server, and change `environment` to point at it."""
    session.gap(PROXIED_GAP)
    keys = {name: environment[name] for name in routes.KEY_VARIABLES if name in environment}
    for name, value in (addresses | keys).items():
        session.record_read(Scope(session), ReadKind.VARIABLE, name, value)
    listening = socket.create_server(("127.0.0.1", 0), backlog=1024)
    port, forwarding = listening.getsockname()[1], ForwardProxy(environment)
    server = ProxyServer(session, listening, routes.Routes(addresses, port), forwarding)
    server.start()
    if session.is_live:
        http_connection.tls_context()  # it is slow to load, and the first call should not wait for it
    environment |= server.routes.variables
    if forwarding.can_obey_user or not session.is_live:
        forwarding.take_over(environment, port)
    else:
        forwarding.leave_alone(environment)
        session.gap(_FOREIGN_PROXY_GAP)
    return server


def _run_command(run: Callable[[], ChildExit], launcher: int) -> ChildExit:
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
        return run()
    finally:
        command_ended.set()


def _warn(sentence: str) -> None:
    with suppress(OSError):
        print(f"agent-replay: {sentence}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
