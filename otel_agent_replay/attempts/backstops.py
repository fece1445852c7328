"""What the launcher does to keep an attempt's native code, and any wrapper, from the real world."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..errors import AgentReplayError
from ..launcher.proxy.confinement import kernel
from ..replay import landlock, private_folders
from ..replay.native_code import Marker, user_agrees
from ..replay.overlay import Overlay
from ..wire import spool
from . import wrappers
from .processes import ProcessLaunch
from .runtimes import AttemptSetup, NodeRuntime, ProxyRuntime, Runtime


@contextmanager
def asking_about_native_code(setup: AttemptSetup, *, detached: bool) -> Iterator[None]:
    """Tell the attempt's processes whether and where to ask. An answer holds for later attempts too."""
    plan, scratch = setup.plan, setup.scratch
    if plan.lets_tools_run:
        reason = "--allow-tool turns the kernel's backstops off"
    elif sys.platform == "linux":
        reason = "this kernel or container lacks Landlock or seccomp"
    else:
        reason = "this machine has no sandbox-exec that works"
    Marker.REASON.write(scratch, reason)
    if plan.unconfined.agreed:
        Marker.AGREED.write(scratch)
    elif not detached and os.isatty(0) and os.isatty(2):
        Marker.TERMINAL.write(scratch, os.ttyname(0))
    yield
    plan.unconfined.agreed |= Marker.AGREED.is_in(scratch)


def with_backstops(launch: ProcessLaunch, setup: AttemptSetup, runtime: Runtime) -> ProcessLaunch:
    """Add what confines the command on this system. If a wrapper would run for real, ask or raise."""
    plan, scratch = setup.plan, setup.scratch
    if isinstance(runtime, ProxyRuntime):  # its host confines the agent, temporary folder included, if it can
        variables = {"TMPDIR": private_folders.substitute(scratch)} if runtime.why_unconfined() else {}
        return replace(launch, environment=launch.environment | variables, ends_itself=True)
    is_wrapped = setup.has_own_command and wrappers.is_wrapper(launch)
    if not plan.lets_tools_run and _can_confine():
        if is_wrapped:
            launch = replace(launch, environment=launch.environment | wrappers.launcher_variables(scratch))
        if sys.platform == "linux":
            return _supervised(launch, setup, runtime, is_wrapped=is_wrapped)
        return _sandboxed(launch, setup)
    if is_wrapped and not Marker.AGREED.is_in(scratch):
        warning = (
            f"All that `{shlex.join(launch.command)}` does around the agent would happen for real, "
            f"since {Marker.REASON.read(scratch)}."
        )
        if not user_agrees(scratch, warning):
            raise AgentReplayError(
                f"{warning} It was not started.\n"
                "Give a command that starts only the agent, or if it can do no harm here, add --unconfined."
            )
    return _isolated(launch, setup, launch) if sys.platform == "linux" and not plan.lets_tools_run else launch


def _can_confine() -> bool:
    if sys.platform == "linux":
        from .supervisor import can_supervise

        return can_supervise()
    from . import seatbelt

    return seatbelt.is_working()


def _isolated(launch: ProcessLaunch, setup: AttemptSetup, fallback: ProcessLaunch) -> ProcessLaunch:
    """Add private temporary folders. `fallback` is for a machine that allows no namespaces."""
    scratch, kept_real = setup.scratch, [spool.folder(setup.home)]
    copies = wrappers.cache_copies(scratch, setup.environment) if Marker.WRAPPED.is_in(scratch) else {}
    isolate = partial(private_folders.make_private, scratch, setup.plan.temporary_folder, kept_real, copies)
    return replace(launch, isolate=isolate, fallback=fallback)


def _supervised(
    launch: ProcessLaunch, setup: AttemptSetup, runtime: Runtime, *, is_wrapped: bool
) -> ProcessLaunch:
    from .supervisor import AttemptSupervisor

    Marker.SUPERVISED.write(setup.scratch)
    variables = {}
    if is_wrapped:
        Marker.WRAPPED.write(setup.scratch)
        launch = replace(launch, confine=partial(_confine_wrapper, setup, launch.confine))
        if not isinstance(runtime, NodeRuntime):  # Python's hooks put the recorded name back
            variables["TMPDIR"] = private_folders.substitute(setup.scratch)
    supervisor = partial(AttemptSupervisor, setup, is_wrapped=is_wrapped)
    fallback = replace(
        launch, environment=launch.environment | variables, supervise=supervisor(is_isolated=False).hold_calls
    )
    return _isolated(replace(launch, supervise=supervisor(is_isolated=True).hold_calls), setup, fallback)


def _confine_wrapper(setup: AttemptSetup, confine_runtime: Callable[[], None] | None) -> None:
    """Restrict this thread, with the runtime's own way to confine its writes if it has one."""
    kernel.drop_privileges()
    if confine_runtime:
        confine_runtime()
        return
    overlay = Overlay(setup.scratch, spool.folder(setup.home), setup.plan.temporary_folder)
    if not landlock.allow_writes_only_in(overlay.real_folders, links_in=[overlay.temporary_folder]):
        raise AgentReplayError("Landlock could not confine the command. Give one that starts only the agent.")


def _sandboxed(launch: ProcessLaunch, setup: AttemptSetup) -> ProcessLaunch:
    from . import seatbelt

    Marker.HELD.write(setup.scratch)
    command = seatbelt.sandboxed(
        launch.command,
        launch.environment,
        scratch=setup.scratch,
        spool=spool.folder(setup.home),
        temporary=setup.plan.temporary_folder,
    )
    return replace(launch, command=command)
