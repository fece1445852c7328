"""`agent-replay run`: runs an agent and records it."""

import argparse
import sys

from ...errors import AgentReplayError
from ...installation import has_tools
from ...launcher.record import Recording, Watcher, record
from ...launcher.root_span import RootSpan
from ...wire import spool
from ...wire.terminal import print_status


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "agent-replay run [options] [--] COMMAND..."
    parser.epilog = (
        "Flags come before the command, and everything after its first word is the agent's.\n"
        "A .py script runs with this tool's Python, or under pipx and `uv tool` with the one on PATH.\n"
        "\nExamples:\n"
        "  agent-replay run agent.py --city Oslo\n"
        "  agent-replay run --capture -- uvicorn service:app\n"
        "  agent-replay run --proxy -- go run ."
    )
    parser.add_argument("--capture", action="store_true", help="keep failed runs only, and count the others")
    parser.add_argument(
        "--proxy",
        action="store_true",
        help="record only model calls and plain HTTP, for an agent in any language",
    )
    parser.add_argument("--name", help="the agent's name (default: OTEL_SERVICE_NAME, or the script's name)")
    parser.add_argument("--session", metavar="ID", help="the session that the run belongs to")
    parser.add_argument("--user", metavar="ID", help="the end user that it is for")
    parser.add_argument("--release", metavar="VERSION", help="the release of your code")
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="a Python script, or a command that starts Python or Node; with --proxy, any command",
    )


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise AgentReplayError("Say what to run, for example: agent-replay run agent.py")
    labels = {
        "session.id": arguments.session,
        "user.id": arguments.user,
        "service.version": arguments.release,
    }
    recording = record(
        command,
        arguments.name,
        labels,
        failures_only=arguments.capture,
        proxied=arguments.proxy,
        watch=_watch,
        summarize=_summarize,
    )
    try:
        for warning in recording.warnings:
            print_status(f"agent-replay: {warning}")
        if message := _message(recording):
            print_status(message)
    except OSError:  # nothing of ours may change the exit code
        pass
    return recording.exit_code


def _watch(root: RootSpan) -> Watcher | None:
    """Start sending the local store's alerts, if it has any webhook."""
    if not has_tools():
        return None
    from ...admin import alerts

    if not alerts.are_sent_from_here(root.handover.home):
        return None
    from ...admin.alerts.watcher import AlertWatcher

    return AlertWatcher(root.handover.home, root.writer.path)


def _summarize(root: RootSpan) -> str:
    """Describe a run that has failed. The recorder alone cannot read a run, and so only names it."""
    if not has_tools():
        from ...model.run import replay_id

        run_id = replay_id(root.handover.trace_id)
        return (
            f"\nagent-replay: captured a failed run, {run_id}\n"
            f"Next, where the full otel-agent-replay is installed: agent-replay show {run_id}"
        )
    from ..render.run_summary import summarize_failure

    return summarize_failure(root.writer.path, root.handover.parent, is_shipped=spool.is_shipping())


def _message(recording: Recording) -> str | None:
    if recording.problem:
        return f"agent-replay: {recording.problem}"
    if recording.summary:
        return recording.summary
    if recording.trace_id and sys.stderr.isatty():
        from ...model.run import replay_id

        return f"agent-replay: recorded {replay_id(recording.trace_id)}"
    return None
