"""What a verification needs for Node: probes in the source, and doubt where a rule cannot be checked."""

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

_HANDLER = re.compile("catch|then|error|fail|fatal|uncaught|unhandled", re.IGNORECASE)
# In a statement as the rules spell it.
_GOES_THROUGH = re.compile(r"\.(map|flatMap|forEach|reduce)\(")
_CUT = re.compile(r"\d:-?\d+\]|\[[\w.]+\[\d+\]\]|\.(splice|pop|shift)\(|\.length = |filter\(lambda \w+, ")


def put_probes(policy: AttemptRules, watch: StatementWatch, code: CodeVersions) -> None:
    """Each goes on the line of its statement, so a stack reads as it would without them."""
    by_file: dict[str, list[tuple[int, Written]]] = {}
    for number, each in enumerate(watch.statements):
        if written := vars(each.node).get("written"):
            by_file.setdefault(each.path, []).append((number, written))
    numbers = {each: number for number, each in enumerate(watch.statements)}
    for each in watch.edit.new:  # a line is that of the last statement to cover it
        lines = range(each.line, (each.node.end_lineno or 0) + 1) if each.path in by_file else ()
        policy.probed_lines.setdefault(os.path.realpath(each.path), {}).update(
            dict.fromkeys(lines, numbers.get(each, -1))
        )
    probed = {path: _probed(code.text_of(path) or "", probes) for path, probes in by_file.items()}
    policy.supplied = policy.supplied | probed


def _probed(text: str, probes: list[tuple[int, Written]]) -> bytes:
    insertions = []
    for number, written in probes:
        start, end, brackets = written.spot
        call = f"{brackets[:1]}__agentReplay({number}){',' if brackets == '()' else ';'}"
        insertions += [(start, 1, -end, call), *([(end, 0, -start, brackets[1])] if brackets else ())]
    source, pieces, done = text.encode(errors="replace"), list[bytes](), 0
    for at, _, _, inserted in sorted(insertions):
        pieces += source[done:at], f"{MARK}{inserted}{MARK}".encode()
        done = at
    return b"".join([*pieces, source[done:]])


def find_the_error(runner: AttemptRunner, code: CodeVersions) -> None:
    """`main().catch(...)` leaves a run only an exit code, so run the old code to see what it last threw."""
    target, error = runner.target, runner.target.run.error
    if error is None or error.traceback or code.old is None or not _only_exited(target):
        return
    old = [each for source in code.files for each in parse(source.today_path, source.recorded)]
    if not any(map(_is_in_a_handler, declarations(old))):
        return
    result = runner.attempt_quietly(
        replace(runner.spec.plan, policy=AttemptRules(supplied=code.old, known=set()))
    )
    for thrown in reversed(result.report.probes.thrown):
        target.run.error = Failure(thrown.type, thrown.message, step=error.step, traceback=thrown.stack)
        if code.frames(target):
            return
    target.run.error = error


def _is_in_a_handler(each: Statement) -> bool:
    is_inline = vars(each.node)["written"].catches if "written" in vars(each.node) else False
    return bool(is_inline or each.handled_try() or _HANDLER.search(each.function.rpartition(".")[2]))


def _only_exited(target: ReplayTarget) -> bool:
    return bool(target.run.exit_code) and not any(span.events for span in target.interpreters)


def add_doubts(watch: StatementWatch, target: ReplayTarget, texts: list[tuple[str, str]]) -> None:
    """`texts` are the files that matter, by path, as they were and as they are."""
    unread = [path for path, text in texts if path.endswith(javascript.SUFFIXES) and not tree_of(text)]
    for path in unread[:1]:
        name = os.path.relpath(path, watch.folder)
        sentence = f"{name} has syntax that cannot be read here, so the change was not checked."
        watch.spelled_out.append(Shortcut(None, sentence))
    if target.run.status == Status.FAILED:
        watch.shortcuts += _of_a_crash(watch, target)


def _of_a_crash(watch: StatementWatch, target: ReplayTarget) -> Iterator[Shortcut]:
    error, edit = target.run.error, watch.edit
    if watch.failing.place:
        yield from _fewer_items(watch)
        if _only_exited(target):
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


def _fewer_items(watch: StatementWatch) -> Iterator[Shortcut]:
    """JavaScript also loops by methods, and has more ways to shorten a list."""
    path, edit = watch.failing.path, watch.edit
    loops = [each for each in path if _GOES_THROUGH.search(each.text)]
    loops += [above for each in path for above in each.above() if isinstance(above.node, LOOPS)]
    looped = {name for loop in loops for name in variables(loop.head)}
    for each in edit.changed:
        was = edit.earlier.get(each)
        feeds = each in loops or looped & (variables(each.head) | variables(each.head, ast.Store))
        if feeds and len(_CUT.findall(each.text)) > len(_CUT.findall(was.text if was else "")):
            yield Shortcut(each, "The loop that failed now leaves out some of its items, at {}.")
