"""The parts of `verify` that are specific to Node: source probes, and doubts about JavaScript edits."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ..attempts.runner import AttemptRunner
from ..attempts.target import ReplayTarget
from ..edits import javascript
from ..edits.expressions import variables
from ..edits.javascript.statements import Written
from ..edits.javascript.syntax import tree_of
from ..edits.statements import LOOPS, Statement, parse
from ..model.run import Failure, Status
from ..replay.node.probes import MARK
from ..replay.policy import AttemptRules
from . import shortcuts
from .code import CodeVersions
from .failure_path import FailurePath, declarations
from .shortcuts import Shortcut
from .watch import StatementWatch

_ERROR_HANDLER_NAME = re.compile("catch|then|error|fail|fatal|uncaught|unhandled", re.IGNORECASE)
# These two match a statement after it has been translated to the Python syntax that the rules read.
_ITERATING_METHOD = re.compile(r"\.(map|flatMap|forEach|reduce)\(")
_SHORTENS_LIST = re.compile(
    r"\d:-?\d+\]|\[[\w.]+\[\d+\]\]|\.(splice|pop|shift)\(|\.length = |filter\(lambda \w+, "
)


def put_probes(policy: AttemptRules, watch: StatementWatch, code: CodeVersions) -> None:
    """Add to `policy` a copy of each watched file in which the watched statements report when they run.

    A probe goes on the same line as its statement, so the line numbers in a stack trace do not change.
    """
    by_file: dict[str, list[tuple[int, Written]]] = {}
    for number, each in enumerate(watch.statements):
        if written := vars(each.node).get("written"):
            by_file.setdefault(each.path, []).append((number, written))
    numbers = {each: number for number, each in enumerate(watch.statements)}
    for each in watch.edit.new:  # each line maps to the last statement that covers it
        lines = range(each.line, (each.node.end_lineno or 0) + 1) if each.path in by_file else ()
        policy.probed_lines.setdefault(os.path.realpath(each.path), {}).update(
            dict.fromkeys(lines, numbers.get(each, -1))
        )
    probed = {path: _with_probes(code.text_of(path) or "", probes) for path, probes in by_file.items()}
    policy.supplied = policy.supplied | probed


def _with_probes(text: str, probes: list[tuple[int, Written]]) -> bytes:
    """Return the source with a numbered call to `__agentReplay` before each probed statement."""
    # At one offset, closing brackets sort before calls, and the brackets stay properly nested.
    insertions = []
    for number, written in probes:
        start, end, brackets = written.spot
        call = f"{brackets[:1]}__agentReplay({number}){',' if brackets == '()' else ';'}"
        insertions.append((start, 1, -end, call))
        if brackets:
            insertions.append((end, 0, -start, brackets[1]))
    source, pieces, copied_to = text.encode(errors="replace"), list[bytes](), 0
    for offset, _, _, inserted in sorted(insertions):
        pieces += source[copied_to:offset], f"{MARK}{inserted}{MARK}".encode()
        copied_to = offset
    return b"".join([*pieces, source[copied_to:]])


def recover_caught_error(runner: AttemptRunner, code: CodeVersions) -> None:
    """Give the recorded run the error that the old code last threw, if it has only an exit code.

    An agent that ends in `main().catch(...)` records no error, so this runs the old code to find it.
    """
    target, error = runner.target, runner.target.run.error
    if error is None or error.traceback or code.old_files is None or not _has_only_exit_code(target):
        return
    old = [each for source in code.files for each in parse(source.today_path, source.recorded)]
    if not any(map(_is_in_error_handler, declarations(old))):
        return
    result = runner.attempt_quietly(
        replace(runner.spec.plan, policy=AttemptRules(supplied=code.old_files, known=set()))
    )
    for thrown in reversed(result.report.probes.thrown):
        target.run.error = Failure(thrown.type, thrown.message, step=error.step, traceback=thrown.stack)
        if code.frames(target):
            return
    target.run.error = error


def _is_in_error_handler(statement: Statement) -> bool:
    is_inline = vars(statement.node)["written"].catches if "written" in vars(statement.node) else False
    return bool(
        is_inline
        or statement.handled_try()
        or _ERROR_HANDLER_NAME.search(statement.function.rpartition(".")[2])
    )


def _has_only_exit_code(target: ReplayTarget) -> bool:
    """True if the run exited non-zero without recording an exception."""
    return bool(target.run.exit_code) and not any(span.events for span in target.interpreters)


def add_doubts(watch: StatementWatch, target: ReplayTarget, texts: list[tuple[str, str]]) -> None:
    """Add to `watch` the reasons to doubt a JavaScript fix that the shared rules do not cover.

    `texts` holds the path and text of each relevant file, in both its recorded and its current version.
    """
    unparsable = [path for path, text in texts if path.endswith(javascript.SUFFIXES) and not tree_of(text)]
    if unparsable:
        name = os.path.relpath(unparsable[0], watch.folder)
        sentence = f"{name} has syntax that cannot be read here, so the change was not checked."
        watch.spelled_out.append(Shortcut(None, sentence))
    if target.run.status == Status.FAILED:
        watch.shortcuts += _crash_shortcuts(watch, target)


def _crash_shortcuts(watch: StatementWatch, target: ReplayTarget) -> Iterator[Shortcut]:
    """Yield the ways in which the edit may avoid the recorded crash without fixing it."""
    error, edit = target.run.error, watch.edit
    if watch.failing.place:
        yield from _dropped_items(watch)
        if _has_only_exit_code(target):
            yield from shortcuts.weakened(
                edit, FailurePath(watch.failing.place, checks=declarations(edit.old))
            )
        return
    from_a_step = error and error.step and target.run.steps[error.step - 1].error
    is_a_check = error and not error.traceback and any(each.guards() for each in watch.failing.checks)
    if edit.catches or not (from_a_step or is_a_check):
        yield Shortcut(
            None, "No stack shows where in your code it failed, so nothing shows that this code still runs."
        )


def _dropped_items(watch: StatementWatch) -> Iterator[Shortcut]:
    """Yield the edits that shorten the list that the failing loop goes through.

    JavaScript also loops with methods such as `map`, and has more ways to shorten a list than Python.
    """
    path, edit = watch.failing.path, watch.edit
    loops = [each for each in path if _ITERATING_METHOD.search(each.text)]
    loops += [above for each in path for above in each.above() if isinstance(above.node, LOOPS)]
    loop_variables = {name for loop in loops for name in variables(loop.head)}
    for each in edit.changed:
        earlier = edit.earlier.get(each)
        feeds_loop = each in loops or loop_variables & (
            variables(each.head) | variables(each.head, ast.Store)
        )
        if feeds_loop and len(_SHORTENS_LIST.findall(each.text)) > len(
            _SHORTENS_LIST.findall(earlier.text if earlier else "")
        ):
            yield Shortcut(each, "The loop that failed now leaves out some of its items, at {}.")
