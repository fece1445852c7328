"""The code that failed and the code that is tried."""

import io
import os
import tokenize
from dataclasses import dataclass, field
from functools import cached_property

from ..attempts.target import ReplayTarget
from ..edits.git import Git
from ..edits.imports import newly_imported
from ..edits.sources import RecordedSource, changes_in, read_source, sources
from ..edits.tracebacks import TracebackFrame, frames_in, frames_in_stack
from ..errors import AgentReplayError
from ..redact import Redactor

_LARGEST_DIFF = 200_000


@dataclass
class CodeVersions:
    files: list[RecordedSource]  # `recorded` is the earlier text, or empty for a new file
    patched: dict[str, bytes | None]
    is_exact: bool  # the earlier text is what really ran
    folder: str = os.curdir  # the project's
    old: dict[str, bytes | None] | None = None  # what to supply to run the old code, if there is any
    origin: str = "snapshot"  # of the old code
    others: dict[str, tuple[str | None, str | None]] = field(
        default_factory=dict
    )  # files that are not source
    tools: set[str] = field(default_factory=set)  # those that the recording called

    @cached_property
    def changed(self) -> list[RecordedSource]:
        return [source for source in self.files if source.changed]

    @cached_property
    def definitions(self) -> dict[str, str]:
        return changes_in(self.files, self.tools)

    def diff(self) -> str:
        """Redacted, since it is stored."""
        if not (self.changed or self.others):
            return ""
        from ..edits.patches import unified

        redactor = Redactor()
        redactor.learn_environment(os.environ)
        texts = {
            source.today_path: (
                source.recorded or None,
                None
                if source.today is None
                else source.redacted_today() + "\n" * source.today.endswith("\n"),
            )
            for source in self.changed
        } | self.others
        whole = "".join(
            unified(os.path.relpath(path, self.folder), *pair)
            for path, pair in sorted(texts.items())
            if pair[0] != pair[1]
        )
        return redactor.text(whole[:_LARGEST_DIFF].rpartition("\n")[0] + "\n") if whole else ""

    def frames(self, target: ReplayTarget) -> list[TracebackFrame]:
        root = str(target.context.get("root", ""))
        known = {
            os.path.normpath(os.path.join(root, source.path)): source.today_path for source in self.files
        }

        def locate(file: str) -> str | None:
            if target.capabilities.has_source:
                return known.get(os.path.normpath(os.path.join(str(target.context.get("cwd", "")), file)))
            parts = file.replace("\\", "/").split("/")  # it ran somewhere else, so find it by its ending
            if {"site-packages", "dist-packages", ".."} & set(parts) or "/lib/python3" in file:
                return None
            endings = (os.path.abspath(os.path.join(self.folder, *parts[at:])) for at in range(len(parts)))
            return next((path for path in endings if path.endswith(".py") and os.path.isfile(path)), None)

        traceback = (target.raised and target.raised.traceback) or ""
        return frames_in(traceback, locate, self.folder) or (
            frames_in_stack(traceback, locate, self.folder) if target.capabilities.has_javascript else []
        )

    def text_of(self, path: str) -> str | None:
        return _text(self.patched[path]) if path in self.patched else read_source(path)


def examine(
    target: ReplayTarget, patch: str | None, base: str | None, folder: str = os.curdir
) -> CodeVersions:
    """Compare the recorded source with that in the project's `folder`, after `patch`."""
    folder, suffixes = os.path.abspath(folder), target.runtime.source_suffixes
    if not target.capabilities.can_replace_code:
        if patch is not None or base:
            raise AgentReplayError(
                f"{target.run.id} was recorded through the proxy, so only the code on the disk can be run. "
                "Leave out --patch and --base, and edit the files themselves."
            )
        return CodeVersions([], {}, is_exact=True, folder=folder)
    patched: dict[str, bytes | None] = {}
    if patch is not None:
        from ..edits.patches import applied

        patched = applied(patch, folder)
    on_disk = sources(target.host, folder)
    if not target.loaded.trusted:  # a trace from elsewhere may name any file
        on_disk = [
            each
            for each in on_disk
            if each.path.endswith(suffixes) and not os.path.relpath(each.today_path, folder).startswith("..")
        ]
    code = CodeVersions(
        [], patched, is_exact=target.capabilities.has_source, folder=folder, tools=target.recorded_tools()
    )
    before = {os.path.normpath(source.today_path): source.recorded for source in on_disk}
    if base or not target.loaded.trusted:
        _take_from_git(code, target, base, on_disk, before)
    else:
        code.old = {
            os.path.normpath(source.today_path): _encoded(source.recorded)
            for source in on_disk
            if source.changed
        }
    for path in patched:
        if not (path.endswith(suffixes) and (path in before or not path.endswith(".json"))):
            code.others[path] = read_source(path), _text(patched[path])
        elif path not in before:
            before[path] = read_source(path) or ""
    names = {os.path.normpath(source.today_path): source.path for source in on_disk}
    code.files = [
        RecordedSource(names.get(path, path), path, text, code.text_of(path)) for path, text in before.items()
    ]
    edited = {each.today_path: (each.recorded, each.today or "") for each in code.files if each.changed}
    for path, text in newly_imported(edited, set(before), code.text_of, folder).items():
        was_there = os.path.getmtime(path) < target.run.started_at.timestamp()
        code.files.append(RecordedSource(path, path, text if was_there else "", text))
    return code


def _take_from_git(
    code: CodeVersions,
    target: ReplayTarget,
    base: str | None,
    snapshot: list[RecordedSource],
    before: dict[str, str],
) -> None:
    """The source in a trace from elsewhere is compared, but never run."""
    git, has_source = Git(code.folder), target.capabilities.has_source
    revision = base or target.run.git_commit
    commit = git.commit(revision) if revision else None
    if base and commit is None:
        raise AgentReplayError(
            f"--base {base} is not a commit of a git repository here. Fetch it, or check its name."
        )
    if commit and (base or git.is_ancestor(commit)):
        then = git.changed_since(commit)
        texts = {path: _text(content) for path, content in then.items()}
        committed = (
            RecordedSource(
                each.path, "", each.recorded, texts.get(os.path.normpath(each.today_path), each.today)
            )
            for each in snapshot
        )
        if base or not any(
            each.changed for each in committed
        ):  # or it was recorded with edits that git never had
            code.old, code.origin = then, commit
    elif not has_source and (head := git.commit("HEAD")):  # only to tell which tools were edited
        texts = {path: _text(content) for path, content in git.changed_since(head).items()}
    else:
        texts = {}
    if not has_source:
        before |= {
            path: text or ""
            for path, text in texts.items()
            if path.endswith(target.runtime.source_suffixes) and not path.endswith(".json")
        }


def _text(content: bytes | None) -> str | None:
    if content is None:
        return None
    try:
        return io.StringIO(
            content.decode(tokenize.detect_encoding(io.BytesIO(content).readline)[0]), None
        ).read()
    except (SyntaxError, ValueError):
        return content.decode(errors="replace")


def _encoded(text: str) -> bytes:
    """In the encoding that the source names."""
    data = text.encode(errors="replace")
    try:
        return text.encode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, ValueError):
        return data
