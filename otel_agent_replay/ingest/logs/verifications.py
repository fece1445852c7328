"""Recognises commands that run tests, builds and other checks, and reads whether they passed."""

import json
import re
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from ...model.run import Failure, StepOutcome

_CHECK_TOOL = re.compile(r"(run|execute)[_-]?(unit[_-]?)?(tests?|build|lint(er)?)|pytest", re.IGNORECASE)
_COMMAND_IN_SCRIPT = re.compile(r"""\b(?:cmd|command)["']?\s*:\s*("(?:[^"\\]|\\.)*+")""")
_SHELL_WRAPPER = re.compile(r"""\s*(?:\S*/)?(?:ba|z)?sh\s+-l?c\s+(["']?)(.*)\1\s*""", re.DOTALL)
# Here-documents, quoted strings and comments, in which a command's name means nothing.
_NOT_CODE = re.compile(
    r"""<<-?\s*["']?(\w++)["']?.*?(?:\n\t*\1(?=\n|\Z)|\Z)|"(?:[^"\\]|\\.)*+"?|'[^']*+'?|(?<!\S)#[^\n]*""",
    re.DOTALL,
)
_SEPARATOR = re.compile(r"(&&|\|\||[|;\n])")
_CHECK_TARGET = r"(?:tests?|build|lint|check|type-?check|verify|compile|e2e)(?:[:_-]\S*)?"
_OPTIONS = r"(?:(?:-C|-f|-p|-pl|-w|--filter|--prefix|--cwd|--dir|--workspace)\s+\S+\s+|[-+]\S+\s+)*+"
# Any variables and wrappers (`env`, `npx`, `uv run` ...), then any interpreter, then a known check.
_CHECK_COMMAND = re.compile(
    rf"""[\s(]*+(?:\w+=\S*\s+|(?:sudo|time|env|npx|bunx|uvx|xvfb-run)\s+{_OPTIONS}|timeout\s+\S+\s+
        |(?:uv|poetry|pipenv|pdm|hatch|coverage)\s+run\s+{_OPTIONS}|(?:bundle|pnpm|npm)\s+exec\s+)*+
    (?:\S*/)?(?:python[\d.]*\s+(?:-[BuI]\s+)*(?:-m\s+|\S*/)?|(?:ba)?sh\s+(?:\S*/)?|(?:pnpm|yarn)\s+)??
    (?:py\.?test|unittest|tox|nox|mypy|pyright|flake8|pylint|ruff\s+check|(?:manage|setup)\.py\s+test
        |run[_-]?tests?(?:\.py|\.sh)?|test\.sh|jest|vitest|mocha|tsc|eslint|playwright\s+test|rspec|phpunit|ctest
        |golangci-lint\s+run|xcodebuild|node\s+--test|cmake\s+--build|(?:vite|next)\s+build
        |(?:npm|pnpm|yarn|bun|deno|turbo|composer)\s+{_OPTIONS}(?:run\s+{_OPTIONS})?{_CHECK_TARGET}
        |(?:go|cargo|dotnet|swift|bazel|mix|zig|flutter|dart)\s+{_OPTIONS}(?:test|build|check|vet|clippy|nextest)
        |(?:mvnw?|gradlew?|sbt)\s+{_OPTIONS}(?:clean\s+)?(?:\S*:)?(?:{_CHECK_TARGET}|package|install)
        |(?:make|just|rake|ninja)\s+{_OPTIONS}(?:clean\s+)?(?:{_CHECK_TARGET}|all)|make(?=(?:\s+-\S+|\s+\S*>\S*)*\s*$)
    )(?=[\s)]|$)""",
    re.VERBOSE,
)
# A cheap test that rules out most commands before the full pattern is tried.
_CHECK_HINT = re.compile(
    "test|build|lint|check|make|mypy|pyright|flake8|[tn]ox|jest|mocha|tsc|rspec|phpunit|vet|clippy|mvn|gradle|verify|compile|e2e|all"
)
_NO_RUN_FLAG = re.compile(r"\s(?:--version|--help|-h|--collect-only|--watch|--init)(?!\S)")
_FAILED = re.compile(
    r"\b[1-9]\d* (?:failed|failing|failures?|errors?)\b|^(?:FAILED|FAIL|--- FAIL:|npm ERR!)(?:\s|$)"
    r"|BUILD FAIL|\berror(?: TS\d+|\[E\d+\]):|test result: FAILED|^make(?:\[\d+\])?: \*\*\*",
    re.MULTILINE,
)
_PASSED = re.compile(
    r"\b[1-9]\d* (?:passed|passing)\b|^(?:OK(?: \(.*\))?$|PASS\b|ok\s)|BUILD SUCCE|test result: ok"
    r"|All checks passed|Success: no issues|[Cc]ompiled successfully",
    re.MULTILINE,
)
_SUMMARY_CHARACTERS = 4000
_COMMAND_CHARACTERS = 100_000


