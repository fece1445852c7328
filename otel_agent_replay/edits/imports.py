"""Finds the project modules that a fix newly imports. The recording cannot contain their source."""

import ast
import os
from collections.abc import Callable, Iterator

from . import javascript
from .statements import parse

_MAX_MODULES = 50


def newly_imported(
    edited: dict[str, tuple[str, str]], known: set[str], text_of: Callable[[str], str | None], project: str
) -> dict[str, str]:
    """Return the text of each module that the edits newly import, directly or indirectly, by path.

    `edited` has each file's old and current text. Modules in `known` are left out.
    """
    modules: dict[str, str] = {}
    pending = [
        (path, *texts)
        for path, texts in edited.items()
        if path.endswith(javascript.SUFFIXES) or _may_import_more(*texts)
    ]
    for path, before, after in pending:
        for module in sorted(
            set(_import_candidates(path, after, project))
            - set(_import_candidates(path, before, project))
            - known
        ):
            if (
                module not in modules
                and len(modules) < _MAX_MODULES
                and (text := text_of(module)) is not None
            ):
                modules[module] = text
                pending.append((module, "", text))
    return modules


def _may_import_more(before: str, after: str) -> bool:
    """True if an added line could be part of an import. This avoids parsing, which is slow.

    A name added inside the brackets of an import is on a line of its own.
    """
    added = set(after.splitlines()) - set(before.splitlines())
    return any("import" in line or line.strip(" ,").isidentifier() for line in added)


def _import_candidates(path: str, text: str, project: str) -> Iterator[str]:
    """Yield every path in the project that one of this file's imports could refer to."""
    if path.endswith(javascript.MODULES):
        from .javascript.definitions import imported

        yield from imported(path, text)
        return
    folders = [os.path.dirname(path)]
    while folders[-1].startswith(project + os.sep):
        folders.append(os.path.dirname(folders[-1]))
    for node in (statement.node for statement in parse(path, text)):
        match node:
            case ast.Import(aliases):
                roots, names = folders, [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                roots = folders[level - 1 : level] if level else folders
                names = [module or "", *(f"{module or ''}.{alias.name}" for alias in aliases)]
            case _:
                continue
        for base in (os.path.join(root, *filter(None, name.split("."))) for root in roots for name in names):
            yield from (base + ".py", os.path.join(base, "__init__.py"))
