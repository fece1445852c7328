"""How a replay differs between Python, Node, and a program that was recorded through the proxy."""

import os
import shlex
import shutil
import signal
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import config
from ..edits import javascript
from ..errors import AgentReplayError
from ..installation import agent_python
from ..launcher import proxy
from ..launcher.child import hooked_environment
from ..model.span import Span
from ..replay.plan import Plan
from ..wire import attributes as names
from ..wire.effects import json_attribute
from ..wire.handover import Handover
from ..wire.preload import with_preload
from .processes import ProcessLaunch

NODE = "node"
"""The name of a Node process's interpreter span."""

_NODE_PROGRAMS = ("node", "nodejs", "npm", "npx", "pnpm", "yarn", "tsx", "ts-node")


class Capabilities(NamedTuple):
    """What a recording holds, and what a replay of it can do. The defaults are those of a Python agent."""

    has_command: bool = True  # it says how to start the agent
    has_source: bool = True  # it holds the source files as they ran
    has_surroundings: bool = True  # it holds the variables that the agent read, and what the agent printed
    has_packages: bool = True  # it holds Python's version, packages and hash seed
    has_exact_tools: bool = True  # it holds each tool's result with its type, and the effects inside the tool
    has_javascript: bool = False  # some of the agent's code is JavaScript or TypeScript
    can_replace_code: bool = True  # the hooks load the agent's code, so they can patch it and watch it run
    can_use_pdb: bool = True


@dataclass(frozen=True, slots=True)
class AttemptSetup:
    """What all the processes of one attempt share."""

    plan: Plan
    scratch: str  # the folder that holds the plan, the report and the overlay
    folder: str  # the project's
    home: str  # of the store that the attempt is recorded in
    environment: Mapping[str, str]
    stderr: int
    has_own_command: bool  # the user gave a command, in place of the recorded ones

    @property
    def restores_context(self) -> bool:
        """True if each process gets its recorded folder and module paths, which a forger could abuse."""
        return self.plan.trusted and not self.has_own_command


def context_of(interpreter: Span) -> dict[str, Any]:
    """Return what was recorded of a process's start: its arguments, folder, executable and so on."""
    return dict(json_attribute(interpreter, names.CONTEXT, {}))


def starts_node(command: list[str]) -> bool:
    return os.path.basename(command[0]) in _NODE_PROGRAMS


def portable_word(word: str, folder: str) -> str:
    """Return a word of a command, made relative if it names a script inside `folder`."""
    return word.removeprefix(folder + os.sep) if word.endswith(".py") else word


class Runtime:
    """Knows how to start, serve and end the processes of a replay. This base class does so for Python."""

    capabilities = Capabilities()
    source_suffixes: tuple[str, ...] = (".py",)

    # The command.

    def program(self, interpreter: Span) -> str:
        """Return the name that a person would type to start a recorded process."""
        return "python"

    def executable(self, interpreter: Span, *, trusted: bool) -> str:
        """Return the program to start for a recorded process: the recorded one, if it can be used."""
        recorded = context_of(interpreter).get("executable")
        if trusted and recorded and os.path.exists(recorded):
            return str(recorded)
        return NODE if interpreter.name == NODE else agent_python()

    def portable_command(self, context: dict[str, Any]) -> list[str]:
        """Return a command that starts a recorded process in any copy of the project."""
        words = _arguments(context)
        script = words[0] if words else ""
        beside_python = os.path.dirname(script) == os.path.dirname(str(context.get("executable")))
        if os.path.isabs(script) and beside_python:  # an installed command, such as uvicorn
            return [os.path.basename(script), *words[1:]]
        return ["python", *(portable_word(word, str(context.get("root", "."))) for word in words)]

    def wrapper_warning(self, command: list[str], context: dict[str, Any]) -> str | None:
        """Return a warning if the recorded command was more than the interpreter, or a script for it."""
        argv = context.get("argv", [])
        as_script = [os.path.basename(command[0]), *command[1:]]
        if argv[1:] == command[1:] or [*map(os.path.basename, argv[1:2]), *argv[2:]] == as_script:
            return None
        return (
            f"Only the Python processes of `{shlex.join(command)}` are replayed; the rest of it is not run."
        )

    def check_debugger(self, run_id: str, command: list[str]) -> None:
        """Raise unless pdb can stop the agent. `command` is the user's own, or empty."""
        if starts_node(command) if command else not self.capabilities.can_use_pdb:
            raise AgentReplayError(
                "Python's debugger cannot stop a Node agent. Use Node's own, as in:\n"
                f"  agent-replay replay {run_id} -- node --inspect-brk agent.mjs"
            )

    # The processes.

    def why_unconfined(self) -> str | None:
        """Say what a replay on this machine could do for real, and why. None means that it is confined."""
        return None

    def serving(self, setup: AttemptSetup) -> AbstractContextManager[None]:
        """Return a context in which whatever the agent's processes need is running beside them."""
        return nullcontext()

    def launch(
        self, setup: AttemptSetup, command: list[str], interpreter: Span, handover: Handover
    ) -> ProcessLaunch:
        """Return how to start `command` so that it replays the recorded process `interpreter`."""
        context = context_of(interpreter)
        seed = str(context.get("hash_seed") or "")
        environment = hooked_environment(
            handover,
            seed if seed.isdecimal() and int(seed) < 2**32 else None,
            context.get("python_path") if setup.restores_context else setup.environment.get("PYTHONPATH"),
            setup.environment,
        )
        # A query is matched with its secrets marked, so the replay must spare the same names.
        if (exempt := context.get("redact_exempt")) or config.redact_exempt():
            environment[config.redact_exempt.variable] = str(exempt or "").replace("\0", "")
        zone = str(context.get("time_zone") or "")
        names_a_file = zone.lstrip(":").startswith("/") or ".." in zone
        if zone and (setup.plan.trusted or not names_a_file):
            environment["TZ"] = zone
        return ProcessLaunch(command, environment, _working_folder(setup, context))

    def end_descendants(self, child: int) -> None:
        """End those descendants of a process that the report does not list. With the hooks, it lists all."""


