"""Keeps a copied environment or a `.env` file out of the run, but for the variables that are used.

A copy is a plain `dict`, in which no hook sees a lookup. So each value waits in memory until something shows
that it is used: the source names it, it is read by name, or it appears in a request, an error or the output.
A replay finds a variable wherever in the run it was recorded, so it can be recorded late.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ...model.effect import ReadKind
from ...redact import env_files
from ...redact.redactor import strings_of
from ..containment import contained
from ..session import MISSING, Call, Scope, Session, process_session, within
from ..tools.stdout_log import printed_tail
from .file_content import new_ref
from .variable_mentions import SourceNames, has_word, shows

# The list of names is recorded again whenever it grows, under the keys "1", "2" and so on.
_WHOLE_LIST = ""  # the key of a list that has every name
_INTERPOLATED = r"\$\{?(\w+)"

source_names = SourceNames()
_by_run: dict[str, "HeldVariables"] = {}


@dataclass(slots=True)
class _EnvFile:
    """One version of a `.env` file."""

    ref: str
    unused: list[env_files.EnvEntry]
    kept: set[env_files.EnvEntry] = field(default_factory=set)


class HeldVariables:
    """The names and values that one run has seen in bulk, and has not recorded so far."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._values: dict[str, str] = {}
        self._listed: dict[str, bool] = {}  # in the environment's order, whether each name is recorded
        self._files: dict[tuple[str, bytes], _EnvFile] = {}  # by the key of the read, and the content
        self._used: set[str] = set()
        self._lists = count(1)
        self._sources_seen = 0
        session.state.unfinished[id(self)] = self._finish

    def add_names(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self._listed]:
            source_names.update()
            self._listed |= {name: self._is_used(name) for name in new}
            self._record_names()

    def add_value(self, name: str, value: str) -> None:
        source_names.update()
        if self._is_used(name):
            record_variable(self._session, name, value)
        else:
            self._values.setdefault(name, value)

    def add_file(self, key: str, content: bytes) -> dict[str, Any]:
        """Return the value to record for a read of a `.env` file."""
        if known := self._files.get((key, content)):
            return {"ref": known.ref}
        source_names.update()
        with within(None):
            file = self._files[key, content] = _EnvFile(new_ref(), env_files.entries(content))
        for entry in file.unused:
            self._session.learn_secret(entry.name, entry.value)
        self._keep(file, lambda entry: not entry.is_comment and self._is_used(entry.name))
        return {"ref": file.ref, "content": env_files.with_only(content, file.kept)}

    def use(self, name: str) -> None:
        """Record a variable that was read by name."""
        if name not in self._used:
            self._used.add(name)
            self.use_matching(name.__eq__)

    def use_matching(self, matches: Callable[[str], bool]) -> None:
        self._release(lambda name, _: matches(name), matches, comments=False)

    def notice(self, text: str) -> None:
        """Record the variables that a text shows, and those that newly imported modules name."""
        if self._sources_seen != (seen := source_names.update()):
            self._sources_seen = seen
            self.use_matching(source_names.has)
        self._release(
            lambda name, value: shows(text, name, value), lambda name: has_word(text, name), comments=True
        )

    def _is_used(self, name: str) -> bool:
        return name in self._used or name in self._session.state.recorded_variables or source_names.has(name)

    def _release(
        self, keeps_value: Callable[[str, str], bool], keeps_name: Callable[[str], bool], *, comments: bool
    ) -> None:
        for (key, content), file in list(self._files.items()):
            if self._keep(
                file,
                lambda entry: (comments or not entry.is_comment) and keeps_value(entry.name, entry.value),
            ):
                # The last content under a reference is the one that a replay serves. With a parent that is
                # no span, this is not taken for another read of the file.
                value = {"ref": file.ref, "content": env_files.with_only(content, file.kept)}
                self._session.record_read(Scope(self._session, Call()), ReadKind.FILE, key, value)
        for name, held in list(self._values.items()):
            if (name in self._used or keeps_value(name, held)) and self._values.pop(name, None) is not None:
                self._used.add(name)
                record_variable(self._session, name, held)
        waiting = [name for name, is_recorded in list(self._listed.items()) if not is_recorded]
        if names := [name for name in waiting if name in self._used or keeps_name(name)]:
            self._listed |= dict.fromkeys(names, True)
            self._record_names()

    def _keep(self, file: _EnvFile, is_used: Callable[[env_files.EnvEntry], bool]) -> bool:
        """Keep the used entries of a file, and those that they interpolate. True if there are any."""
        found, before = list(filter(is_used, file.unused)), len(file.kept)
        while found:
            file.kept.update(found)
            file.unused = [entry for entry in file.unused if entry not in file.kept]
            names = {name for entry in found for name in re.findall(_INTERPOLATED, entry.value)}
            self._used |= names
            found = [entry for entry in file.unused if entry.name in names and not entry.is_comment]
        return len(file.kept) > before

    def _record_names(self) -> None:
        names = [name for name, is_recorded in list(self._listed.items()) if is_recorded]
        key = _WHOLE_LIST if len(names) == len(self._listed) else str(next(self._lists))
        self._session.record_read(Scope(self._session), ReadKind.VARIABLE_NAMES, key, names)

    def _finish(self) -> None:
        notice(self._session, printed_tail(self._session.state))
        _by_run.pop(self._session.trace_id, None)


def record_variable(session: Session, name: str, value: str | None) -> None:
    """Record the value that a variable started with, once for each run."""
    if name not in session.state.recorded_variables:
        session.state.recorded_variables.add(name)
        session.record_read(Scope(session), ReadKind.VARIABLE, name, value)


def held_by(session: Session) -> HeldVariables:
    return _by_run.get(session.trace_id) or _by_run.setdefault(session.trace_id, HeldVariables(session))


def visible_to(session: Session) -> list[HeldVariables]:
    """Return what a run holds, and what its process does, since a request uses what start-up loaded."""
    if not _by_run:
        return []
    runs = {session.trace_id, (process_session() or session).trace_id}
    return list(filter(None, map(_by_run.get, runs)))


def notice(session: Session, shown: Any) -> None:
    """Record the held variables that appear in JSON data which the run is about to store."""
    for held in visible_to(session):
        with contained(session, "looking for variables"):
            held.notice("\n".join(strings_of(shown)[0]))


def record_env_file(scope: Scope, key: str, content: bytes, *, is_foreign: bool) -> None:
    value = held_by(scope.session).add_file(key, content)
    scope.session.record_read(scope, ReadKind.FILE, key, value | ({"foreign": True} if is_foreign else {}))


def recorded_names(scope: Scope) -> tuple[list[str] | None, bool]:
    """Return the names that the recording kept, if it listed any, and whether those were all."""
    if (whole := scope.session.recorded_read(scope, ReadKind.VARIABLE_NAMES, _WHOLE_LIST)) is not MISSING:
        return whole, True
    names = None
    for number in count(1):
        if (more := scope.session.recorded_read(scope, ReadKind.VARIABLE_NAMES, str(number))) is MISSING:
            break
        names = list(dict.fromkeys([*more, *(names or ())]))
    return names, False
