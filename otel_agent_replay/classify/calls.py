"""Works out what a tool call did, in the same way for every source of runs."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from ..model.kinds import Kind
from ..model.run import Step, StepOutcome
from .text import head_and_tail, name_words, structured, text_of, vocabulary

# These are compared for every call of a log, and looking up an enum member is slow.
_VERIFICATION, _DENIED = Kind.VERIFICATION, StepOutcome.DENIED

# Words in a tool's name that show what the tool does.
_READ_WORDS = vocabulary("get list read search find fetch view show extract query describe lookup")
_EDIT_WORDS = vocabulary("write edit editor patch replace")
_WRITE_WORDS = vocabulary(
    "create update delete remove cancel send modify pay refund submit deploy publish insert post"
)
_SCRATCH_WORDS = vocabulary("plan todo todos note notes memory task stdin")  # the agent's own working state
_CHECK_WORDS = vocabulary("test tests pytest lint build compile typecheck check checks")
_WAIT_WORDS = vocabulary("wait sleep poll status scroll next press key click")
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
    """A tool call or verification, with what the rules need to know about it.

    A check is a call that tests the agent's work, such as a test run or a build.
    """

    __slots__ = ("check", "error", "files", "key", "step", "subagent", "turn")

    def __init__(self, step: Step, subagent: int | None, turn: int, *, infer: bool) -> None:
        """With `infer`, a call that runs a test command is a check even though the source did not mark it."""
        self.step = step
        self.subagent = subagent  # the step that started its sub-agent, or None for the main agent
        self.turn = turn  # how many times the user had spoken before it
        self.key = (step.name, arguments_hash(step.input))  # equal for calls of one tool with equal arguments
        self.error = _error_text(step)
        self.files = step.files or (_edited_files(step) if is_edit_tool(step.name) else None)
        may_check = infer or step.kind == _VERIFICATION or _is_check_tool(step.name)
        self.check = _check_outcome(step, self.error) if may_check else None  # the result, if it is a check

    @property
    def succeeded(self) -> bool:
        """True if the call finished without an error and was not denied."""
        step = self.step
        answered = step.output is not None or step.latency_ms is not None
        return answered and self.error is None and step.error is None and step.outcome != _DENIED

    @property
    def was_denied(self) -> bool:
        return self.step.outcome == _DENIED

    @property
    def result(self) -> str:
        """The call's output as text, or else its error."""
        return text_of(self.step.output) or self.error or ""

    @property
    def report(self) -> str:
        """The start and the end of what a check printed."""
        output = self.step.output
        if isinstance(output, dict):
            return (
                "\n".join(head_and_tail(value) for value in output.values() if isinstance(value, str))
                or self.result
            )
        return head_and_tail(self.result)


@lru_cache(maxsize=1024)
def is_edit_tool(name: str) -> bool:
    """True if the name says that the tool edits files."""
    words = name_words(name)
    return (
        not _EDIT_WORDS.isdisjoint(words)
        and _SCRATCH_WORDS.isdisjoint(words)
        and _READ_WORDS.isdisjoint(words[:1])
    )


@lru_cache(maxsize=1024)
def is_write_tool(name: str) -> bool:
    """True if the name says that the tool changes something outside the agent."""
    words = name_words(name)
    return not _WRITE_WORDS.isdisjoint(words[:1]) and _SCRATCH_WORDS.isdisjoint(words)


def is_read_tool(name: str) -> bool:
    return not _READ_WORDS.isdisjoint(name_words(name)[:1])


def is_polling_tool(name: str) -> bool:
    """True if the name says that the tool is meant to be repeated, and may give the same result each time."""
    return not _WAIT_WORDS.isdisjoint(name_words(name))


def command_of(step: Step) -> str:
    """Return the start of the shell command that a call runs, or an empty string."""
    arguments = step.input
    if isinstance(arguments, dict):
        arguments = (
            arguments.get("command") or arguments.get("cmd") or arguments.get("args") or arguments.get("argv")
        )
    if isinstance(arguments, list):
        return " ".join(map(str, arguments[:50]))[:1000]
    return arguments[:1000] if isinstance(arguments, str) else ""


def arguments_hash(arguments: Any) -> int:
    """Return a hash that is equal for equal arguments. It saves holding all of a long log's arguments."""
    return hash(_hashable(arguments))


def _hashable(arguments: Any) -> Hashable:
    if not isinstance(arguments, dict):
        return text_of(arguments)
    if "description" in arguments and "command" in arguments:  # free text that the model rewords each time
        arguments = arguments | {"description": None}
    try:
        # CPython gives -1 and -2 the same hash, so -1 is replaced with a distinct value.
        return frozenset((key, ("-1",) if value == -1 else value) for key, value in arguments.items())
    except TypeError:
        return frozenset((key, text_of(value)) for key, value in arguments.items())


def _error_text(step: Step) -> str | None:
    """Return the call's error, whether it was raised or only reported in the output, or None.

    A call that the user denied or cancelled has no error.
    """
    if step.outcome == _DENIED:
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


def _edited_files(step: Step) -> list[str] | None:
    arguments = step.input
    if isinstance(arguments, dict) and arguments.get("command") != "view":
        return [arguments[key] for key in _PATH_KEYS if isinstance(arguments.get(key), str)][:1] or None
    return None


@lru_cache(maxsize=1024)
def _is_check_tool(name: str) -> bool:
    words = name_words(name)
    return bool(words) and words[-1] in _CHECK_WORDS and (len(words) == 1 or words[0] in ("run", "execute"))


def _check_outcome(step: Step, error: str | None) -> StepOutcome | None:
    """Return whether the call passed or failed, if it is a check and its result is known."""
    if step.outcome is not None:
        return step.outcome if step.outcome in (StepOutcome.PASSED, StepOutcome.FAILED) else None
    if step.kind == _VERIFICATION:
        if error:
            return StepOutcome.FAILED
        # An unreadable report may have been a pass, and assuming so can only suppress a label.
        return None if step.output is None else StepOutcome.PASSED
    if not (_is_check_tool(step.name) or _CHECK_COMMAND.search(command_of(step))):
        return None
    if step.error and step.error.traceback:  # the tool itself broke
        return None
    printed = head_and_tail(text_of(step.output))
    if error or _CHECK_FAILED.search(printed):
        return StepOutcome.FAILED
    return StepOutcome.PASSED if _CHECK_PASSED.search(printed) or '"exit_code": 0' in printed else None
