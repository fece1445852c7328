"""Runs other source in the place of a project's files, and has chosen statements report as they run.

A scratch copy would change `__file__` and the working directory, and so any prompt that holds them.
"""

import ast
import builtins
import io
import linecache
import os
import sys
import tokenize
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, TracebackType
from typing import Any

from ..hooks.ambient import literals
from ..hooks.callers import USER, classify
from ..hooks.patches import hide, patch
from ..hooks.session import within
from ..wire.values.encode import safe_text
from .overlay import Overlay
from .policy import AttemptRules, Place
from .report import ReportFile

_PROBE = "__agent_replay__"
_COUNTER = "__agent_replay_item__"
_MOST_ERRORS = 200


class SourceSupplier:
    def __init__(self, policy: AttemptRules, report: ReportFile) -> None:
        self._policy, self._report = policy, report
        self._names = {os.path.basename(path) for path in (*policy.supplied, *policy.probes)}

    def install(self, overlay: Overlay, *, first: bool) -> None:
        """The `first` process fills the overlay, which all of them share."""
        for path, content in self._policy.supplied.items():
            if first:
                _put(overlay, path, content)
            if content is not None and path.endswith(".py"):
                with suppress(SyntaxError, ValueError):
                    encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
                    lines = io.StringIO(content.decode(encoding), None).readlines()
                    linecache.cache[path] = len(content), None, lines, path
        probes = _Probes(self._policy, self._report)
        vars(builtins).update({_PROBE: probes.at, _COUNTER: probes.count})
        patch(SourceFileLoader, "get_code", self._get_code)
        if self._policy.supplied:
            finders: list[Any] = sys.meta_path
            finders.insert(finders.index(PathFinder) if PathFinder in finders else 0, self)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event == "cpython.run_file":
                self._run_script(args[0])

        vars(audit)["__cantrace__"] = True  # for debuggers and coverage
        sys.addaudithook(audit)

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        """For modules that are not on the disk."""
        last = name.rpartition(".")[2]
        for folder in sys.path if path is None else path:
            base = os.path.join(os.path.abspath(folder), last) if isinstance(folder, str) else ""
            for file in os.path.join(base, "__init__.py"), base + ".py":
                if self._policy.supplied.get(file) is not None:
                    return spec_from_file_location(name, file)
            if any(file.startswith(base + os.sep) for file in self._policy.supplied if base):
                if found := PathFinder.find_spec(name, [folder]):
                    return found
                namespace = ModuleSpec(name, None, is_package=True)
                namespace.submodule_search_locations = [base]
                return namespace
        return None

    def _get_code(self, wrapped: Any, loader: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        code = self._compiled(loader.path)
        return literals.as_cached(code) if code else wrapped(*args, **kwargs)

    def _run_script(self, script: str) -> None:
        """The interpreter reads a script in C, so this runs it instead, and never returns to that."""
        try:
            if code := self._compiled(script, is_script=True):
                main = vars(sys.modules["__main__"])
                main.update(__file__=script, __cached__=None, __loader__=SourceFileLoader("__main__", script))
                exec(code, main)
                raise SystemExit
        except BaseException as error:
            hide(error)
            raise

    def _compiled(self, file: str, *, is_script: bool = False) -> CodeType | None:
        policy = self._policy
        is_new = (
            policy.known is not None
            and file.endswith(".py")
            and classify(file) == USER
            and os.path.abspath(file) not in policy.known
        )
        if os.path.basename(file) not in self._names and not is_new:
            return None
        with within(None):
            known = (
                path
                for path in (os.path.abspath(file), os.path.realpath(file))
                if path in policy.supplied or path in policy.probes
            )
            if (path := next(known, file if is_new else None)) is None:
                return None
            if path in policy.supplied:
                source = policy.supplied[path]
            else:
                with open(path, "rb") as disk:
                    source = disk.read()
        if source is None:
            raise ModuleNotFoundError(f"No module at {file}")
        if is_script:
            literals.intern_constants(source)
        if path in policy.probes or is_new:
            with suppress(SyntaxError, RecursionError):  # Python allows only so many nested blocks
                tree = ast.parse(source, file)
                tree = _Probing(policy.probes.get(path) or _guarded(tree)).visit(tree)
                return compile(tree, file, "exec", dont_inherit=True)
        return compile(source, file, "exec", dont_inherit=True)


def _put(overlay: Overlay, path: str, content: bytes | None) -> None:
    with within(None):
        if content is None:
            with suppress(FileNotFoundError):
                os.remove(path)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(overlay.writable(overlay.resolve(path), keep=False), "wb") as file:
                file.write(content)


def _guarded(tree: ast.AST) -> dict[Place, int]:
    """The statements whose exceptions may be caught."""
    blocks = (
        node.body
        for node in ast.walk(tree)
        if isinstance(node, ast.Try | ast.TryStar | ast.With | ast.AsyncWith)
    )
    return {(node.lineno, node.col_offset): -1 for block in blocks for node in block}


def _comprehensions(node: ast.AST) -> Iterator[ast.comprehension]:
    """The last loop of each outermost one in a statement's own expressions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            yield child.generators[-1]
        elif not isinstance(child, ast.stmt):
            yield from _comprehensions(child)


def _counting(number: int, stage: str) -> ast.expr:
    return ast.Call(ast.Name(_COUNTER, ast.Load()), [ast.Constant(number), ast.Constant(stage)], [])


class _Probing(ast.NodeTransformer):
    """Puts each chosen statement inside `with __agent_replay__(number):`."""

    def __init__(self, places: dict[Place, int]) -> None:
        self._places, self._lines = places, sorted(line for line, _ in places)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) or (isinstance(node, ast.stmt) and not self._holds_any(node)):
            return node
        self.generic_visit(node)
        if (
            not isinstance(node, ast.stmt)
            or (number := self._places.get((node.lineno, node.col_offset))) is None
        ):
            return node
        probe = ast.Call(ast.Name(_PROBE, ast.Load()), [ast.Constant(number)], [])
        for loop in _comprehensions(node) if number >= 0 else ():
            loop.ifs = [_counting(number, "offered"), *loop.ifs, _counting(number, "kept")]
        return ast.fix_missing_locations(ast.copy_location(ast.With([ast.withitem(probe)], [node]), node))

    def _holds_any(self, node: ast.stmt) -> bool:
        return bisect_left(self._lines, node.lineno) < bisect_right(self._lines, node.end_lineno or 0)


class _Probes:
    """Reports a statement at its first run, its second, and its first after the last recorded step."""

    def __init__(self, policy: AttemptRules, report: ReportFile) -> None:
        self._policy, self._report = policy, report
        self._late = policy.last_step is None
        self._reported: set[tuple[int, bool]] = set()
        self._entries: Counter[int] = Counter()
        self._items: Counter[tuple[int, str]] = Counter()
        self._errors: set[tuple[int, bool, str, str]] = set()

    def at(self, number: int) -> "_Probe":
        self._entries[number] += 1
        if self._entries[number] == 2:
            self._report.add("repeated", number)
        return _Probe(lambda error: self._passing(number, error))

    def count(self, number: int, stage: str) -> bool:
        """Reports the first two items that are offered to a comprehension, and that it keeps."""
        self._items[number, stage] += 1
        if (seen := self._items[number, stage]) <= 2:
            self._report.add("items", [number, stage, seen])
        return True

    def _passing(self, number: int, error: BaseException | None) -> None:
        self._late = self._late or self._report.is_claimed(self._policy.last_step or "")
        if (number, self._late) not in self._reported:
            self._reported.add((number, self._late))
            self._report.add("reached", [number, self._late])
        kind = type(error).__name__
        if error is not None and (isinstance(error, Exception) or kind == self._policy.error_type):
            # Only the recorded kind of error is told apart by its message.
            is_told_apart = kind == self._policy.error_type and len(self._errors) < _MOST_ERRORS
            raised = number, self._late, kind, safe_text(error) if is_told_apart else ""
            if raised not in self._errors:
                self._errors.add(raised)
                self._report.add("raised", raised)


class _Probe:
    __slots__ = ("_passing",)

    def __init__(self, passing: Callable[[BaseException | None], None]) -> None:
        self._passing = passing

    def __enter__(self) -> None:
        self._passing(None)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._passing(error)
