"""Runs other source in place of a project's files.

The files keep their paths. A copy of the project would change `__file__` and the working directory, and
with them any prompt that holds one.
"""

import io
import linecache
import os
import sys
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

from ..hooks.ambient import literals
from ..hooks.patches import hide_our_frames, patch
from ..hooks.session import within
from .overlay import Overlay
from .policy import AttemptRules


class SourceSupplier:
    """Hooks the import system, and the start of the main script, to compile supplied source."""

    def __init__(self, rules: AttemptRules) -> None:
        self._rules = rules
        self._file_names = set(map(os.path.basename, rules.supplied))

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
        patch(SourceFileLoader, "get_code", self._get_code)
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
        """Run a supplied main script, and exit.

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
        """Return the code to run for a file, or None if it is not supplied."""
        supplied = self._rules.supplied
        if os.path.basename(file) not in self._file_names:
            return None
        with within(None):
            paths = os.path.abspath(file), os.path.realpath(file)
        if (path := next((each for each in paths if each in supplied), None)) is None:
            return None
        source = supplied[path]
        if source is None:
            raise ModuleNotFoundError(f"No module at {file}")
        if is_script:
            literals.intern_constants(source)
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
