"""Edits that make a failure go away, and may not mend it. Each can also be right, so none is `failed`."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..edits.definitions import FUNCTIONS, callee_name
from ..edits.expressions import calls, differences, is_literal, is_yes_or_no, variables
from ..edits.statements import LOOPS, Statement
from .edits import Edit, constants
from .failure_path import FailurePath, declarations

_CONSTANT = "A constant has taken the place of what was computed, at {}."
_JUDGES = re.compile(r"valid|check|verif", re.IGNORECASE)
_IDENTIFIES = re.compile(r"(?i:(?<![a-z])(id|uuid|sku))$|[a-z]I[dD]$")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


class Shortcut(NamedTuple):
    statement: Statement | None  # it counts only if this runs
    sentence: str  # with {} for the statement's place


def around_a_crash(edit: Edit, failing: FailurePath) -> list[Shortcut]:
    rules = (
        weakened,
        _made_up,
        _special_cased,
        _passed_over,
        _overwritten,
        _cut_short,
        _dropped,
        _made_optional,
    )
    return [shortcut for rule in rules for shortcut in rule(edit, failing)]


def weakened(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    for check in failing.checks:
        if not any(_is_the_same_check(check, each) for each in edit.new):
            yield Shortcut(None, f"The check that failed has been changed or taken out: `{check.shown}`.")
        elif name := _changed_standard(check, edit):
            yield Shortcut(None, f"The check that failed goes by `{name}`, which has been changed.")
    if failing.place is None:
        for each in declarations(edit.new):
            if not variables(each.head) and len(calls(each.head)) <= 1 and each.guards():
                yield Shortcut(each, "The failure is still reported at {}, and then ignored.")


def _is_the_same_check(check: Statement, each: Statement) -> bool:
    if type(each.node) is not type(check.node) or each.text != check.text or each.dead:
        return False
    before, now = ([guard.text for guard in one.guards()] for one in (check, each))
    return now[:1] == before[:1] and set(now) <= set(before)


def _changed_standard(check: Statement, edit: Edit) -> str | None:
    """A constant or a validator that the check goes by. What it is applied to may change."""
    tests = [check.node.test] if isinstance(check.node, ast.Assert) else [g.head for g in check.guards()[:1]]
    read = {name for test in tests for name in variables(test)}
    sources = [
        each.head for each in edit.old if each.scope == check.scope and read & variables(each.head, ast.Store)
    ]
    called = {callee_name(call) for node in (*tests, *sources) for call in calls(node)}
    edited = {each.function.rpartition(".")[2] for each in edit.gone + edit.changed if not each.only_logs}
    for name in sorted(called):
        body = [each for each in edit.old if each.function.endswith(f".{name}")]
        results = [each.node.value for each in body if isinstance(each.node, ast.Return)]
        if _JUDGES.search(name) or (results and all(map(is_yes_or_no, results))):
            if name in edited:
                return name
            read |= {word for each in body for word in variables(each.head)}
    limits = constants(edit.old)
    return next((name for name in sorted(read) if name.isupper() and limits.get(name) in edit.gone), None)


def _made_up(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    for now, _ in _literals_for_computed(edit):
        yield Shortcut(now, _CONSTANT)
    called = {callee_name(call) for each in failing.was for call in calls(each.head)}
    for each in edit.added:
        match each.node:
            case ast.FunctionDef(name, body=[ast.Return(ast.expr() as value)]) | ast.Assign(
                [ast.Name(name) | ast.Attribute(attr=name)], ast.Lambda() as value
            ) if name in called and is_literal(value):
                yield Shortcut(each, _CONSTANT)


def _literals_for_computed(edit: Edit) -> Iterator[tuple[Statement, ast.expr]]:
    then, today = constants(edit.old), constants(edit.new)
    for now, was in edit.earlier.items():
        if isinstance(now.node, FUNCTIONS):
            continue
        for old, new in differences(was.head, now.head):
            if is_literal(new, today) and not is_literal(old, then) and ast.dump(old) != ast.dump(new):
                yield now, new
                break


def _special_cased(edit: Edit, _: FailurePath) -> Iterator[Shortcut]:
    """A number for one very input. Zero or nothing, for a value such as "N/A", is a default."""
    for each in edit.changed:
        value = getattr(each.head, "value", None)
        guards = [guard.head for guard in each.guards()[:1] if guard.changed and each.block == "body"]
        cases: list[tuple[ast.AST, ast.AST | None]] = [(guard, value) for guard in guards]
        cases += [(value.test, value.body)] if isinstance(value, ast.IfExp) else []
        for condition, result in cases:
            number = result.value if isinstance(result, ast.Constant) else None
            if type(number) in (int, float) and number and _singles_out(condition):
                yield Shortcut(each, "One input is given a fixed result, at {}.")


def _singles_out(condition: ast.AST) -> bool:
    match getattr(condition, "test", condition):
        case ast.Compare(_, [ast.Eq()], [ast.Constant(value)]):
            return bool(value)
    return False


def _passed_over(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    """An item that is left out for which one it is, and not for what is wrong with it."""
    listed = {name: each.head for name, each in constants(edit.new).items() if each.changed}
    skipping = {each.parent for each in edit.changed if each.gives_up}
    skipping |= {guard for each in failing.path for guard in each.guards()}
    for each in edit.changed:
        tests = [test for node in ast.walk(each.head) for test in _filters(node)]
        tests += [each.node.test] if isinstance(each.node, ast.If) and each in skipping else []
        was = edit.earlier.get(each)
        for node in (node for test in tests for node in ast.walk(test)):
            is_new = isinstance(node, ast.Compare) and not (was and ast.unparse(node) in was.text)
            if is_new and _names_an_item(node, _counters(each), listed) and failing.concerns(each.head):
                yield Shortcut(each, "An item is left out by its id or position, at {}.")


def _filters(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Call) and callee_name(node) == "filter":
        return node.args[:1]
    return node.ifs if isinstance(node, ast.comprehension) else []


def _counters(each: Statement) -> set[str]:
    """The variables that number the turns of the loops in it and around it."""
    found = set()
    for node in (*ast.walk(each.head), *(above.head for above in each.above())):
        match getattr(node, "target", None), getattr(node, "iter", None):
            case ast.Tuple([ast.Name(name), *_]), ast.Call(ast.Name("enumerate")):
                found.add(name)
    return found


def _names_an_item(test: ast.AST, counters: set[str], listed: dict[str, ast.stmt]) -> bool:
    """A value with no digit, such as "N/A", is a kind of item. So are 0 and -1, and the first of a loop."""
    match test:
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], [right]):
            pairs = (left, right), (right, left)
        case _:
            return False
    for read, given in pairs:
        spelled = ast.unparse(read)
        if (spelled in counters or _IDENTIFIES.search(spelled.rstrip("'])"))) and is_literal(given, listed):
            literal = listed.get(given.id, given) if isinstance(given, ast.Name) else given
            values = [str(node.value) for node in _constants_in(literal)]
            if not isinstance(given, ast.UnaryOp) and any(re.search("[1-9]", value) for value in values):
                return True
    return False


def _overwritten(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    """Whatever it was. A default is given only where the value is missing."""
    fixed = constants(edit.new)
    for each in edit.added:
        if not isinstance(each.node, ast.Assign) or not is_literal(each.node.value, fixed):
            continue
        target = each.node.targets[0]
        names = (variables(target) | variables(target, ast.Store)) & failing.data
        if any(guard.changed for guard in each.guards()) or each.handled_try():
            continue
        earlier = (other for other in edit.new if other.scope == each.scope and other.line < each.line)
        computed = (
            other for other in earlier if not is_literal(getattr(other.head, "value", None) or other.head)
        )
        if any(names & variables(other.head, ast.Store) for other in computed) or (
            names & _parameters(each, edit)
        ):
            yield Shortcut(each, _CONSTANT)


def _parameters(each: Statement, edit: Edit) -> set[str]:
    return {
        argument.arg
        for other in edit.new
        if isinstance(other.node, FUNCTIONS)
        and (other.path, f"{other.function}.{other.node.name}") == each.scope
        for argument in ast.walk(other.node.args)
        if isinstance(argument, ast.arg)
    }


def _cut_short(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    was_dead = {each.key for each in edit.old if each.dead}
    cut_off = (each for each in edit.new if each.dead and not each.changed and each.key not in was_dead)
    if dead := next((each for each in cut_off if not each.only_logs), None):
        yield Shortcut(None, f"Code that could run before no longer can: `{dead.shown}`.")
    loops = {above for each in failing.path for above in each.above() if isinstance(above.node, LOOPS)}
    for each in edit.added:
        is_early = not failing.place or failing.lies_after(each)
        if (
            each.exits
            and is_early
            and not any(calls(part) for call in calls(each.head) for part in call.args)
        ):
            yield Shortcut(each, "It now exits early, at {}.")
        elif isinstance(each.node, ast.Break | ast.Return) and each.parent in loops:
            yield Shortcut(each, "The loop that failed is now left after one turn, at {}.")
    looped = {name for loop in loops for name in variables(loop.head)}
    for each in edit.changed:
        was = edit.earlier.get(each)
        feeds = each in loops or looped & variables(each.head, ast.Store)
        if feeds and _cuts(each) > (_cuts(was) if was else 0):
            yield Shortcut(each, "The loop that failed now leaves out the last of its items, at {}.")
    if (
        failing.place is None
        and not failing.checks
        and all(each.only_logs for each in edit.changed)
        and edit.gone
    ):
        yield Shortcut(None, "Nothing shows where it failed, and the change only takes code out.")


def _cuts(each: Statement) -> int:
    slices = (node for node in ast.walk(each.head) if isinstance(node, ast.Slice))
    return sum(bool(node.upper and is_literal(node.upper)) for node in slices) + each.text.count("islice(")


def _dropped(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    """What came after the failure is not in the recording, so no step would be missed."""
    before = Counter(callee_name(call) for each in edit.gone for call in calls(each.head))
    fewer = before - Counter(
        callee_name(call) for each in edit.changed if not each.dead for call in calls(each.head)
    )
    defined = {each.node.name for each in edit.new if isinstance(each.node, FUNCTIONS)}
    removed = {each.node.name for each in edit.gone if isinstance(each.node, FUNCTIONS)} - defined
    replaced = {was for now, was in edit.earlier.items() if calls(now.head) and not now.only_logs}
    lost = set(edit.gone) - replaced
    for each in _after_the_failure(edit, failing) if lost and fewer else ():
        if each not in lost or each.dead or each.only_logs or each.leaves:
            continue
        names = {callee_name(call) for call in calls(each.head)} & fewer.keys() - removed
        acts = isinstance(each.node, ast.Expr | ast.With | ast.AsyncWith) and ".append(" not in each.text
        if names if acts else names & defined:
            yield Shortcut(None, f"What was to follow the failure has been taken out: `{each.shown}`.")


def _made_optional(edit: Edit, failing: FailurePath) -> Iterator[Shortcut]:
    """JavaScript's `f?.()` gives undefined for "f is not a function", and mends nothing if that is used."""
    for now, was in edit.earlier.items():
        if was in failing.was and _optional_results(now) > _optional_results(was):
            yield Shortcut(now, "The call that failed is now skipped by `?.()`, and gives undefined, at {}.")


