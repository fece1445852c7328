"""Finds the project's modules that a fix has begun to import, which no recording can hold."""

import ast
import os
from collections.abc import Callable, Iterator

from . import javascript
from .statements import parse

_MOST = 50


def newly_imported(
    edited: dict[str, tuple[str, str]], known: set[str], text_of: Callable[[str], str | None], project: str
) -> dict[str, str]:
    """`edited` has each file's earlier text and today's. Gives the text of each module, by path."""
    found: dict[str, str] = {}
    waiting = [
        (path, *texts)
        for path, texts in edited.items()
        if path.endswith(javascript.SUFFIXES) or _may_import_more(*texts)
    ]
    for path, before, today in waiting:
        for module in sorted(
            set(_imported(path, today, project)) - set(_imported(path, before, project)) - known
        ):
            if module not in found and len(found) < _MOST and (text := text_of(module)) is not None:
                found[module] = text
                waiting.append((module, "", text))
    return found


def _may_import_more(before: str, today: str) -> bool:
    """Parsing is slow. A name that is added within brackets is on a line of its own."""
    added = set(today.splitlines()) - set(before.splitlines())
    return any("import" in line or line.strip(" ,").isidentifier() for line in added)


def _imported(path: str, text: str, project: str) -> Iterator[str]:
    """Every file inside the project that an import could mean."""
    if path.endswith(javascript.MODULES):
        from .javascript.definitions import imported

        yield from imported(path, text)
        return
    folders = [os.path.dirname(path)]
    while folders[-1].startswith(project + os.sep):
        folders.append(os.path.dirname(folders[-1]))
    for node in (each.node for each in parse(path, text)):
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
