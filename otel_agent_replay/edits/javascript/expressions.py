"""Writes a JavaScript expression as a Python one that the rules read the same way. It is never run."""

import ast
import builtins
from collections.abc import Callable
from contextlib import suppress

from tree_sitter import Node

from .syntax import FUNCTIONS, bare, field, name_of, parts, text_of

_CONSTANTS: dict[str, bool | bytes | float | None] = {
    "true": True,
    "false": False,
    "null": None,
    "undefined": b"",
    "NaN": float("nan"),
    "Infinity": float("inf"),
}
_GLOBALS = {"Array", "Date", "Error", "JSON", "Math", "Number", "Object", "Promise", "String"}
_GLOBALS |= {"console", "globalThis", "process"}
_FUNCTIONS = {
    "String": "str",
    "Number": "float",
    "Boolean": "bool",
    "Map": "dict",
    "Set": "set",
    "Array": "list",
}
_FUNCTIONS |= {
    "process.exit": "exit",
    "Array.isArray": "isinstance",
    "Promise.resolve": "tuple",
    "Object.freeze": "tuple",
}
_METHODS = {
    "push": "append",
    "every": "all",
    "some": "any",
    "startsWith": "startswith",
    "endsWith": "endswith",
}
_COMPARISONS: dict[str, type[ast.cmpop]] = {"===": ast.Eq, "!==": ast.NotEq, "==": ast.Eq, "!=": ast.NotEq}
_COMPARISONS |= {"<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "in": ast.In, "instanceof": ast.Is}
_ARITHMETIC: dict[str, type[ast.operator]] = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "%": ast.Mod,
}
_ARITHMETIC |= {
    "**": ast.Pow,
    "&": ast.BitAnd,
    "|": ast.BitOr,
    "^": ast.BitXor,
    "<<": ast.LShift,
    ">>": ast.RShift,
}
_NAMES = ("identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern", "undefined")


def variable(name: str) -> str:
    """The rules take Python's built-in names for no data."""
    return f"{name}_" if name in vars(builtins) else name