class _ExitCodeOwner(Enum):
    """Whose exit code a command that contains a check ends with."""

    CHECK = auto()
    OTHER_PROGRAM = auto()  # as in `pytest | tail`


def command_of(arguments: Any) -> str:
    """Return the shell command in a tool call's arguments, or an empty string."""
    if isinstance(arguments, str):  # a script that calls tools
        with suppress(ValueError):
            return "\n".join(
                json.loads(literal, strict=False) for literal in _COMMAND_IN_SCRIPT.findall(arguments)
            )
    if not isinstance(arguments, dict):
        return ""
    command = arguments.get("command") or arguments.get("cmd") or arguments.get("keystrokes")
    if isinstance(command, list):
        return " ".join(map(str, command))
    return command if isinstance(command, str) else ""


def is_verification(name: str, arguments: Any) -> bool:
    """True if a call of this tool with these arguments runs tests, a build or another check."""
    command = command_of(arguments)
    return bool(command and _find_check(command)) or _is_check_tool(name)


def outcome(arguments: Any, output: Any, error: Failure | None, exit_code: int | None) -> StepOutcome | None:
    """Return whether a check passed, or None if the log does not show it.

    The exit code decides, unless it is another program's. Then the end of the output is read instead.
    """
    has_ended = error or exit_code is not None
    if has_ended and _find_check(command_of(arguments)) != _ExitCodeOwner.OTHER_PROGRAM:
        return StepOutcome.FAILED if error else StepOutcome.PASSED
    summary = output[-_SUMMARY_CHARACTERS:] if isinstance(output, str) else ""
    if _FAILED.search(summary):
        return StepOutcome.FAILED
    return StepOutcome.PASSED if _PASSED.search(summary) else None


@lru_cache(maxsize=256)
def _is_check_tool(name: str) -> bool:
    return bool(_CHECK_TOOL.fullmatch(name))


def _find_check(command: str) -> _ExitCodeOwner | None:
    """Find the last check in a command, and return whose exit code the command has. None means no check."""
    if not _CHECK_HINT.search(command):
        return None
    command = command[:_COMMAND_CHARACTERS]
    if shell := _SHELL_WRAPPER.fullmatch(command):
        command = shell[2]
    pieces = _SEPARATOR.split(_NOT_CODE.sub("_", command.replace("\\\n", " ")).strip(" \n;"))
    # The pieces alternate between commands and the separators that join them.
    for index in range(len(pieces) - 1, -1, -2):
        if _CHECK_COMMAND.match(pieces[index][:_SUMMARY_CHARACTERS]) and not _NO_RUN_FLAG.search(
            pieces[index]
        ):
            propagating = {"&&", "|"} if "pipefail" in command else {"&&"}
            if propagating.issuperset(pieces[index + 1 :: 2]):
                return _ExitCodeOwner.CHECK
            return _ExitCodeOwner.OTHER_PROGRAM
    return None