class NodeRuntime(Runtime):
    """A recording with at least one Node process. It may have Python processes too."""

    capabilities = Capabilities(has_packages=False, has_javascript=True, can_use_pdb=False)
    source_suffixes = (".py", *javascript.MODULES)

    def program(self, interpreter: Span) -> str:
        return NODE if interpreter.name == NODE else super().program(interpreter)

    def portable_command(self, context: dict[str, Any]) -> list[str]:
        words = _arguments(context)
        # tsx starts Node with `--require PATH --import URL`, both of which say where it is installed.
        is_tsx = words[:1] == ["--require"] and "/tsx/" in words[1] and words[2:3] == ["--import"]
        return [NODE, "--import", "tsx", *words[4:]] if is_tsx else [NODE, *words]

    def wrapper_warning(self, command: list[str], context: dict[str, Any]) -> str | None:
        if os.path.basename(command[0]) in (NODE, "tsx"):
            return None
        return (
            f"Only the agent's own processes of `{shlex.join(command)}` are replayed; "
            "the rest of it is not run."
        )

    def serving(self, setup: AttemptSetup) -> AbstractContextManager[None]:
        from .node_launch import NodeLaunch

        return NodeLaunch(setup.plan, setup.scratch, setup.home).serving(
            setup.folder, setup.environment, setup.stderr
        )

    def launch(
        self, setup: AttemptSetup, command: list[str], interpreter: Span, handover: Handover
    ) -> ProcessLaunch:
        from .node_launch import NodeLaunch

        launch = super().launch(setup, command, interpreter, handover)
        if not (setup.has_own_command or interpreter.name == NODE):
            return launch
        context, environment = context_of(interpreter), launch.environment
        if setup.restores_context and "node_options" in context:
            environment = environment | {"NODE_OPTIONS": with_preload(str(context["node_options"]))}
        node = NodeLaunch(setup.plan, setup.scratch, setup.home)
        return replace(
            launch,
            # The new PATH has our wrapper for `node`, which the first process does not need.
            command=[located(command[0], launch.folder, environment), *command[1:]],
            environment=node.environment(environment),
            confine=node.confine,
        )


class ProxyRuntime(Runtime):
    """A program with no hooks, of which only the model calls and plain HTTP were recorded."""

    capabilities = Capabilities(
        has_source=False, has_packages=False, can_replace_code=False, can_use_pdb=False
    )

    def program(self, interpreter: Span) -> str:
        if interpreter.name == proxy.LANGUAGE:
            return str(context_of(interpreter).get("executable"))
        return NODE if interpreter.name == NODE else super().program(interpreter)

    def executable(self, interpreter: Span, *, trusted: bool) -> str:
        return self.program(interpreter)

    def portable_command(self, context: dict[str, Any]) -> list[str]:
        inside = str(context.get("root", ".")) + os.sep
        words = map(str, context.get("argv", ()))
        return [f"./{word.removeprefix(inside)}" if word.startswith(inside) else word for word in words]

    def check_debugger(self, run_id: str, command: list[str]) -> None:
        raise AgentReplayError(
            f"{run_id} was recorded through the proxy, where Python's debugger cannot stop the agent. "
            "Give a command that starts it in its own debugger, after --."
        )

    def why_unconfined(self) -> str | None:
        if proxy.can_confine():
            return None
        return (
            "It was recorded through the proxy, so confining it takes Linux 5.13 or later, with Landlock or "
            "user namespaces. Here its tools would run for real: they would change files, and could send "
            "their requests again."
        )

    def launch(
        self, setup: AttemptSetup, command: list[str], interpreter: Span, handover: Handover
    ) -> ProcessLaunch:
        folder = _working_folder(setup, context_of(interpreter))
        # `hosting` checks the program from our own folder, but the agent must see its command unchanged.
        program = located(command[0], folder, setup.environment)
        *host, _ = proxy.host_command([program], handover, confined=proxy.can_confine())
        return ProcessLaunch([*host, *command], dict(setup.environment), folder)

    def end_descendants(self, child: int) -> None:
        from ..launcher.proxy.process_tree import end_descendants

        os.kill(child, signal.SIGSTOP)  # or the proxy's host would report their end as the agent's own
        end_descendants(child)


def runtime_for(interpreters: list[Span]) -> Runtime:
    """Return the runtime that can replay these recorded processes."""
    languages = {span.name for span in interpreters}
    if proxy.LANGUAGE in languages:
        return ProxyRuntime()
    return NodeRuntime() if NODE in languages else Runtime()


def _arguments(context: dict[str, Any]) -> list[str]:
    return [str(word) for word in context.get("argv", ())[1:]]


def _working_folder(setup: AttemptSetup, context: dict[str, Any]) -> str:
    recorded = context.get("cwd", "")
    return str(recorded) if setup.restores_context and os.path.isdir(recorded) else setup.folder


def located(program: str, folder: str, environment: Mapping[str, str]) -> str:
    """Return the path that a shell in `folder` would run for `program`, or the name if it finds none."""
    if os.sep in program:
        return shutil.which(os.path.join(folder, program)) or program
    search = os.pathsep.join(os.path.join(folder, entry) for entry in os.get_exec_path(environment))
    return shutil.which(program, path=search) or program
