"""What can be told of an expression without running it."""

import ast
import builtins
from collections.abc import Container, Iterator

from .definitions import callee_name

_MAKERS = frozenset({"bool", "bytes", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"})
_PREDICATES = frozenset({"all", "any", "bool", "isinstance", "startswith", "endswith"})
_NOT_DATA = vars(builtins).keys() - {"id", "input", "type", "filter", "format", "sum"} | {"self", "cls"}


def truth(node: ast.AST) -> bool | None:
    """That of a condition which is the same in every run."""
    if isinstance(node, ast.BoolOp):
        deciding = isinstance(node.op, ast.Or)
        return deciding if any(truth(each) is deciding for each in node.values) else None
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return None if (inner := truth(node.operand)) is None else not inner
    return bool(node.value) if isinstance(node, ast.Constant) else None


def is_literal(node: ast.AST, constants: Container[str] = ()) -> bool:
    """Whether its value depends on no input. `constants` are names that stand for such values."""
    match node:
        case ast.Name(name):
            return name in constants
        case ast.IfExp(test, body, other) if truth(test) is not None:
            return is_literal(body if truth(test) else other, constants)
        case ast.BoolOp(op, [first, *_]) if truth(first) is isinstance(op, ast.Or):
            return is_literal(first, constants)
        case ast.Lambda(body=body):
            return is_literal(body, constants)
        case ast.Call(ast.Name(name), arguments, keywords) if name in _MAKERS:
            return all(is_literal(each, constants) for each in (*arguments, *keywords))
    return all(is_literal(child, constants) for child in ast.iter_child_nodes(node))


def is_yes_or_no(node: ast.AST | None) -> bool:
    match node:
        case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Constant(bool()):
            return True
        case ast.BoolOp(values=values):
            return any(map(is_yes_or_no, values))
    return isinstance(node, ast.Call) and callee_name(node) in _PREDICATES


def calls(node: ast.AST) -> list[ast.Call]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Call)]


def variables(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    """The data that it reads, or writes. An attribute of `self` counts as a variable."""
    called, found = set(), set()
    for each in ast.walk(node):  # which comes to a call before its parts
        match each:
            case ast.Call(function):
                called.add(function)
            case ast.Name(name, ctx) | ast.Attribute(ast.Name("self" | "cls"), name, ctx):
                if isinstance(ctx, context) and each not in called:
                    found.add(name)
    return found - _NOT_DATA


def strings(node: ast.AST) -> set[str]:
    """Quoted, so that none is taken for a variable."""
    found = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return {repr(value) for value in found if value and isinstance(value, str)}


def conditions(node: ast.AST) -> Iterator[ast.expr]:
    """Those within an expression, which decide whether a part of it is evaluated."""
    for each in ast.walk(node):
        match each:
            case ast.IfExp(test) | ast.BoolOp(_, [test, *_]):
                yield test
            case ast.comprehension(ifs=tests):
                yield from tests


def differences(old: ast.AST, new: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The expressions that stand in the same place, outermost first. A key is a name, not a value."""
    if isinstance(old, ast.expr) and isinstance(new, ast.expr):
        yield old, new
    if type(old) is not type(new):
        return
    if isinstance(old, ast.Call) and isinstance(new, ast.Call) and callee_name(old) != callee_name(new):
        return
    for name, before in ast.iter_fields(old):
        after = getattr(new, name, None)
        if name in ("slice", "keys", "target", "targets", "annotation"):
            continue
        if isinstance(before, ast.AST) and isinstance(after, ast.AST):
            yield from differences(before, after)
        elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            for pair in zip(before, after, strict=True):
                if all(isinstance(each, ast.AST) for each in pair):
                    yield from differences(*pair)