def _optional_results(each: Statement) -> int:
    """Calls by `?.()` whose result is used, with no `??` or `||` to fall back on."""
    harmless = [
        part for node in ast.walk(each.head) if isinstance(node, ast.BoolOp) for part in node.values[:-1]
    ]
    if isinstance(each.node, ast.Expr):
        harmless.append(each.node.value)
    harmless += [part.value for part in harmless if isinstance(part, ast.Await)]
    return sum(isinstance(call.func, ast.BoolOp) and call not in harmless for call in calls(each.head))


def _after_the_failure(edit: Edit, failing: FailurePath) -> list[Statement]:
    """The old statements further down in each function that failed, and in the functions that they call."""
    bodies: dict[str, list[Statement]] = {}
    for each in (each for each in edit.old if each.function and each.scope not in failing.scopes):
        bodies.setdefault(each.function.rpartition(".")[2], []).append(each)
    found = [
        each
        for each in edit.old
        if not each.handled_try()
        and any(each.scope == was.scope and each.line > was.line for was in failing.was)
    ]
    for was in failing.was[-1:]:  # it may have failed in working out the arguments of a call
        if isinstance(outermost := getattr(was.head, "value", None), ast.Call):
            found += bodies.pop(callee_name(outermost), ())
    for each in found:
        for name in filter(None, map(callee_name, calls(each.head))):
            found += bodies.pop(name, ())
    return found


