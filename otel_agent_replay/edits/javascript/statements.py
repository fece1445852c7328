"""Writes JavaScript's statements as Python's, for the rules to read. Each keeps its origin, as `written`."""

import ast
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from tree_sitter import Node

from .expressions import Expressions, variable
from .syntax import FUNCTIONS, bare, bound_names, field, name_of, parameters, parts, text_of, tree_of, walk

_INERT = (
    "empty_statement",
    "hash_bang_line",
    "debugger_statement",
    "function_signature",
    "ambient_declaration",
)
_INERT += ("type_alias_declaration", "interface_declaration")  # type: ignore[assignment]
_BLOCKS = ("program", "statement_block", "switch_case", "switch_default")
_CLASSES = ("class", "class_declaration", "abstract_class_declaration")
_CATCHES = re.compile(
    r"\.(catch|then|allSettled|any)\(|uncaught_?exception|unhandledRejection|onError", re.IGNORECASE
)


class Spot(NamedTuple):
    """Where a probe goes, in bytes, and the brackets that it needs."""

    start: int
    end: int
    brackets: str


@dataclass(slots=True)
class Written:
    spot: Spot
    shown: str  # its first line
    catches: bool
    functions: list[ast.stmt]  # those within its expressions


def statements_in(text: str) -> list[ast.stmt]:
    """Source that cannot be read has none."""
    return _Lowering().block(tree) if (tree := tree_of(text)) else []


