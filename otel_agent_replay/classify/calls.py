"""What a tool call did, judged the same way whichever source it came from."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from ..model.run import Step
from .text import ends, name_words, structured, text_of, vocabulary

_READS = vocabulary("get list read search find fetch view show extract query describe lookup")
_EDITS = vocabulary("write edit editor patch replace")
_WRITES = vocabulary(
    "create update delete remove cancel send modify pay refund submit deploy publish insert post"
)
_SCRATCH = vocabulary("plan todo todos note notes memory task stdin")
_CHECKS = vocabulary("test tests pytest lint build compile typecheck check checks")
_WAITS = vocabulary("wait sleep poll status scroll next press key click")
_PATH_KEYS = ("path", "file_path", "filename", "file")

_ERROR_TEXT = re.compile(
    r"\s{0,8}(?:<tool_use_error>|Traceback \(most recent call last\)|An error occurred\b|Failed to "
    r"|(?i:(?:tool |fatal )?(?:error|exception)(?::| (?:executing|calling|invoking|while|code|\d)))"
    r"|[\w.]{1,60}(?:Error|Exception)[:(])"
)
_ERROR_KEY = re.compile(r'"(?:error|is_error|isError|success|ok|status|exit_code|returncode)"')
_CANCELLED = re.compile(
    r"(?i)sibling tool call|interrupted by user|(?:rejected|cancell?ed|aborted) by (?:the )?user"
)
_CHECK_COMMAND = re.compile(
    r"(?:^|[;&] ?|-m |run |npx )(?:pytest|unittest|tox|jest|vitest|mypy|tsc"
    r"|(?:npm|yarn|pnpm|cargo|go|make|mvn|gradle|dotnet) (?:run )?(?:test|build|check))\b"
)
_CHECK_FAILED = re.compile(
    r"\b[1-9]\d{0,6} (?:failed|failing|errors?)\b|^FAIL|\bFAILED\b|\"passed\": false", re.M
)
_CHECK_PASSED = re.compile(r"(?i)\b(?:passed|passing|ok|success|succeeded)\b")


class CallFacts:
    """A tool call or a verification."""

    __slots__ = ("check", "error", "files", "key", "lane", "step", "turn")

    def __init__(self, step: Step, lane: int | None, turn: int, *, infer: bool) -> None:
        """`infer` looks for checks among the commands of a source that does not mark them."""
        self.step = step
        self.lane = lane  # the call that started its sub-agent
        self.turn = turn  # how many times a person had spoken
        self.key = (step.name, frozen(step.input))
        self.error = _error(step)
        self.files = step.files or (_files(step) if edits(step.name) else None)
        may_check = infer or step.kind == "verification" or _checks(step.name)
        self.check = _check(step, self.error) if may_check else None

    @property
    def succeeded(self) -> bool:
        step = self.step
        answered = step.output is not None or step.latency_ms is not None
        return answered and self.error is None and step.error is None and step.outcome != "denied"

    @property
    def result(self) -> str:
        return text_of(self.step.output) or self.error or ""

    @property
    def report(self) -> str:
        """What a check printed."""
        output = self.step.output
        if isinstance(output, dict):
            return (
                "\n".join(ends(value) for value in output.values() if isinstance(value, str)) or self.result
            )
        return ends(self.result)


@lru_cache(maxsize=1024)
def edits(name: str) -> bool:
    named = name_words(name)
    return not _EDITS.isdisjoint(named) and _SCRATCH.isdisjoint(named) and _READS.isdisjoint(named[:1])


@lru_cache(maxsize=1024)
def acts(name: str) -> bool:
    """Whether the name says that the tool changes something outside the agent."""
    named = name_words(name)
    return not _WRITES.isdisjoint(named[:1]) and _SCRATCH.isdisjoint(named)


def reads(name: str) -> bool:
    return not _READS.isdisjoint(name_words(name)[:1])


def waits(name: str) -> bool:
    """Whether the tool is one that is meant to be repeated, and to say the same each time."""
    return not _WAITS.isdisjoint(name_words(name))


def command_of(step: Step) -> str:
    given = step.input
    if isinstance(given, dict):
        given = given.get("command") or given.get("cmd") or given.get("args") or given.get("argv")
    if isinstance(given, list):
        return " ".join(map(str, given[:50]))[:1000]
    return given[:1000] if isinstance(given, str) else ""


def frozen(arguments: Any) -> int:
    """Equal for equal arguments. It is a hash, so that a long log's arguments are not all held at once."""
    return hash(_hashable(arguments))


def _hashable(arguments: Any) -> Hashable:
    if not isinstance(arguments, dict):
        return text_of(arguments)
    if "description" in arguments and "command" in arguments:  # free text, worded afresh each time
        arguments = arguments | {"description": None}
    try:
        # -1 is spelled out, since it has the hash of -2.
        return frozenset((key, ("-1",) if value == -1 else value) for key, value in arguments.items())
    except TypeError:
        return frozenset((key, text_of(value)) for key, value in arguments.items())


def _error(step: Step) -> str | None:
    if step.outcome == "denied":
        return None
    if error := step.error:
        message = str(error.message)
        return None if _CANCELLED.search(message, 0, 200) else f"{error.type}: {message[:2000]}"
    output = step.output
    if (
        isinstance(output, list)
        and output
        and isinstance(output[0], dict)
        and output[0].get("type") == "text"
    ):
        output = text_of(output[:1])
    if isinstance(output, str):
        if not output.startswith("{"):
            return output[:2000] if _ERROR_TEXT.match(output) else None
        output = structured(output) if len(output) < 4000 and _ERROR_KEY.search(output) else None
    if isinstance(output, dict) and (
        output.get("error")
        or output.get("is_error") is True
        or output.get("isError") is True
        or output.get("success") is False
        or output.get("ok") is False
        or output.get("status") == "error"
        or output.get("exit_code", output.get("returncode")) not in (0, "0", None)
    ):
        return text_of(output)[:2000]
    return None


def _files(step: Step) -> list[str] | None:
    given = step.input
    if isinstance(given, dict) and given.get("command") != "view":
        return [given[key] for key in _PATH_KEYS if isinstance(given.get(key), str)][:1] or None
    return None


@lru_cache(maxsize=1024)
def _checks(name: str) -> bool:
    named = name_words(name)
    return bool(named) and named[-1] in _CHECKS and (len(named) == 1 or named[0] in ("run", "execute"))


def _check(step: Step, error: str | None) -> str | None:
    """`passed` or `failed`, if the call tested the agent's work and its result is known."""
    if step.outcome is not None:
        return step.outcome if step.outcome in ("passed", "failed") else None
    if step.kind == "verification":
        # An unreadable report may have been a pass, and a pass only ever withholds a label.
        return "failed" if error else None if step.output is None else "passed"
    if not (_checks(step.name) or _CHECK_COMMAND.search(command_of(step))):
        return None
    if step.error and step.error.traceback:  # the tool itself broke
        return None
    printed = ends(text_of(step.output))
    if error or _CHECK_FAILED.search(printed):
        return "failed"
    return "passed" if _CHECK_PASSED.search(printed) or '"exit_code": 0' in printed else None
