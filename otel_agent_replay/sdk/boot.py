"""Starts recording or replaying inside the agent's process."""

import gc
import os
import sys
import threading

from .. import config
from ..config import settings
from ..hooks import callers
from ..hooks.install import install
from ..hooks.session import Session, process_session, set_process_session, within
from ..record.ids import new_trace_id
from ..record.packages import own_entry_point
from ..record.process import RecordedProcess
from ..record.resource import agent_name
from ..wire import spool
from ..wire.handover import Handover
from ..wire.preload import leave_node_unhooked

_PR_SET_PDEATHSIG = 1
_starting = threading.Lock()


def boot() -> None:
    """Join the run that the launcher, or a parent process, has handed over."""
    handover = Handover.received()
    if handover is None or process_session() is not None:
        return
    handover = handover._replace(prefix=sys.prefix)
    callers.own_packages.update(config.own_packages(), own_entry_point(sys.orig_argv))
    _die_with_launcher(handover.launcher)
    leave_node_unhooked()
    if handover.scratch:
        from ..replay.session import ReplayProcess

        replay = ReplayProcess(handover)
        process = replay.process
        set_process_session(replay.top)
        with within(None):
            replay.install_guards()
    else:
        process = RecordedProcess(handover)
        set_process_session(process.recorder)
    os.environ.update(process.handover.variables())
    with within(None):
        install()
    if not gc.get_freeze_count():
        # This pair moves all that has been imported to the oldest generation, which saves two collections.
        gc.freeze()
        gc.unfreeze()


def start_alone(*, everywhere: bool) -> Session:
    """Return the process's session, and start recording first if no launcher has.

    Unless it applies `everywhere`, only the code inside `capture()` is recorded.
    """
    with _starting, within(None):
        if (session := process_session()) is None:
            settings.check()
            callers.own_packages.update(config.own_packages(), own_entry_point(sys.orig_argv))
            handover = Handover(config.home(), new_trace_id(), "", os.getcwd(), agent_name(sys.orig_argv))
            process = RecordedProcess(handover, context_only=not everywhere)
            if spool.is_shipping():
                _start_shipper(process)
            session = process.recorder
            set_process_session(session, everywhere=everywhere)
            install()
        return session


def _start_shipper(process: RecordedProcess) -> None:
    """Send this process's spool to the collector. Used only when there is no launcher."""
    from ..errors import AgentReplayError, warn
    from ..shipper import address
    from ..shipper.shipper import Shipper

    try:
        address.configured()
    except AgentReplayError as error:
        warn(f"Runs stay in the spool. {error}")
    shipper = Shipper(process.handover.home)

    def flush() -> None:
        if dropped := shipper.flush().dropped_sentence():
            warn(dropped)

    process.after_exit = flush


def _die_with_launcher(launcher: int) -> None:
    """Have Linux kill this process if the launcher dies, since a launcher cannot pass on its own SIGKILL."""
    if sys.platform == "linux" and os.getppid() == launcher:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(9))
