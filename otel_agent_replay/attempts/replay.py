"""`replay`: starts the agent again, with a recording in place of the world."""

import math
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from ..edits.sources import CODE
from ..errors import AgentReplayError
from ..launcher import proxy
from ..launcher.record import with_interpreter
from ..model.span import Span
from ..model.verdict import Verdict
from ..replay.plan import Plan
from ..wire import attributes as names
from ..wire.effects import read_effects
from .launch import launched, starts_node
from .planner import ReplayOptions as ReplayOptions
from .planner import make_plan
from .result import judge
from .target import ReplayTarget, context_of, is_node

# One word of Python's options: those with no value, and then perhaps one that takes a value.
_OPTIONS = re.compile(r"-([^-cmWX]*)(?:([cmWX])(.*))?", re.DOTALL)
_UNHOOKED = ("bun", "deno", "java", "go", "ruby", "dotnet", "docker")


def replay(
    subject: ReplayTarget, options: ReplayOptions, warn: Callable[[str], None], confirm: Callable[[str], bool]
) -> Verdict:
    """`warn` hears what may go wrong, before anything runs. `confirm` vets an untrusted command."""
    check(subject, options)
    commands = commands_for(subject, options, confirm)
    if not options.command:
        os.chdir(subject.folder())
    plan = make_plan(subject, options)
    warnings = warnings_about(subject, options, plan)
    for sentence in warnings:
        warn(sentence)

    def attempt(plan: Plan) -> tuple[Verdict, dict[str, list[Any]], float]:
        with launched(subject, options, plan, commands) as (report, exits):
            verdict = judge(subject, plan, report, exits)
            return verdict, report.events(), report.claimed() if verdict.divergence else math.inf

    if subject.rebuilt:
        from .result_guesses import best_attempt

        verdict = best_attempt(plan, attempt, warn)
    else:
        verdict = attempt(plan)[0]
    verdict.notes[:0] = warnings
    return verdict


def check(subject: ReplayTarget, options: ReplayOptions) -> None:
    run = subject.run
    if run.status == "running":
        raise AgentReplayError(f"{run.id} is still running. Replay it once it has ended.")
    if run.fidelity == "view-only":
        raise AgentReplayError("\n  ".join([f"{run.id} cannot be replayed:", *run.gaps]))
    if not subject.interpreters:
        raise AgentReplayError(
            f"{run.id} cannot be replayed without the trace of the process that it ran in. "
            "Export it again from where it was recorded."
        )
    if options.break_at is not None and not 1 <= options.break_at <= len(run.steps):
        raise AgentReplayError(
            f"{run.id} has {len(run.steps)} step(s), so there is no step {options.break_at}."
        )
    tools = sorted({step.name for step in run.steps if step.kind == "tool"})
    if unknown := [name for name in options.run_tools if name not in tools]:
        raise AgentReplayError(
            f"{run.id} called no tool {unknown[0]!r}. Its tools: {', '.join(tools) or 'none'}."
        )
    if subject.is_proxied:
        if options.break_at or options.post_mortem:
            raise AgentReplayError(
                f"{run.id} was recorded through the proxy, where Python's debugger cannot stop the agent. "
                "Give a command that starts it in its own debugger, after --."
            )
        return
    if options.command and (program := os.path.basename(options.command[0])) in _UNHOOKED:
        raise AgentReplayError(
            f"Only Python and Node agents can be replayed: under {program}, the agent would run for real."
        )
    if options.command and starts_node(options.command) and not (subject.has_node or subject.rebuilt):
        raise AgentReplayError(
            f"{run.id} was recorded in Python, so Node cannot replay it. Check the command."
        )
    in_node = starts_node(options.command) if options.command else subject.has_node
    if in_node and (options.break_at or options.post_mortem):
        raise AgentReplayError(
            "Python's debugger cannot stop a Node agent. Use Node's own, as in:\n"
            f"  agent-replay replay {run.id} -- node --inspect-brk agent.mjs"
        )
    if word := _keeping_hooks_out(options.command):
        raise AgentReplayError(
            f"Python's {word} keeps the hooks out, so the agent would run for real. Leave it out."
        )


