"""Finds the functions and constants that an edit changed in a Python file.

The result decides which tools have to run again.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from ..redact import Bindings

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_MUTATORS = ("add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update")


def _parse_statements(text: str) -> list[ast.stmt]:
    """Parse source into statements, or none if it is invalid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def changed_definitions(path: str, before: str, after: str) -> dict[str, str]:
    """Return the current text of each definition that changed.

    The keys are `file:name` for a function, the bare name for a constant, `import name` for the file itself,
    `call name` for the arguments passed to a class or function, and `file:function.<locals>.name` for a local
    variable.

    Comments are ignored. A value that is computed from something that changed counts as changed too.
    """
    old, new = _Definitions(before), _Definitions(after)
    changed = {
        name
        for name in new.parts.keys() | old.parts.keys()
        if old.source_lines(name) != new.source_lines(name)
        and not Bindings().matches(old.text(name), new.text(name))
    }
    words = {
        name: set(re.findall(r"\w+", new.source_lines(name))) for name in new.parts.keys() - new.functions
    }
    pending = list(changed)
    for name in pending:
        # A function affects a value only if it is called: a table that lists tools has not changed.
        usage = re.compile(
            rf"\b{re.escape(name[1:])}\b" if name.startswith("=") else rf"\b{re.escape(name)}\("
        )
        users = {other for other, used in words.items() if name.lstrip("=") in used} - changed
        derived = {other for other in users if usage.search(new.text(other))}
        changed |= derived
        pending += derived
    texts = {
        name.lstrip("=") if name.startswith(("=", "call ")) else f"{path}:{name}": new.text(name)
        for name in sorted(changed)
    }
    module = os.path.basename(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
    return texts | {f"import {module}": "".join(texts.values())} if texts else {}


class _Definitions:
    """The nodes that make up each function, by its qualified name, and each constant, as `=name`."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self.parts: dict[str, list[ast.stmt | ast.expr]] = {}
        self.functions: set[str] = set()
        # The name, scope and node of each part that lies inside a function.
        self._local_parts: list[tuple[str, str, ast.expr | ast.stmt]] = []
        with suppress(RecursionError):
            self._visit(_parse_statements(text), "", [])
        self._add_local_sources()

    def source_lines(self, name: str) -> str:
        """Return a definition's source lines. This is a fast check: if they are equal, it is unchanged."""
        return "\n".join(
            f"{part.col_offset} {part.end_col_offset} "
            + "\n".join(self._lines[_first_line(part) - 1 : part.end_lineno])
            for part in self.parts.get(name, ())
        )

    def text(self, name: str) -> str:
        """Return a definition in normalised form. An import is reduced to what binds this name."""
        try:
            return "".join(
                _import_of(name, part) if isinstance(part, ast.Import | ast.ImportFrom) else ast.unparse(part)
                for part in self.parts.get(name, ())
            )
        except RecursionError:
            return self.source_lines(name)

    def _visit(self, block: list[ast.stmt], prefix: str, conditions: list[ast.expr]) -> None:
        """Collect the definitions in a block. `conditions` are the `if` tests that enclose it."""
        is_local = "<locals>" in prefix
        for node in block:
            if isinstance(node, _FUNCTIONS):
                self.parts.setdefault(prefix + node.name, []).append(node)
                self.functions.add(prefix + node.name)
                called = prefix[:-1].rpartition(".")[2] if node.name == "__init__" else node.name
                for default in filter(None, (*node.args.defaults, *node.args.kw_defaults)):
                    self._add(f"call {called}", prefix, [default])
                self._visit(node.body, f"{prefix}{node.name}.<locals>.", [])
            elif isinstance(node, ast.ClassDef):
                fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
                self.parts.setdefault(f"={node.name}", []).extend(
                    [*node.decorator_list, *node.bases, *fields]
                )
                self._visit(node.body, f"{prefix}{node.name}.", [])
            elif inner := [name for name in _BLOCKS if name in node._fields]:
                inner_conditions = [*conditions, node.test] if isinstance(node, ast.If) else conditions
                for item in vars(node).get("items", ()):
                    self._add_calls(item, prefix)
                for name in inner:
                    self._visit(getattr(node, name), prefix, inner_conditions)
            else:
                self._add_calls(node, prefix)
                for name, part in _bindings(node, prefix if is_local else "="):
                    self._add(name, prefix, [*conditions, part])

    def _add(self, name: str, prefix: str, parts: list[ast.stmt | ast.expr]) -> None:
        self.parts.setdefault(name, []).extend(parts)
        self._local_parts += [(name, prefix, part) for part in parts if "<locals>" in prefix]

    def _add_calls(self, node: ast.AST, prefix: str) -> None:
        """Record the arguments of each call in a node under `call name`."""
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and (call.args or call.keywords):
                arguments = ast.copy_location(ast.Call(ast.Name("_"), call.args, call.keywords), call)
                self._add(f"call {_callee_name(call)}", prefix, [arguments])

    def _add_local_sources(self) -> None:
        """Extend each definition with the local variables that it reads, directly or indirectly."""
        direct_parts, reads = {name: list(parts) for name, parts in self.parts.items()}, dict[str, set[str]]()
        for name, prefix, part in self._local_parts:
            read = {prefix + node.id for node in ast.walk(part) if isinstance(node, ast.Name)}
            reads.setdefault(name, set()).update(each for each in read if each in direct_parts)
        for name in reads:
            sources, pending = {name} | self.functions, [name]
            for source in pending:
                pending += sorted(new := reads.get(source, set()) - sources)
                sources |= new
            self.parts[name] = [part for source in pending for part in direct_parts[source]]


def _callee_name(call: ast.Call) -> str:
    """Return the name of the function or method that is called, or an empty string."""
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _bindings(node: ast.stmt, scope: str) -> Iterator[tuple[str, ast.stmt | ast.expr]]:
    """Yield each name that a simple statement sets or mutates, with the node that gives its value."""
    match node:
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            yield from ((scope + _bound_name(alias), node) for alias in aliases)
            return
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            yield scope + name, value
            return
        case ast.Assign(targets) | ast.Delete(targets):
            pending = list(targets)
        case ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
            pending = [target]
        case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _MUTATORS:
            pending = [target]
        case _:
            return
    for target in pending:
        match target:
            case ast.Name(name):
                yield scope + name, node
            case ast.Attribute(ast.Name("sys")):  # or `sys.path` would be confused with `os.path`
                continue
            case ast.Attribute(attr=name):
                yield f"={name}", node
            case ast.Tuple(members) | ast.List(members):
                pending += members
            case ast.Subscript(container) | ast.Starred(container):
                pending.append(container)


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _import_of(name: str, node: ast.Import | ast.ImportFrom) -> str:
    named = (alias.name for alias in node.names if _bound_name(alias) == re.split("[=.]", name)[-1])
    return " ".join([str(getattr(node, "module", "")), *named])


def _first_line(node: ast.stmt | ast.expr) -> int:
    """Return the line on which a node starts, counting its decorators."""
    decorators = vars(node).get("decorator_list")
    return min(node.lineno, decorators[0].lineno if decorators else node.lineno)
