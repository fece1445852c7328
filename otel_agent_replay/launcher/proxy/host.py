"""The process between the launcher and a proxied command. It ends as the command does."""

import json
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from ...errors import AgentReplayError
from ...hooks.session import Scope, Session, contained
from ...wire.handover import Handover
from ..child import PASSED_ON, ChildExit, run_child
from . import FOR_REAL, NO_CALL, http_connection, process_tree, routes
from .server import ProxyServer
from .sessions import ProxiedProcess, ProxiedReplay

_LOOK_SECONDS = 0.1


def main() -> NoReturn:
    handover, command = Handover(**json.loads(sys.argv[1])), sys.argv[2:]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    ended = _replay(handover, command) if handover.scratch else _record(handover, command)
    if ended.killed_by:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(ended.killed_by, signal.SIG_DFL)
        os.kill(os.getpid(), ended.killed_by)
    os._exit(ended.code)


def _record(handover: Handover, command: list[str]) -> ChildExit:
    process, server = ProxiedProcess(handover, command), None
    session, environment = process.recorder, dict(os.environ)
    with contained(session, "starting the proxy"):
        addresses, problems = routes.addresses(environment)
        for sentence in problems:
            _say(sentence)
            session.gap(sentence)
        server = _serve(session, addresses, environment)
    try:
        ended = _run(command, environment, handover.launcher)
    except AgentReplayError as error:
        _say(str(error))
        ended = ChildExit(126)
    if server:
        server.stop()
    if not (server and server.calls):
        session.gap(NO_CALL, blocks_replay=True)
    process.finish()
    return ended


def _replay(handover: Handover, command: list[str]) -> ChildExit:
    """The addresses are the recorded ones, so that requests match. Nothing is sent to them from here."""
    replay = ProxiedReplay(handover, command)
    session, scope, policy = replay.top, Scope(replay.top), replay.plan.policy
    environment = dict(os.environ) | (policy.variables if policy else {})
    addresses = {name: session.recall(scope, "variable", name) for name in replay.variables()}
    if wrong := [name for name, address in addresses.items() if not routes.is_address(address)]:
        replay.stop(f"{wrong[0]} is not an http or https address, so the proxy cannot stand in for it.")
    for name in set(routes.known_variables()) - set(policy.variables if policy else ()):
        if routes.is_address(environment.get(name)):
            del environment[name]  # what was not set then must not lead past the proxy now
    for name in routes.KEYS:
        if isinstance(key := session.recall(scope, "variable", name), str):
            environment[name] = key
    with contained(session, "starting the proxy"):
        server = _serve(session, addresses, environment)
    server.loop.call_soon_threadsafe(replay.after_effect)
    try:
        ended = _run(command, environment, handover.launcher)
    except AgentReplayError as error:
        replay.stop(str(error))
    replay.finish(server.stop)
    return ended


def _serve(session: Session, addresses: dict[str, str], environment: dict[str, str]) -> ProxyServer:
    """Starts the server, and points the environment at it."""
    session.gap(FOR_REAL)
    for name, value in (
        addresses | {key: environment[key] for key in routes.KEYS if key in environment}
    ).items():
        session.remember(Scope(session), "variable", name, value)
    server = ProxyServer(session, addresses)
    server.start()
    if session.live:
        http_connection.tls()  # it is slow to load, and the first call should not wait for it
    environment |= server.routes.variables
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        direct = direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
        environment["no_proxy"] = environment["NO_PROXY"] = direct
    return server


def _run(command: list[str], environment: dict[str, str], launcher: int) -> ChildExit:
    def watch() -> None:
        """SIGKILL cannot be passed on."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not over.wait(_LOOK_SECONDS):
            if os.getppid() != launcher:
                process_tree.end_descendants(os.getpid())

    over = threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    for number in PASSED_ON:  # one that comes after the command's end must not cut the recording short
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    try:
        return run_child(command, environment)
    finally:
        over.set()


def _say(sentence: str) -> None:
    with suppress(OSError):
        print(f"agent-replay: {sentence}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
