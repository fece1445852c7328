"""Finds what has become of the statements that a failure passed through."""

import ast
import re
from dataclasses import dataclass, field

from ..edits import javascript
from ..edits.definitions import callee_name
from ..edits.expressions import calls, is_literal, strings, variables
from ..edits.statements import DEFINITIONS, Statement, spelled
from ..edits.tracebacks import TracebackFrame
from .edits import Edit, likeness, shape

DECLARES = re.compile(
    r"\b(exit|_exit|SystemExit|fail|abort)\((?!0?\))|status_code=5|process\.exitCode *= *[^0 =]"
)
_FOR = (ast.For, ast.AsyncFor)
_ALIKE = 0.4
_MOST_CANDIDATES = 2000


@dataclass(slots=True)
class FailurePath:
    place: str | None = None  # where it failed, if the traceback says
    was: list[Statement] = field(default_factory=list)  # the old statement of each frame, innermost last
    path: list[Statement] = field(default_factory=list)  # what those have become
    heirs: list[Statement] = field(default_factory=list)  # what the innermost has become
    turns: list[Statement] = field(default_factory=list)  # what starts a turn of each `for` that it was in
    in_a_comprehension: bool = False  # as far as the traceback shows
    checks: list[Statement] = field(default_factory=list)  # old statements that may have reported it
    data: set[str] = field(default_factory=set)  # the variables and keys that it depends on
    scopes: set[tuple[str, str]] = field(default_factory=set)  # the functions on the way to it

    def lies_after(self, each: Statement) -> bool:
        return any(each.scope == other.scope and each.line < other.line for other in self.path)

    def concerns(self, node: ast.AST) -> bool:
        return not self.data or bool(self.data & (variables(node) | strings(node)))


def find(edit: Edit, frames: list[TracebackFrame], *, exact: bool) -> FailurePath:
    """`frames` end with the one that failed. Unless the old source is what ran, their text places them."""
    found = FailurePath()
    for frame in frames:
        was = _at(frame, edit.old) if exact else None
        found.heirs = _heirs(frame, was, edit, guess=not exact)
        found.place = f"{frame.name}:{frame.line}"
        found.path += found.heirs
        found.was += [was] if was else []
        found.turns += _turns(was, found.heirs, edit) if frame.path.endswith(".py") else []
        found.in_a_comprehension |= frame.function in ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
    found.checks = [each for each in found.was if isinstance(each.node, ast.Raise | ast.Assert)]
    if not frames:
        found.checks = declarations(edit.old)
        conditions = {each.guards()[0].text for each in found.checks if each.guards()}
        found.path = [
            each for each in edit.new if each.is_branch and each.text in conditions and not each.dead
        ]
    found.scopes = {each.scope for each in found.was + found.path}
    found.data = _data(found, edit)
    if not found.checks:
        found.heirs += [each for each in found.path if _does_it_another_way(each, found, frames)]
    return found


def _turns(was: Statement | None, heirs: list[Statement], edit: Edit) -> list[Statement]:
    """A loop that the fix has added may well have no items."""

    def loops(each: Statement) -> list[Statement]:
        inside = (one for one in (each, *each.above()) if one.block == "body")
        found = [one.parent for one in inside if one.parent and isinstance(one.parent.node, _FOR)]
        return found[::-1]

    kept = {loop for heir in heirs for loop in loops(heir)[: len(loops(was)) if was else None]}
    return list({each.parent: each for each in edit.new[::-1] if each.parent in kept}.values())


def declarations(statements: list[Statement]) -> list[Statement]:
    """Those that report a failure without a traceback, such as the `return 1` in `sys.exit(main())`."""
    found = [each for each in statements if DECLARES.search(each.raw) and DECLARES.search(each.text)]
    mains = {callee_name(call) for each in found if each.exits for call in calls(each.head)}
    return found + [
        each
        for each in statements
        if each.function.rpartition(".")[2] in mains and re.match(r"return [1-9]", each.text)
    ]


