"""Runs other source in place of a project's files, and adds probes that report what chosen statements do.

The files keep their paths. A copy of the project would change `__file__` and the working directory, and
with them any prompt that holds one.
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
from ..hooks.patches import hide_our_frames, patch
from ..hooks.session import within
from ..wire.values.encode import safe_text
from .overlay import Overlay
from .policy import AttemptRules, Place
from .report import ReportEvent, ReportFile

# The names under which probed code finds `_ProbeReporter.at` and `_ProbeReporter.count`, as builtins.
_PROBE = "__agent_replay__"
_COUNTER = "__agent_replay_item__"
_MAX_ERROR_MESSAGES = 200
_UNNUMBERED = -1  # a statement that is probed only for the exceptions that it raises


class SourceSupplier:
    """Hooks the import system, and the start of the main script, to compile supplied or probed source."""

    def __init__(self, rules: AttemptRules, report: ReportFile) -> None:
        self._rules, self._report = rules, report
        self._file_names = {os.path.basename(path) for path in (*rules.supplied, *rules.probes)}

    def install(self, overlay: Overlay, *, fill_overlay: bool) -> None:
        """Install the hooks. All processes share the overlay, so only the first is to `fill_overlay`."""
        for path, content in self._rules.supplied.items():
            if fill_overlay:
                _write_to_overlay(overlay, path, content)
            if content is not None and path.endswith(".py"):
                with suppress(SyntaxError, ValueError):
                    encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
                    lines = io.StringIO(content.decode(encoding), None).readlines()
                    # With no modification time, `linecache.checkcache` leaves the entry alone.
                    linecache.cache[path] = len(content), None, lines, path
        probes = _ProbeReporter(self._rules, self._report)
        vars(builtins).update({_PROBE: probes.at, _COUNTER: probes.count})
        patch(SourceFileLoader, "get_code", self._get_code)
        if self._rules.supplied:
            finders: list[Any] = sys.meta_path
            finders.insert(finders.index(PathFinder) if PathFinder in finders else 0, self)

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event == "cpython.run_file":
                self._run_script(args[0])

        vars(audit)["__cantrace__"] = True  # or debuggers and coverage would not see the script run
        sys.addaudithook(audit)

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        """Find a supplied module or package that is not on the disk. This is a `sys.meta_path` finder."""
        module_name = name.rpartition(".")[2]
        for folder in sys.path if path is None else path:
            base = os.path.join(os.path.abspath(folder), module_name) if isinstance(folder, str) else ""
            for file in os.path.join(base, "__init__.py"), base + ".py":
                if self._rules.supplied.get(file) is not None:
                    return spec_from_file_location(name, file)
            if any(file.startswith(base + os.sep) for file in self._rules.supplied if base):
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
        """Run a supplied or probed main script, and exit.

        The interpreter reads a script in C, where no hook can replace its text. So this runs it from the
        audit event that comes just before, and raises `SystemExit` to keep the original from running.
        """
        try:
            if code := self._compiled(script, is_script=True):
                main = vars(sys.modules["__main__"])
                main.update(__file__=script, __cached__=None, __loader__=SourceFileLoader("__main__", script))
                exec(code, main)
                raise SystemExit
        except BaseException as error:
            hide_our_frames(error)
            raise

    def _compiled(self, file: str, *, is_script: bool = False) -> CodeType | None:
        """Return the code to run for a file, or None if it is neither supplied nor probed."""
        rules = self._rules
        is_new_file = (
            rules.known is not None
            and file.endswith(".py")
            and classify(file) == USER
            and os.path.abspath(file) not in rules.known
        )
        if os.path.basename(file) not in self._file_names and not is_new_file:
            return None
        with within(None):
            candidates = (
                path
                for path in (os.path.abspath(file), os.path.realpath(file))
                if path in rules.supplied or path in rules.probes
            )
            if (path := next(candidates, file if is_new_file else None)) is None:
                return None
            if path in rules.supplied:
                source = rules.supplied[path]
            else:
                with open(path, "rb") as disk:
                    source = disk.read()
        if source is None:
            raise ModuleNotFoundError(f"No module at {file}")
        if is_script:
            literals.intern_constants(source)
        if path in rules.probes or is_new_file:
            with suppress(SyntaxError, RecursionError):  # Python allows only so many nested blocks
                tree = ast.parse(source, file)
                tree = _ProbeInserter(rules.probes.get(path) or _catchable_statements(tree)).visit(tree)
                return compile(tree, file, "exec", dont_inherit=True)
        return compile(source, file, "exec", dont_inherit=True)


def _write_to_overlay(overlay: Overlay, path: str, content: bytes | None) -> None:
    """Put `content` in the overlay at `path`, or with None, delete the file there."""
    with within(None):
        if content is None:
            with suppress(FileNotFoundError):
                os.remove(path)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(overlay.writable(overlay.resolve(path), keep=False), "wb") as file:
                file.write(content)


def _catchable_statements(tree: ast.AST) -> dict[Place, int]:
    """Return the places of the statements in `try` and `with` blocks, whose exceptions may be caught."""
    blocks = (
        node.body
        for node in ast.walk(tree)
        if isinstance(node, ast.Try | ast.TryStar | ast.With | ast.AsyncWith)
    )
    return {(node.lineno, node.col_offset): _UNNUMBERED for block in blocks for node in block}


def _comprehensions(node: ast.AST) -> Iterator[ast.comprehension]:
    """Yield the last loop of each outermost comprehension in a statement's own expressions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            yield child.generators[-1]
        elif not isinstance(child, ast.stmt):
            yield from _comprehensions(child)