class Expressions:
    def __init__(self, function: Callable[[Node, str], ast.expr]) -> None:
        """`function` is given each function that lies within one, and the name that it goes by, if any."""
        self._function = function

    def of(self, node: Node | None, name: str = "") -> ast.expr:
        if (node := bare(node)) is None:
            return ast.Constant(None)
        if node.type in FUNCTIONS or node.type == "class":
            return self._function(node, name)
        if node.type in (*_NAMES, "true", "false", "null"):
            return _name(text_of(node))
        made: ast.expr | None = getattr(self, f"_{node.type}", lambda _: None)(node)
        if made is None:
            words = [text_of(child) for child in node.children if not child.is_named] or [text_of(node)]
            made = ast.Tuple([ast.Constant(" ".join(words).encode()), *map(self.of, parts(node))], ast.Load())
        return made

    def target(self, node: Node | None) -> ast.expr:
        node = bare(node)
        if node and node.type.endswith("assignment_pattern"):
            return ast.Tuple([self.target(field(node, "left")), self.of(field(node, "right"))], ast.Store())
        if node and node.type.endswith("_pattern") and node.type not in _NAMES:
            return ast.Tuple(list(map(self.target, parts(node))), ast.Store())
        made = self.of(node)
        vars(made)["ctx"] = ast.Store()
        return made

    def operation(self, left: ast.expr, operator: str, right: ast.expr) -> ast.expr:
        if operator in ("&&", "||", "??"):
            left = _if_present(left) if operator == "??" else left
            return ast.BoolOp(ast.And() if operator == "&&" else ast.Or(), [left, right])
        if operator in _COMPARISONS:
            left = _call("str", left) if operator in ("==", "!=") else left
            return ast.Compare(left, [_COMPARISONS[operator]()], [right])
        return ast.BinOp(left, _ARITHMETIC.get(operator, ast.MatMult)(), right)

    def _this(self, _: Node) -> ast.expr:
        return ast.Name("self", ast.Load())

    def _number(self, node: Node) -> ast.expr | None:
        with suppress(ValueError, SyntaxError):
            return ast.Constant(ast.literal_eval(text_of(node)))
        return None

    def _string(self, node: Node) -> ast.expr:
        return ast.Constant(text_of(node)[1:-1].replace("\\'", "'").replace('\\"', '"'))

    def _property_identifier(self, node: Node) -> ast.expr:
        return ast.Constant(text_of(node))

    def _template_string(self, node: Node) -> ast.expr:
        """As a list, since not every expression can be written within an f-string."""
        pieces = [
            self.of(parts(each)[0]) if each.type == "template_substitution" else ast.Constant(text_of(each))
            for each in parts(node)
        ]
        return (
            pieces[0]
            if len(pieces) == 1 and isinstance(pieces[0], ast.Constant)
            else ast.List(pieces, ast.Load())
        )

    def _array(self, node: Node) -> ast.expr:
        return ast.List(list(map(self.of, parts(node))), ast.Load())

    def _object(self, node: Node) -> ast.expr:
        made = ast.Dict([], [])
        for each in parts(node):
            key = field(each, "key") or field(each, "name") or each
            is_named = key.type not in ("computed_property_name", "spread_element")
            made.keys.append(
                ast.Constant(name_of(key)) if is_named else None if key is each else self.of(key)
            )
            made.values.append(self.of(field(each, "value") or each, name_of(key) if is_named else ""))
        return made

    def _member_expression(self, node: Node) -> ast.expr:
        return ast.Attribute(self._owner(node, "object"), name_of(field(node, "property")), ast.Load())

    def _subscript_expression(self, node: Node) -> ast.expr:
        return ast.Subscript(self._owner(node, "object"), self.of(field(node, "index")), ast.Load())

    def _owner(self, node: Node, name: str) -> ast.expr:
        owner = self.of(field(node, name))
        return (
            _if_present(owner)
            if any(child.type in ("optional_chain", "?.") for child in node.children)
            else owner
        )

    def _call_expression(self, node: Node) -> ast.expr:
        role = "function" if node.type == "call_expression" else "constructor"
        called, given = text_of(field(node, role)), field(node, "arguments")
        function = self._owner(node, role)
        arguments = (
            [self.of(given)] if given and given.type != "arguments" else list(map(self.of, parts(given)))
        )
        if called in _FUNCTIONS or (called.startswith("console.") and "(" not in called):
            return _call(_FUNCTIONS.get(called, "print"), *arguments)
        if isinstance(function, ast.Attribute):
            if function.attr == "slice" and len(arguments) == 2:
                return ast.Subscript(function.value, ast.Slice(*arguments), ast.Load())
            function.attr = _METHODS.get(function.attr, function.attr)
        return ast.Call(function, arguments, [])

    _new_expression = _call_expression

    def _await_expression(self, node: Node) -> ast.expr:
        return ast.Await(self.of(parts(node)[0]))

    def _unary_expression(self, node: Node) -> ast.expr | None:
        operator = {"!": ast.Not, "-": ast.USub}.get(text_of(field(node, "operator")))
        return ast.UnaryOp(operator(), self.of(field(node, "argument"))) if operator else None

    def _binary_expression(self, node: Node) -> ast.expr:
        left, right = self.of(field(node, "left")), self.of(field(node, "right"))
        return self.operation(left, text_of(field(node, "operator")), right)

    def _ternary_expression(self, node: Node) -> ast.expr:
        test, body, other = (
            self.of(field(node, name)) for name in ("condition", "consequence", "alternative")
        )
        return ast.IfExp(test, body, other)

    def _assignment_expression(self, node: Node) -> ast.expr:
        return ast.NamedExpr(self.target(field(node, "left")), self.of(field(node, "right")))  # type: ignore[arg-type]


def _name(name: str) -> ast.expr:
    if name in _CONSTANTS:
        return ast.Constant(_CONSTANTS[name])
    if name in _GLOBALS:  # under a built-in name, so that it is not taken for the data of a failure
        return ast.Attribute(ast.Name("object", ast.Load()), name, ast.Load())
    return ast.Name(variable(name), ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _if_present(value: ast.expr) -> ast.expr:
    """What stands before `?.` or `??` is a condition."""
    return ast.BoolOp(ast.And(), [value, ast.Constant(True)])