def _does_it_another_way(caller: Statement, found: FailurePath, frames: list[TracebackFrame]) -> bool:
    """Whether it gives the data to something else, in the place of the function that failed."""
    made = calls(caller.head)
    if not caller.changed or {callee_name(call) for call in made} & {frame.function for frame in frames}:
        return False
    before = {callee_name(call) for was in found.was[:-1] for call in calls(was.head)} | {"print"}
    is_inlined = any(strings(caller.head) & strings(was.head) for was in found.was[-1:])
    return is_inlined or any(callee_name(call) not in before and _is_given_data(call, found) for call in made)


def _is_given_data(call: ast.Call, found: FailurePath) -> bool:
    return any(map(found.concerns, (*call.args, *call.keywords) or [call]))


def _at(frame: TracebackFrame, statements: list[Statement]) -> Statement | None:
    inside = (each for each in reversed(statements) if each.path == frame.path)
    return next((each for each in inside if each.line <= frame.line <= (each.node.end_lineno or 0)), None)


def _heirs(frame: TracebackFrame, was: Statement | None, edit: Edit, *, guess: bool) -> list[Statement]:
    alive = [each for each in edit.new if not each.dead and not isinstance(each.node, DEFINITIONS)]
    if was:
        was = _check_of(was)
        same = [each for each in alive if each.scope == was.scope and each.text == was.text]
        return same or _most_like(was, [each for each in alive if each.changed], edit)
    if not frame.text and frame.path.endswith(javascript.SUFFIXES):
        return []
    name = "" if frame.function == "<module>" else frame.function
    own = [
        each
        for each in alive
        if each.path == frame.path and (name.startswith("<") or each.function.rpartition(".")[2] == name)
    ]
    text = spelled(frame.text)
    if same := [_check_of(each) for each in own if text in each.text]:
        return same
    words = set(re.findall(r"\w+", text))
    sharing = (each for each in own if (guess or each.changed) and words & variables(each.head))
    return _best({each: likeness(text, each.text) for each in sharing})


def _check_of(each: Statement) -> Statement:
    """A true fix runs the condition, and not the `raise` under it."""
    return each.parent if each.parent and isinstance(each.node, ast.Raise) else each


def _most_like(was: Statement, candidates: list[Statement], edit: Edit) -> list[Statement]:
    read, keys, scores = variables(was.head), strings(was.head), {}
    for each in candidates[:_MOST_CANDIDATES]:
        if (each.only_logs and not was.only_logs) or (_computes(was) and not _computes(each)):
            continue
        score, reads = likeness(was.text, each.text), variables(each.head)
        if reads - edit.old_words:  # perhaps renamed
            score = max(score, likeness(shape(was), shape(each)) - 0.3)
        if read & reads or keys & strings(each.head):
            scores[each] = score + 0.2
        elif not read or reads - edit.old_words:
            scores[each] = score
    return _best(scores)


def _best(scores: dict[Statement, float]) -> list[Statement]:
    best = max(scores.values(), default=0)
    return [each for each, score in scores.items() if score == best >= _ALIKE]


def _computes(each: Statement) -> bool:
    """As against passing a value on, or making one up."""
    if not isinstance(each.node, ast.Return | ast.Assign | ast.AnnAssign | ast.Expr):
        return True
    value = each.node.value
    stores_within = isinstance(each.node, ast.Assign) and not isinstance(each.node.targets[0], ast.Name)
    return stores_within or not (value is None or isinstance(value, ast.Name) or is_literal(value))


def _data(found: FailurePath, edit: Edit) -> set[str]:
    """What the failing statements read, what that was made from, and what else is made from it."""
    heads = [_check_of(each).head for each in found.was + found.path]
    data = {word for head in heads for word in variables(head)}
    near = [each for each in edit.new if each.scope in found.scopes]
    flows = [(variables(each.head, ast.Store), variables(each.head)) for each in near]
    for made, sources in reversed(flows):
        data |= sources if made & data else set()
    for made, sources in flows:
        data |= made if sources & data else set()
    modules = (each.node.names for each in edit.new if isinstance(each.node, ast.Import))
    data -= {alias.asname or alias.name.partition(".")[0] for names in modules for alias in names}
    return data | {word for head in heads for word in strings(head)}
