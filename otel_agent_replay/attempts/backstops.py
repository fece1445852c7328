"""What the launcher does to keep an attempt's native code from the real world, before the agent starts."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ..replay import private_folders
from ..replay.native_code import Marker
from ..wire import spool
from .processes import ProcessLaunch
from .runtimes import AttemptSetup, ProxyRuntime, Runtime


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
    """Add private temporary folders on Linux, and the sandbox on macOS."""
    plan, scratch, spool_folder = setup.plan, setup.scratch, spool.folder(setup.home)
    if isinstance(runtime, ProxyRuntime):  # its host confines the agent, temporary folder included, if it can
        variables = {"TMPDIR": private_folders.substitute(scratch)} if runtime.why_unconfined() else {}
        return replace(launch, environment=launch.environment | variables, ends_itself=True)
    if plan.lets_tools_run:
        return launch
    if sys.platform == "linux":
        isolate = partial(private_folders.make_private, scratch, plan.temporary_folder, [spool_folder])
        return replace(launch, isolate=isolate)
    from . import seatbelt

    if not seatbelt.is_working():
        return launch
    Marker.HELD.write(scratch)
    command = seatbelt.sandboxed(
        launch.command,
        launch.environment,
        scratch=scratch,
        spool=spool_folder,
        temporary=plan.temporary_folder,
    )
    return replace(launch, command=command)
