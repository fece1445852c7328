"""`export --format pytest`: writes a run as a regression test, with its bundle in the same folder."""

import json
import os
import re
import shlex
from dataclasses import dataclass

from ..attempts.runtimes import portable_word
from ..attempts.target import ReplayTarget, find
from ..errors import AgentReplayError
from ..model.run import Fidelity, Status
from ..wire import bundle

_TEST_TEMPLATE = '''\
"""A regression test, written by `agent-replay export`. It needs no store, key or network."""


def test_{name}(agent_replay):
    # {about}
    agent_replay.verify(
        {bundle},
        command=[{command}],
        folder={folder},  # where the command runs, relative to this file{more}
    )
'''
_SAME_ANSWERS_COMMENT = "# This tests the code: the model's answers stay if instructions or tools change."


@dataclass(slots=True)
class WrittenTest:
    """What an exported test refers to: its run, its bundle's path and the agent's command."""

    run_id: str
    bundle: str
    command: list[str]


def is_exported_test(source: bytes) -> bool:
    """True if this source calls the `agent_replay` fixture, as an exported test does."""
    return re.search(rb"\bagent_replay\.verify\(", source) is not None


def export_test(name: str, path: str, command: list[str], *, with_earlier: bool) -> WrittenTest:
    """Write the test to `path`, and its bundle next to it. An empty `command` means the recorded one."""
    from ..wire.files import save_file
    from .run_files import export

    target = find(name)
    run = target.run
    _check_exportable(target, path)
    folder = os.getcwd() if command else target.folder(os.getcwd())
    command = [portable_word(word, folder) for word in command] or command_of(target)
    if not command:
        raise AgentReplayError(
            f"{run.id} does not say how to start the agent with one command. Add one, as in:\n"
            f"  agent-replay export {shlex.quote(name)} -o {shlex.quote(path)} -- python agent.py"
        )
    bundle_path = path.removesuffix(".py") + bundle.SUFFIX
    test = source_of_test(target, path, command, folder, ["--with-earlier"] * with_earlier)
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    export(name if os.path.exists(name) else run.trace_id, bundle_path, "bundle", with_earlier=with_earlier)
    save_file(path, [test.encode()])
    return WrittenTest(run.id, bundle_path, command)


def source_of_test(
    target: ReplayTarget,
    path: str,
    command: list[str],
    folder: str,
    flags: list[str],
    *,
    accept_cleared: bool = False,
) -> str:
    """Return the text of a test at `path`, which runs `command` in `folder` with these flags of `verify`."""
    run, bundle_path = target.run, path.removesuffix(".py") + bundle.SUFFIX
    ending = f"ended with {run.error.type}" if run.error else "raised no error"
    return _TEST_TEMPLATE.format(
        name=f"{re.sub(r'[^a-z0-9]+', '_', run.agent.lower()).strip('_')[:40] or 'agent'}_{run.id}",
        about=re.sub(r"[^\w .,-]", "?", f"{run.id}, of {run.started_at:%Y-%m-%d}, {ending}."[:100]),
        bundle=_literal(os.path.basename(bundle_path)),
        command=", ".join(map(_literal, command)),
        folder=_literal(os.path.relpath(os.path.realpath(folder), os.path.dirname(os.path.realpath(path)))),
        more=_options_lines(target, flags) + "\n        accept_cleared=True," * accept_cleared,
    )


def _options_lines(target: ReplayTarget, flags: list[str]) -> str:
    """Return the test's `options` argument, if it needs one."""
    is_loose = _is_crash_in_code(target)
    flags = ["--same-answers"] * (is_loose and "--same-answers" not in flags) + flags
    lines = [_SAME_ANSWERS_COMMENT] * is_loose + [f"options={json.dumps(flags)},"] * bool(flags)
    return "".join(f"\n        {line}" for line in lines)


def _is_crash_in_code(target: ReplayTarget) -> bool:
    """True if the run crashed, and its fix is not known to have changed the instructions or the tools."""
    from ..verify import acceptance, continuations, refresh

    if target.run.status != Status.FAILED:
        return False
    if accepted := acceptance.load(target):
        return not accepted.is_prompt_fix
    newest = continuations.load(target, look_in_store=False)[:1]
    return not any(refresh.changes_prompt(target, continuations.unpack(each).spans) for each in newest)


def command_of(target: ReplayTarget) -> list[str]:
    """Return a command that starts the agent in any copy of the project, or [] if there is none."""
    if not target.capabilities.has_command or len(target.interpreters) != 1:
        return []
    context = target.context
    root = str(context.get("root", "."))
    if context.get("cwd", root) != root:
        return []
    return target.runtime.portable_command(context)


def _check_exportable(target: ReplayTarget, path: str) -> None:
    """Raise if the run cannot be made a test, or if writing `path` would overwrite another file."""
    run = target.run
    if not path.endswith(".py"):
        raise AgentReplayError(f"A test's name must end in .py, as in -o test_{run.id}.py")
    if run.status == Status.RUNNING:
        raise AgentReplayError(f"{run.id} is still running. Export it once it has ended.")
    if run.fidelity == Fidelity.VIEW_ONLY:
        raise AgentReplayError(
            "\n  ".join([f"{run.id} cannot be replayed, so it cannot be exported as a test:", *run.gaps])
        )
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if (source := file.read()) and not is_exported_test(source):
                raise AgentReplayError(f"{path} exists, and is not an exported test. Choose another name.")


def _literal(text: str) -> str:
    """Return the text as a Python string literal, in double quotes where possible."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