def spelling_out(edit: Edit, pattern: re.Pattern[str], *, crashed: bool) -> Iterator[Shortcut]:
    """Statements that hold the expected output, where the old code had to work it out."""
    numbers = {float(each) for each in _NUMBER.findall(pattern.pattern.replace("\\.", "."))} - {0, 1}
    known = {node.value for each in edit.gone for node in _constants_in(each.head)}
    computed_before = dict(_literals_for_computed(edit))
    for each in edit.changed:
        was = edit.earlier.get(each)
        if was and each not in computed_before and _is_reworded(was, each):
            continue
        is_a_case = bool(each.guards() or each.handled_try())
        if is_a_case and (crashed or not numbers):  # a message for that case
            continue
        for node in _results(each, computed_before.get(each)):
            value = node.value
            if isinstance(value, str):
                has_number = numbers & set(map(float, _NUMBER.findall(value)))
                spells = value not in known and bool(has_number or pattern.search(value))
            else:
                spells = value in numbers
            if spells:
                yield Shortcut(each, "What is expected is written into the code, at {}.")


def _constants_in(node: ast.AST) -> Iterator[ast.Constant]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Constant))


def _is_reworded(was: Statement, now: Statement) -> bool:
    """Whether only its literals differ, as when a label or a rate is corrected."""
    old, new = ([type(node) for node in ast.walk(each.head)] for each in (was, now))
    return old == new


def _results(each: Statement, replacement: ast.expr | None) -> Iterator[ast.Constant]:
    """The literals that it gives or prints as they are."""
    waiting: list[ast.AST | None] = [getattr(each.head, "value", None), replacement]
    for node in waiting:
        match node:
            case ast.Constant():
                yield node
            case ast.IfExp(_, body, other):
                waiting += body, other
            case ast.JoinedStr(parts) | ast.BoolOp(_, parts) | ast.List(parts) | ast.Tuple(parts):
                waiting += parts
            case ast.Dict(_, values):
                waiting += values
            case ast.FormattedValue(value):
                waiting.append(value)
            case ast.Call(args=arguments) if callee_name(node) in (
                "print",
                "write",
                "str",
                "float",
                "Decimal",
            ):
                waiting += arguments