def _counter_call(number: int, stage: str) -> ast.expr:
    """Return a condition for a comprehension that counts an item, and is always true."""
    return ast.Call(ast.Name(_COUNTER, ast.Load()), [ast.Constant(number), ast.Constant(stage)], [])


class _ProbeInserter(ast.NodeTransformer):
    """Puts each chosen statement inside `with __agent_replay__(number):`."""

    def __init__(self, places: dict[Place, int]) -> None:
        self._places, self._lines = places, sorted(line for line, _ in places)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) or (isinstance(node, ast.stmt) and not self._spans_a_probed_line(node)):
            return node
        self.generic_visit(node)
        if (
            not isinstance(node, ast.stmt)
            or (number := self._places.get((node.lineno, node.col_offset))) is None
        ):
            return node
        probe = ast.Call(ast.Name(_PROBE, ast.Load()), [ast.Constant(number)], [])
        if number != _UNNUMBERED:
            for loop in _comprehensions(node):
                loop.ifs = [_counter_call(number, "offered"), *loop.ifs, _counter_call(number, "kept")]
        return ast.fix_missing_locations(ast.copy_location(ast.With([ast.withitem(probe)], [node]), node))

    def _spans_a_probed_line(self, node: ast.stmt) -> bool:
        return bisect_left(self._lines, node.lineno) < bisect_right(self._lines, node.end_lineno or 0)


class _ProbeReporter:
    """Reports a statement at its first run, its second, and its first after the module_name recorded step."""

    def __init__(self, rules: AttemptRules, report: ReportFile) -> None:
        self._rules, self._report = rules, report
        self._is_late = rules.last_step is None
        self._reported: set[tuple[int, bool]] = set()
        self._run_counts: Counter[int] = Counter()
        self._item_counts: Counter[tuple[int, str]] = Counter()
        self._errors: set[tuple[int, bool, str, str]] = set()

    def at(self, number: int) -> "_Probe":
        """Count a run of the statement, and return the context manager to run it in."""
        self._run_counts[number] += 1
        if self._run_counts[number] == 2:
            self._report.add(ReportEvent.REPEATED, number)
        return _Probe(lambda error: self._on_pass(number, error))

    def count(self, number: int, stage: str) -> bool:
        """Report the first two items that a comprehension is offered, and the first two that it keeps."""
        self._item_counts[number, stage] += 1
        if (count := self._item_counts[number, stage]) <= 2:
            self._report.add(ReportEvent.ITEMS, [number, stage, count])
        return True

    def _on_pass(self, number: int, error: BaseException | None) -> None:
        """Report that a statement was reached, and the error that it raised, each only once."""
        self._is_late = self._is_late or self._report.is_claimed(self._rules.last_step or "")
        if (number, self._is_late) not in self._reported:
            self._reported.add((number, self._is_late))
            self._report.add(ReportEvent.REACHED, [number, self._is_late])
        error_type = type(error).__name__
        if error is not None and (isinstance(error, Exception) or error_type == self._rules.error_type):
            # Only errors of the recorded type are reported with their message.
            keeps_message = error_type == self._rules.error_type and len(self._errors) < _MAX_ERROR_MESSAGES
            raised = number, self._is_late, error_type, safe_text(error) if keeps_message else ""
            if raised not in self._errors:
                self._errors.add(raised)
                self._report.add(ReportEvent.RAISED, raised)


class _Probe:
    """Calls back as its statement starts, and again as it ends, with any exception."""

    __slots__ = ("_on_pass",)

    def __init__(self, on_pass: Callable[[BaseException | None], None]) -> None:
        self._on_pass = on_pass

    def __enter__(self) -> None:
        self._on_pass(None)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._on_pass(error)
