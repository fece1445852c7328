"""Which functions and constants of a Python file an edit has changed, and so which tools have to run."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from ..redact import Bindings

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_MUTATORS = ("add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update")


@lru_cache(maxsize=16)
def statements_of(text: str) -> list[ast.stmt]:
    """Source that Python would refuse has none. They are shared, so no caller may change them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def changed_definitions(path: str, before: str, today: str) -> dict[str, str]:
    """Functions as `file:name`, constants by name, and the file as `import name`, each with today's text.

    What a class or function is given is `call name`, and a local variable is `file:function.<locals>.name`.
    Comments do not count. A value that is made from something that differs, differs too.
    """
    old, new = _Definitions(before), _Definitions(today)
    changed = {
        name
        for name in new.parts.keys() | old.parts.keys()
        if old.written(name) != new.written(name) and not Bindings().matches(old.text(name), new.text(name))
    }
    words = {name: set(re.findall(r"\w+", new.written(name))) for name in new.parts.keys() - new.functions}
    waiting = list(changed)
    for name in waiting:
        # A table of tools is the same table, whatever the functions in it do.
        use = re.compile(rf"\b{re.escape(name[1:])}\b" if name.startswith("=") else rf"\b{re.escape(name)}\(")
        users = {other for other, used in words.items() if name.lstrip("=") in used} - changed
        derived = {other for other in users if use.search(new.text(other))}
        changed |= derived
        waiting += derived
    found = {
        name.lstrip("=") if name.startswith(("=", "call ")) else f"{path}:{name}": new.text(name)
        for name in sorted(changed)
    }
    module = os.path.basename(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
    return found | {f"import {module}": "".join(found.values())} if found else {}


class _Definitions:
    """The nodes that make up each function, by its qualified name, and each constant, as `=name`."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self.parts: dict[str, list[ast.stmt | ast.expr]] = {}
        self.functions: set[str] = set()
        self._fed: list[tuple[str, str, ast.expr | ast.stmt]] = []  # a name, the scope of a part, the part
        with suppress(RecursionError):
            self._visit(statements_of(text), "", [])
        self._add_local_sources()

    def written(self, name: str) -> str:
        """The lines that hold it. They are quick to get, and where they are the same, it is."""
        return "\n".join(
            f"{part.col_offset} {part.end_col_offset} "
            + "\n".join(self._lines[first_line(part) - 1 : part.end_lineno])
            for part in self.parts.get(name, ())
        )

    def text(self, name: str) -> str:
        """In one spelling. Of an import, only what binds this name."""
        try:
            return "".join(
                _import_of(name, part) if isinstance(part, ast.Import | ast.ImportFrom) else ast.unparse(part)
                for part in self.parts.get(name, ())
            )
        except RecursionError:
            return self.written(name)

    def _visit(self, block: list[ast.stmt], prefix: str, tests: list[ast.expr]) -> None:
        """`tests` are the conditions that the block lies under."""
        is_local = "<locals>" in prefix
        for node in block:
            if isinstance(node, FUNCTIONS):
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
            elif inner := [name for name in BLOCKS if name in node._fields]:
                under = [*tests, node.test] if isinstance(node, ast.If) else tests
                for item in vars(node).get("items", ()):
                    self._add_calls(item, prefix)
                for name in inner:
                    self._visit(getattr(node, name), prefix, under)
            else:
                self._add_calls(node, prefix)
                for name, part in _bound(node, prefix if is_local else "="):
                    self._add(name, prefix, [*tests, part])

    def _add(self, name: str, prefix: str, parts: list[ast.stmt | ast.expr]) -> None:
        self.parts.setdefault(name, []).extend(parts)
        self._fed += [(name, prefix, part) for part in parts if "<locals>" in prefix]

    def _add_calls(self, node: ast.AST, prefix: str) -> None:
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and (call.args or call.keywords):
                given = ast.copy_location(ast.Call(ast.Name("_"), call.args, call.keywords), call)
                self._add(f"call {callee(call)}", prefix, [given])

    def _add_local_sources(self) -> None:
        """A value is also made of the local variables that it reads, and of those that they read."""
        own, reads = {name: list(parts) for name, parts in self.parts.items()}, dict[str, set[str]]()
        for name, prefix, part in self._fed:
            read = {prefix + node.id for node in ast.walk(part) if isinstance(node, ast.Name)}
            reads.setdefault(name, set()).update(each for each in read if each in own)
        for name in reads:
            sources, waiting = {name} | self.functions, [name]
            for source in waiting:
                waiting += sorted(new := reads.get(source, set()) - sources)
                sources |= new
            self.parts[name] = [part for source in waiting for part in own[source]]


def callee(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _bound(node: ast.stmt, scope: str) -> Iterator[tuple[str, ast.stmt | ast.expr]]:
    """The names whose values a simple statement sets or changes, and the part of it that says how."""
    match node:
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            yield from ((scope + _name_of(alias), node) for alias in aliases)
            return
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            yield scope + name, value
            return
        case ast.Assign(targets) | ast.Delete(targets):
            waiting = list(targets)
        case ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
            waiting = [target]
        case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _MUTATORS:
            waiting = [target]
        case _:
            return
    for target in waiting:
        match target:
            case ast.Name(name):
                yield scope + name, node
            case ast.Attribute(ast.Name("sys")):  # or `sys.path` would count for every use of `os.path`
                continue
            case ast.Attribute(attr=name):
                yield f"={name}", node
            case ast.Tuple(members) | ast.List(members):
                waiting += members
            case ast.Subscript(whole) | ast.Starred(whole):
                waiting.append(whole)


def _name_of(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _import_of(name: str, node: ast.Import | ast.ImportFrom) -> str:
    named = (alias.name for alias in node.names if _name_of(alias) == re.split("[=.]", name)[-1])
    return " ".join([str(getattr(node, "module", "")), *named])


def first_line(node: ast.stmt | ast.expr) -> int:
    decorators = vars(node).get("decorator_list")
    return min(node.lineno, decorators[0].lineno if decorators else node.lineno)
