"""`replay`: starts the agent again, and answers everything that it asks of the world from a recording."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from itertools import dropwhile
from typing import NamedTuple

from .. import config
from ..edits.sources import SOURCE_SUFFIXES
from ..errors import AgentReplayError
from ..launcher.record import with_interpreter
from ..model.kinds import Kind
from ..model.run import Fidelity, Status
from ..model.span import Span
from ..model.verdict import Verdict, VerdictKind
from ..wire.effects import read_effects
from .moved_command import in_todays_project, installed_command, locate
from .result import AttemptResult
from .result_guesses import run_with_best_guess
from .runtimes import NODE, context_of, starts_node
from .spec import AttemptSpec, ReplayOptions, changed_definitions, make_spec
from .target import ReplayTarget

# One word of Python's command line: options with no value, then perhaps one that takes a value.
_PYTHON_OPTIONS = re.compile(r"-(?P<flags>[^-cmWX]*)(?:(?P<option>[cmWX])(?P<value>.*))?", re.DOTALL)
_PROGRAMS_WITHOUT_HOOKS = ("bun", "deno", "java", "go", "ruby", "dotnet", "docker")
# A replay needs no token that may write, so it sends at most its verdict, and none of the user's own files.
_NOT_STORED_NOTE = (
    "This replay is not stored, since a collector is never sent one. To `show` or `diff` a replay, export "
    "the run as a bundle, and replay that without AGENT_REPLAY_SERVER."
)


def replay(
    target: ReplayTarget, options: ReplayOptions, warn: Callable[[str], None], confirm: Callable[[str], bool]
) -> Verdict:
    """Replay a run, and say whether it was reproduced.

    `warn` is told what may go wrong, before anything runs. `confirm` is given the questions of
    `commands_for`.
    """
    check_replayable(target, options)
    spec = make_spec([target], options, commands_for(target, options, confirm))
    spec.plan.changed = changed_definitions(spec)
    warnings = warnings_about(spec)
    for sentence in warnings:
        warn(sentence)
    verdict = replay_verdict(run_with_best_guess(spec, lambda result: not result.divergence(), warn))
    verdict.notes[:0] = warnings
    if config.server():
        verdict.notes.append(_NOT_STORED_NOTE)
    return verdict


def replay_verdict(result: AttemptResult) -> Verdict:
    """Return `reproduced` or `diverged` for an attempt."""
    target, report, divergence = result.spec.target, result.report, result.replay_divergence()
    if target.root.end_ns is None:
        ending = "was stopped where the recording breaks off"
    elif report.served and not target.is_hosted:
        ending = f"answered its {len(result.plan.hosted)} request(s) as recorded"
    elif report.divergences:
        ending = "was stopped at the divergence"
    elif divergence or target.run.status == Status.UNKNOWN:
        ending = result.ending()
    else:
        ending = f"{result.ending()} as recorded"
    return Verdict(
        result.plan.target,
        VerdictKind.DIVERGED if divergence else VerdictKind.REPRODUCED,
        notes=[*result.notes, *(result.hints(divergence) if divergence else ())],
        divergence=divergence,
        steps=len(target.run.steps),
        ending=ending,
        replay_trace_id=result.trace_id,
    )


def check_replayable(target: ReplayTarget, options: ReplayOptions) -> None:
    """Raise if the run cannot be replayed, or not with these options."""
    run = target.run
    if run.status == Status.RUNNING:
        raise AgentReplayError(f"{run.id} is still running. Replay it once it has ended.")
    if run.fidelity == Fidelity.VIEW_ONLY:
        raise AgentReplayError("\n  ".join([f"{run.id} cannot be replayed:", *run.gaps]))
    if not target.interpreters:
        raise AgentReplayError(
            f"{run.id} cannot be replayed without the trace of the process that it ran in. "
            "Export it again from where it was recorded."
        )
    if options.break_at is not None and not 1 <= options.break_at <= len(run.steps):
        raise AgentReplayError(
            f"{run.id} has {len(run.steps)} step(s), so there is no step {options.break_at}."
        )
    tools = sorted({step.name for step in run.steps if step.kind == Kind.TOOL})
    if unknown := [name for name in options.run_tools if name not in tools]:
        raise AgentReplayError(
            f"{run.id} called no tool {unknown[0]!r}. Its tools: {', '.join(tools) or 'none'}."
        )
    if options.command and target.capabilities.can_replace_code:
        _check_loads_hooks(target, options.command)
    if options.uses_debugger:
        target.runtime.check_debugger(run.id, options.command)


def _check_loads_hooks(target: ReplayTarget, command: list[str]) -> None:
    """Raise if a command would start the agent without the hooks that the recording needs."""
    if (program := os.path.basename(command[0])) in _PROGRAMS_WITHOUT_HOOKS:
        raise AgentReplayError(
            f"Only Python and Node agents can be replayed: under {program}, the agent would run for real."
        )
    capabilities = target.capabilities
    if starts_node(command) and capabilities.has_command and not capabilities.has_javascript:
        raise AgentReplayError(
            f"{target.run.id} was recorded in Python, so Node cannot replay it. Check the command."
        )
    if option := _option_disabling_hooks(command):
        raise AgentReplayError(
            f"Python's {option} keeps the hooks out, so the agent would run for real. Leave it out."
        )


def _option_disabling_hooks(command: list[str]) -> str | None:
    """Return the word with -I, -E or -S that is given to a command's first Python, if there is one.

    That Python may come after `env` or `uv run`.
    """
    words = dropwhile(lambda word: not re.fullmatch(r"python[\d.]*\w?", os.path.basename(word)), command)
    next(words, None)
    for word in words:
        if not (found := _PYTHON_OPTIONS.fullmatch(word)):
            break
        if set(found["flags"]) & set("IES"):
            return word
        if found["option"] in ("c", "m"):  # the remaining words are the program's
            break
        if found["option"] and not found["value"]:  # the next word is its value
            next(words, None)
    return None


def commands_for(
    target: ReplayTarget, options: ReplayOptions, confirm: Callable[[str], bool], verb: str = "replay"
) -> list[list[str]]:
    """Return the commands to start, once the user has agreed to whatever could do harm.

    `confirm` puts a yes-or-no question to the user: whether to run the command of a run that was recorded
    elsewhere, or an agent that cannot be confined. `verb` is the subcommand to show in an error.
    """
    commands = _chosen_commands(target, options, confirm, verb)
    reason = None if options.unconfined else target.runtime.why_unconfined()
    if reason and not confirm(f"The agent cannot be confined. {reason}\nRun it all the same?"):
        raise AgentReplayError(
            f"{target.run.id} was not started, since the agent cannot be confined. {reason}\n"
            "If that can do no harm here, add --unconfined."
        )
    return commands


def _chosen_commands(
    target: ReplayTarget, options: ReplayOptions, confirm: Callable[[str], bool], verb: str
) -> list[list[str]]:
    """Return the user's command, or else one for each recorded process.

    A shell script around the recorded processes is left out, since it would run for real.
    """
    if options.command:
        if not target.capabilities.has_command and starts_node(options.command):
            target.interpreters[0].name = NODE  # a trace does not say what it ran in, so the command decides
        return [with_interpreter(options.command, options.folder)]
    if not target.capabilities.has_command:
        raise AgentReplayError(
            f"{target.run.id} was rebuilt from tracing, which does not say how to start the agent. "
            f"Give the command, as in:\n  agent-replay {verb} {target.name_to_type} -- python agent.py"
        )
    processes = [_recorded_command(target, span, options.folder) for span in target.interpreters]
    if not target.loaded.trusted:
        as_typed = [[program.typed, *arguments] for program, arguments in processes]
        shown = " && ".join(map(shlex.join, as_typed))
        one_line = shown.replace("\n", "\\n")
        if not confirm(f"This run was recorded elsewhere. Its command is:\n  {one_line}\nRun it here?"):
            raise AgentReplayError(
                f"{target.run.id} was not recorded by this store, so its command is not run unasked. "
                f"If it is what you expect, add it to the command line:\n  -- {shown}"
            )
        for command in as_typed:
            check_replayable(target, replace(options, run_tools=[], command=command))
    return [[program.path or locate(program.typed, target.run.id), *words] for program, words in processes]


class _Program(NamedTuple):
    typed: str  # as a person would name it
    path: str | None  # None for an installed command, which has to be found here


def _recorded_command(
    target: ReplayTarget, interpreter: Span, default_folder: str
) -> tuple[_Program, list[str]]:
    """Return the program and the arguments that start a recorded process on this machine."""
    context, arguments = context_of(interpreter), _recorded_arguments(target, interpreter, default_folder)
    program = _Program(target.runtime.program(interpreter), target.executable(interpreter))
    name = installed_command(context) if program.typed == "python" else None
    if name and not (target.loaded.trusted and os.path.exists(context["argv"][1])):
        return _Program(name, None), arguments[1:]
    return program, arguments


def _recorded_arguments(target: ReplayTarget, interpreter: Span, default_folder: str) -> list[str]:
    """Return the arguments of a recorded process. Raise if the script that they name has gone."""
    context = context_of(interpreter)
    arguments = [str(word) for word in context.get("argv", ())[1:]]
    arguments = in_todays_project(arguments, str(context.get("root")), target.folder(default_folder))
    subfolder = os.path.relpath(context.get("cwd", "."), context.get("root", "."))
    folder = os.path.join(target.folder(default_folder), subfolder)
    names_a_script = target.loaded.trusted and arguments and arguments[0].endswith(SOURCE_SUFFIXES)
    if names_a_script and not os.path.exists(os.path.join(folder, arguments[0])):
        command = shlex.join([target.runtime.program(interpreter), *arguments])
        raise AgentReplayError(
            f"{arguments[0]} is no longer in {os.path.normpath(folder)}. Go to where it is now, "
            f"and give the command: agent-replay replay {target.run.id} -- {command}"
        )
    return arguments


def warnings_about(spec: AttemptSpec) -> list[str]:
    """Return a sentence for each thing that may keep an attempt from following the recording."""
    target, plan = spec.target, spec.plan
    warnings = target.gaps()
    for item in read_effects(target.loaded.spans) if plan.run_tools else ():
        if item.effect.is_mcp_tool and item.effect.name in plan.run_tools:
            warnings.append(
                f"--run-tool cannot run {item.effect.name} in its MCP server, so that is answered."
            )
    if target.is_capture_block and (missing := target.ordinal - len(plan.hosted)) > 0:
        warnings.append(
            f"{missing} earlier capture() block(s) of this process were not kept, so the program has to "
            "reach this one without them. As a decorator, capture() can start at any job."
        )
    if target.run.command and not (target.is_hosted or spec.own_command):
        warnings += filter(None, [target.runtime.wrapper_warning(target.run.command, target.context)])
    return list(dict.fromkeys(warnings))
