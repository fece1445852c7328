"""`agent-replay delete`: erases one run for good."""

import argparse

_EPILOG = """\
Its replays, attempts and forks are erased with it, as are a server's requests. This cannot be undone, and the
store will not take the run in again. A run that is held or is still being recorded is refused."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("run", metavar="RUN", help="an id or `last`")
    parser.add_argument("--json", action="store_true", help="print what was erased as JSON")


def run(arguments: argparse.Namespace) -> int:
    from ...admin.backend import open_admin_backend
    from ...model.run import replay_id
    from ..render.erasure_view import print_erasure

    report = open_admin_backend().delete(arguments.run)
    notes = [
        f"The recording of its process, {replay_id(host)}, stays. It holds whatever the process read or "
        "printed outside a request or job, such as a queue's messages."
        for host in report.hosts_kept
    ]
    print_erasure(report, notes, as_json=arguments.json)
    return 0
