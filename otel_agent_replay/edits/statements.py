"""Reads source as a flat list of statements, which can be compared and watched as they run."""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from . import javascript
from .definitions import BLOCKS, FUNCTIONS, first_line, parse_statements
from .expressions import is_literal, truth

DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.While, ast.For, ast.AsyncFor)
_EXITS = re.compile(r"raise SystemExit\b|((sys|os)\.)?_?(exit|quit)\(")
_LOGS = re.compile(
    r"(print|pprint|([\w.]*\.)?(_?log\w*|warnings|console|stderr|stdout)\.\w+)\(", re.IGNORECASE
)


@dataclass(eq=False)
class Statement:
    path: str
    function: str  # dotted, and empty at the top of a module
    node: ast.stmt
    raw: str  # its column, and the lines that hold its head
    parent: "Statement | None"  # within its function
    block: str  # which of the parent's it is in
    dead: bool  # it can never run
    changed: bool = False

    @cached_property
    def head(self) -> ast.stmt:
        """The node without its blocks."""
        bare = copy.copy(self.node)
        vars(bare).update({name: [] for name in BLOCKS if hasattr(bare, name)})
        return bare

    @cached_property
    def text(self) -> str:
        """Of the head, in one spelling, with what a `try` catches. It is slow to make."""
        caught = (ast.unparse(each.type) if each.type else "" for each in getattr(self.node, "handlers", ()))
        return " except ".join([ast.unparse(self.head).strip(), *caught])

    @property
    def shown(self) -> str:
        written = vars(self.node).get("written")  # in JavaScript
        return str(written.shown if written else self.text)[:80]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.path, self.function, self.text

    @property
    def scope(self) -> tuple[str, str]:
        return self.path, self.function

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def is_branch(self) -> bool:
        return isinstance(self.node, (ast.If, ast.Match, *LOOPS)) and _truth(self.node) is None

    @property
    def exits(self) -> bool:
        return ("xit" in self.raw or "quit" in self.raw) and bool(_EXITS.match(self.text))

    @property
    def leaves(self) -> bool:
        return isinstance(self.node, ast.Return | ast.Break | ast.Continue) or self.exits

    @property
    def gives_up(self) -> bool:
        """Whether it leaves with nothing computed."""
        return self.leaves and not (isinstance(self.node, ast.Return) and not is_literal(self.node))

    @property
    def is_in_a_loop(self) -> bool:
        return any(isinstance(each.node, LOOPS) for each in self.above())

    @property
    def only_logs(self) -> bool:
        return bool(_LOGS.match(self.text))

    def above(self) -> Iterator["Statement"]:
        """The statements that it lies within, innermost first."""
        each = self.parent
        while each:
            yield each
            each = each.parent

    def guards(self) -> list["Statement"]:
        return [each for each in self.above() if each.is_branch and not isinstance(each.node, LOOPS)]

    def handled_try(self) -> "Statement | None":
        """The `try` in one of whose handlers it lies."""
        return next((each.parent for each in (self, *self.above()) if each.block == "handlers"), None)


def parse(path: str, text: str) -> list[Statement]:
    """Source that Python would refuse has none."""

    lines, found = text.split("\n"), list[Statement]()

    def add(block: Sequence[ast.AST], name: str, function: str, parent: Statement | None, dead: bool) -> None:
        for node in block:
            if isinstance(node, ast.ExceptHandler | ast.match_case):
                add(node.body, name, function, parent, dead)
            elif isinstance(node, ast.stmt) and not _is_inert(node):
                found.append(each := Statement(path, function, node, _raw(node, lines), parent, name, dead))
                fields = vars(node)
                if "body" in fields or "cases" in fields:
                    scope = f"{function}.{node.name}" if isinstance(node, DEFINITIONS) else function
                    never = {False: "body", True: "orelse", None: ""}[_truth(node)]
                    for inner in filter(fields.get, BLOCKS):
                        above = each if scope == function else None
                        add(fields[inner], inner, scope, above, dead or inner == never)
                if written := fields.get("written"):
                    add(written.functions, name, function, parent, dead)
                dead = dead or _always_leaves(each)

    if not path.endswith(javascript.MODULES):
        try:
            add(parse_statements(text), "body", "", None, False)
        except RecursionError:
            return []
    elif not path.endswith(".json"):
        from .javascript.statements import statements_in

        add([*statements_in(text)], "body", "", None, False)
    return found


def spelled(line: str) -> str:
    """A line of a traceback, spelled as statements are here."""
    found = parse("", line) or parse("", line + " pass")
    return found[0].text if found else line.replace('"', "'").rstrip(",([{")


def _always_leaves(each: Statement) -> bool:
    node = each.node
    if isinstance(node, ast.If) and _truth(node):
        return isinstance(node.body[-1], ast.Return | ast.Break | ast.Continue)
    return each.leaves


def _truth(node: ast.stmt) -> bool | None:
    return truth(node.test) if isinstance(node, ast.If | ast.While) else None


def _is_inert(node: ast.stmt) -> bool:
    """Python gives these a meaning by their place, or none at all."""
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _raw(node: ast.stmt, lines: list[str]) -> str:
    has_head = hasattr(node, "body") and not hasattr(node, "handlers")
    last = vars(node)["body"][0].lineno if has_head else node.end_lineno
    return f"{node.col_offset} " + "\n".join(lines[first_line(node) - 1 : last])
