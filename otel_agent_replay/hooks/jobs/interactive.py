"""Makes a run of each pass through a Streamlit script, and of each cell of a notebook or IPython's prompt.

These catch every exception and go on, so their process ends well whatever has failed. None can be replayed.
"""

import os
from typing import Any

from ...model.effect import EntryKind
from .. import callers
from ..containment import contained
from ..patches import Wrapper, argument, patch
from ..session import RunEntry, Session, current, process_session
from .runs import JobRun
from .workers import is_replay, job_host

_ADVICE = "To replay the agent, call it from a script, and record that."
_STREAMLIT_GAP = (
    f"A Streamlit script depends on a browser's widgets and session, which are not recorded. {_ADVICE}"
)
_CELL_GAP = f"A cell depends on what earlier cells left in memory, and no command runs it again. {_ADVICE}"

# This is set once a server has started, which Streamlit's `AppTest` never does.
_streamlit_host: Session | None = None


def _unreplayable(action: str, gap: str) -> Wrapper:
    """Return a wrapper for a function that waits for a person. A replay stops there, and does not hang."""

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if host := job_host():
            host.refuse(action, gap)
            host.gap(gap, blocks_replay=True)
        return wrapped(*args, **kwargs)

    return wrapper


def _begin(host: Session | None, entry: RunEntry, gap: str, labels: dict[str, Any]) -> JobRun | None:
    if host is not None:
        with contained(host, "starting a run"):
            run = JobRun(host, entry, labels=labels)
            run.session.gap(gap, blocks_replay=True)
            return run
    return None


def _start_streamlit(wrapped: Any, runtime: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    global _streamlit_host
    _streamlit_host = job_host()
    return _unreplayable("serve a Streamlit app", _STREAMLIT_GAP)(wrapped, runtime, args, kwargs)


def _run_script(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context = argument(args, kwargs, 1, "ctx")
    entry = RunEntry(EntryKind.STREAMLIT, os.path.basename(context.main_script_path))
    run = _begin(_streamlit_host, entry, _STREAMLIT_GAP, {"session.id": context.session_id})
    if run is None:
        return wrapped(*args, **kwargs)
    try:
        with run.inside():
            return wrapped(*args, **kwargs)
    finally:
        run.end(run.session.state.error)


def _note_script_error(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep the exception, from the script or one of its fragments, that Streamlit is about to show."""
    if args and (scope := current()) and scope.session is not process_session():
        scope.session.state.error = args[0]
    return wrapped(*args, **kwargs)


def _is_typed_by_person(shell: Any) -> bool:
    """False for a shell that a program drives, as an agent does to run the code that a model wrote."""
    modules = map(callers.module_of, callers.stack())
    return hasattr(shell, "kernel") or "IPython.terminal.interactiveshell" in modules


async def _run_cell(wrapped: Any, shell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    host = job_host() if not is_replay() and _is_typed_by_person(shell) else None
    source = str(argument(args, kwargs, 0, "raw_cell"))
    run = _begin(
        host, RunEntry(EntryKind.CELL, f"cell {shell.execution_count}", {"source": source}), _CELL_GAP, {}
    )
    if run is None:
        return await wrapped(*args, **kwargs)
    try:
        with run.inside():
            result = await wrapped(*args, **kwargs)
    except BaseException as error:
        run.end(error)
        raise
    run.end(result.error_before_exec or result.error_in_exec)
    return result


def install_streamlit_runtime(module: Any) -> None:
    patch(module.Runtime, "start", _start_streamlit)


def install_streamlit_scripts(module: Any) -> None:
    patch(module, "exec_func_with_error_handling", _run_script)


def install_streamlit_errors(module: Any) -> None:
    is_recent = hasattr(module, "handle_user_script_exception")
    patch(
        module,
        "handle_user_script_exception" if is_recent else "handle_uncaught_app_exception",
        _note_script_error,
    )


def install_cells(module: Any) -> None:
    patch(module.InteractiveShell, "run_cell_async", _run_cell)


def install_prompt(module: Any) -> None:
    patch(module.TerminalInteractiveShell, "mainloop", _unreplayable("wait at IPython's prompt", _CELL_GAP))


def install_kernel(module: Any) -> None:
    # Jupyter sets this for a kernel that it starts. Whether that run can be replayed is for Jupyter's
    # process to say, since it may have started the kernel inside a tool.
    if is_replay() or "JPY_PARENT_PID" not in os.environ:
        patch(module.IPKernelApp, "initialize", _unreplayable("start a notebook's kernel", _CELL_GAP))


def install_kernel_launcher(module: Any) -> None:
    patch(module, "launch_kernel", _unreplayable("start a notebook's kernel", _CELL_GAP))