class _Lowering:
    def __init__(self) -> None:
        self._expressions = Expressions(self._within_an_expression)
        self._of, self._target = self._expressions.of, self._expressions.target
        self._spot, self._functions = Spot(0, 0, ""), list[ast.stmt]()

    def block(self, node: Node | None) -> list[ast.stmt]:
        if node is None:
            return []
        inner = node.children_by_field_name("body") if node.type.startswith("switch_") else parts(node)
        found = []
        for each in inner if node.type in _BLOCKS else [node]:
            if each.type == "statement_block":
                found += self.block(each)
            elif each.type not in _INERT and not (
                each.type == "break_statement" and node.type.startswith("switch_")
            ):
                spot = Spot(each.start_byte, each.end_byte, "" if node.type in _BLOCKS else "{}")
                found += self._placed(each, spot, self._statement)
        return found or [_at(ast.Pass(), node)]

    def _placed(self, node: Node, spot: Spot, lower: Any) -> list[ast.stmt]:
        outer, (self._spot, self._functions) = (self._spot, self._functions), (spot, [])
        made: list[ast.stmt] = lower(node)
        for each in made:
            if "written" not in vars(each):
                catches = not hasattr(each, "body") and bool(_CATCHES.search(text_of(node)))
                written = Written(spot, text_of(node).partition("\n")[0], catches, self._functions)
                vars(_at(each, node))["written"], self._functions = written, []
        self._spot, self._functions = outer
        return made

    def _statement(self, node: Node) -> list[ast.stmt]:
        of, kind = self._of, node.type
        first, test, body = next(iter(parts(node)), None), field(node, "condition"), field(node, "body")
        if kind in ("export_statement", "labeled_statement") and (
            inner := field(node, "declaration") or body
        ):
            return self.block(inner) if inner.type == "statement_block" else self._statement(inner)
        if kind in FUNCTIONS or kind in _CLASSES:
            return [self._definition(node, "default")]
        match kind:
            case "export_statement" if value := field(node, "value"):
                return [self._assignment(None, value)]
            case "lexical_declaration" | "variable_declaration":
                return [self._assignment(field(each, "name"), field(each, "value")) for each in parts(node)]
            case "expression_statement" | "return_statement":
                return [self._evaluation(bare(first), returns=kind == "return_statement")]
            case "throw_statement":
                return [ast.Raise(of(first))]
            case "break_statement" | "continue_statement":
                return [ast.Break() if kind == "break_statement" else ast.Continue()]
            case "if_statement":
                other = next(iter(parts(field(node, "alternative"))), None)
                return [ast.If(of(test), self.block(field(node, "consequence")), self.block(other))]
            case "while_statement" | "do_statement":
                return [ast.While(of(test), self.block(body), [])]
            case "for_in_statement":
                return [
                    ast.For(self._target(field(node, "left")), of(field(node, "right")), self.block(body), [])
                ]
            case "for_statement":
                counters = [self._target(field(each, "name")) for each in parts(field(node, "initializer"))]
                head = [of(field(node, name)) for name in ("initializer", "condition", "increment")]
                return [
                    ast.For(
                        ast.Tuple(counters, ast.Store()), ast.Tuple(head, ast.Load()), self.block(body), []
                    )
                ]
            case "try_statement":
                handler, last = (field(field(node, name), "body") for name in ("handler", "finalizer"))
                handlers = [ast.ExceptHandler(None, None, self.block(handler))] if handler else []
                return [ast.Try(self.block(body), handlers, [], self.block(last))]
            case "switch_statement":
                values = [of(field(each, "value")) for each in (node, *parts(body))]
                cases = [ast.match_case(ast.MatchAs(), None, self.block(each)) for each in parts(body)]
                return [ast.Match(ast.Tuple(values, ast.Load()), cases)]
            case "import_statement":
                names = [text_of(each) for each in walk(node) if each.type == "identifier"] or [""]
                return [ast.Import([ast.alias(name_of(field(node, "source")), name) for name in names])]
        return [ast.Expr(of(node))]

    def _evaluation(self, node: Node | None, *, returns: bool) -> ast.stmt:
        kind, called = node and node.type, text_of(field(node, "function"))
        if called in ("reject", "Promise.reject"):
            return ast.Raise(self._of(node))
        if returns:
            return ast.Return(node and self._of(node))
        if re.fullmatch(r"assert(\.\w+)*|invariant", called):
            return ast.Assert(self._of(node))
        left, right = field(node, "left"), field(node, "right")
        if kind == "assignment_expression":
            return self._assignment(left, right)
        if kind == "augmented_assignment_expression":
            value = self._expressions.operation(
                self._of(left), text_of(field(node, "operator"))[:-1], self._of(right)
            )
            return ast.Assign([self._target(left)], value)
        value = self._of(node)
        return ast.Expr(value)

    def _assignment(self, left: Node | None, right: Node | None) -> ast.stmt:
        name = name_of(field(left, "property") or left) or "default"
        if (
            right
            and (right.type in FUNCTIONS or right.type in _CLASSES)
            and (not left or left.type == "identifier")
        ):
            return self._definition(right, name, renamed=True)
        return ast.Assign(
            [self._target(left) if left else ast.Name(name, ast.Store())], self._of(right, name)
        )

    def _within_an_expression(self, node: Node, name: str) -> ast.expr:
        body = field(node, "body")
        if not name and body and body.type not in ("statement_block", "class_body"):
            return ast.Lambda(self._arguments(node), self._of(body))
        if not name:
            call = node.parent and node.parent.parent
            first = next(iter(parts(node.parent)), node)
            called = field(field(call, "function"), "property") or field(call, "function")
            name = re.sub(
                r"\W", "_", name_of(first) if first.type == "string" else f"{name_of(called)[-40:]} callback"
            )
        made = self._placed(node, self._spot, lambda _: [self._definition(node, name)])
        self._functions += made
        return ast.Name(vars(made[0])["name"], ast.Load())

    def _definition(self, node: Node, name: str, *, renamed: bool = False) -> ast.stmt:
        name = variable(name if renamed else name_of(field(node, "name")) or name)
        body = node.child_by_field_name("body")
        assert body is not None
        if node.type in _CLASSES:
            members = [made for each in parts(body) for made in self._placed(each, self._spot, self._member)]
            bases = [self._of(each) for each in parts(node) if each.type == "class_heritage"]
            return ast.ClassDef(name, bases, [], members or [_at(ast.Pass(), body)], [])
        if body.type == "statement_block":
            inner = self.block(body)
        else:
            spot = Spot(body.start_byte, body.end_byte, "()")
            inner = self._placed(body, spot, lambda _: [self._evaluation(bare(body), returns=True)])
        return ast.FunctionDef(name, self._arguments(node), inner, [])

    def _member(self, node: Node) -> list[ast.stmt]:
        name, value = name_of(field(node, "name")), field(node, "value")
        if node.type == "method_definition" or (value and value.type in FUNCTIONS):
            return [self._definition(value or node, name, renamed=True)]
        if node.type == "class_static_block":
            return self.block(field(node, "body"))
        return [ast.Assign([ast.Name(name, ast.Store())], self._of(value))] if value else []

    def _arguments(self, function: Node) -> ast.arguments:
        """The first holds the whole list as it is written, so that a new default counts as a change."""
        listed = parameters(function)
        names = [ast.arg(variable(name)) for name in bound_names(listed)]
        if names and "=" in text_of(listed):
            names[0].annotation = ast.Constant(re.sub(r"\s", "", text_of(listed)).encode())
        return ast.arguments([], names, None, [], [], None, [])


def _at(made: ast.stmt, node: Node) -> ast.stmt:
    made.lineno, made.col_offset = node.start_point[0] + 1, node.start_point[1]
    made.end_lineno = node.end_point[0] + 1
    return made