def _keeping_hooks_out(command: list[str]) -> str | None:
    """The option of the first Python in a command, which may come after `env` or `uv run`."""
    words = dropwhile(lambda word: not re.fullmatch(r"python[\d.]*\w?", os.path.basename(word)), command)
    next(words, None)
    for word in words:
        if not (found := _OPTIONS.fullmatch(word)):
            break
        if set(found[1]) & set("IES"):
            return word
        if found[2] in ("c", "m"):
            break
        if found[2] and not found[3]:
            next(words, None)
    return None


def commands_for(
    subject: ReplayTarget, options: ReplayOptions, confirm: Callable[[str], bool], verb: str = "replay"
) -> list[list[str]]:
    """The recorded processes themselves, since a shell script around them would run for real."""
    if options.command:
        if subject.rebuilt and starts_node(options.command):  # a trace does not say what it ran in
            subject.interpreters[0].name = "node"
        return [with_interpreter(options.command)]
    if subject.rebuilt:
        raise AgentReplayError(
            f"{subject.run.id} was rebuilt from tracing, which does not say how to start the agent. "
            f"Give the command, as in:\n  agent-replay {verb} {subject.run.id} -- python agent.py"
        )
    program = _program if subject.is_proxied else subject.executable
    commands = [[program(span), *_arguments(subject, span)] for span in subject.interpreters]
    if not subject.loaded.trusted:
        typed = [
            [_program(span), *command[1:]]
            for span, command in zip(subject.interpreters, commands, strict=True)
        ]
        shown = " && ".join(map(shlex.join, typed))
        if not confirm(shown):
            raise AgentReplayError(
                f"{subject.run.id} was not recorded by this store, so its command is not run unasked. "
                f"If it is what you expect, add it to the command line:\n  -- {shown}"
            )
        for command in typed:
            check(subject, replace(options, run_tools=[], command=command))
    return commands


def _program(interpreter: Span) -> str:
    if interpreter.name == proxy.LANGUAGE:
        return str(context_of(interpreter).get("executable"))
    return "node" if is_node(interpreter) else "python"


def _arguments(subject: ReplayTarget, interpreter: Span) -> list[str]:
    context = context_of(interpreter)
    arguments = [str(word) for word in context.get("argv", ())[1:]]
    folder = os.path.join(
        subject.folder(), os.path.relpath(context.get("cwd", "."), context.get("root", "."))
    )
    if (
        subject.loaded.trusted
        and arguments
        and arguments[0].endswith(CODE)
        and not os.path.exists(os.path.join(folder, arguments[0]))
    ):
        raise AgentReplayError(
            f"{arguments[0]} is no longer in {os.path.normpath(folder)}. Go to "
            "where it is now, and give the command: "
            f"agent-replay replay {subject.run.id} -- {shlex.join([_program(interpreter), *arguments])}"
        )
    return arguments


def warnings_about(subject: ReplayTarget, options: ReplayOptions, plan: Plan) -> list[str]:
    run, found = subject.run, subject.gaps()
    for item in read_effects(subject.loaded.spans) if options.run_tools else ():
        if item.effect.name in options.run_tools and "mcp" in item.effect.request:
            found.append(f"--run-tool cannot run {item.effect.name} in its MCP server, so that is answered.")
    if subject.is_hosted:
        missing = subject.root.attributes.get(names.ORDINAL, 1) - len(plan.hosted)
        if subject.entry.get("kind") == "block" and missing > 0:
            found.append(
                f"{missing} earlier capture() block(s) of this process were not "
                "kept, so the program has to reach "
                "this one without them. As a decorator, capture() can start at any job."
            )
    elif subject.has_node:
        if not options.command and run.command and os.path.basename(run.command[0]) not in ("node", "tsx"):
            found.append(
                f"Only the agent's own processes of `{shlex.join(run.command)}` "
                "are replayed; the rest of it is not run."
            )
    elif not options.command and run.command and _is_wrapped(run.command, subject.context.get("argv", [])):
        found.append(
            f"Only the Python processes of `{shlex.join(run.command)}` are "
            "replayed; the rest of it is not run."
        )
    return list(dict.fromkeys(found))


def _is_wrapped(command: list[str], argv: list[str]) -> bool:
    """Whether the recorded command was more than the interpreter, or a script that names one."""
    script = [os.path.basename(command[0]), *command[1:]]
    return argv[1:] != command[1:] and [*map(os.path.basename, argv[1:2]), *argv[2:]] != script
