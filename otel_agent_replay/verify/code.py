"""Finds the two versions of the code that `verify` compares: the one that was recorded, and today's."""

import io
import os
import tokenize
from dataclasses import dataclass, field
from functools import cached_property

from .. import config
from ..attempts.result import AttemptResult
from ..attempts.target import ReplayTarget
from ..edits.git import Git
from ..edits.sources import RecordedSource, read_source, sources
from ..edits.tracebacks import TracebackFrame, javascript_frames, python_frames
from ..errors import AgentReplayError
from ..redact import Redactor
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind

_MAX_DIFF_CHARACTERS = 200_000


@dataclass
class CodeVersions:
    """The project's source as it was when the run was recorded, and as it is today with any patch applied."""

    files: list[RecordedSource]  # each one's `recorded` is the earlier text, or empty for a new file
    patched: dict[str, bytes | None]  # the files that `--patch` changes; None for one that it deletes
    is_exact: bool  # the earlier text is known to be what ran in the recording
    folder: str  # the project's folder
    # The contents to use in place of the files on disk to run the old code. None if it is not available.
    old_files: dict[str, bytes | None] | None = None
    old_origin: str = "snapshot"  # where the old code is from: the recording's snapshot, or a commit's hash
    # The earlier and the current text of changed files that are not source, such as prompts.
    other_files: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    # The project files that an attempt imported and the recording did not. Each `recorded` is empty.
    newly_imported: list[RecordedSource] = field(default_factory=list)
    imported: set[str] = field(default_factory=set)  # the real paths of all that the attempts imported

    def add_imported(self, result: AttemptResult) -> None:
        """Note the files that an attempt imported."""
        known = self.imported | {os.path.realpath(each.today_path) for each in self.files}
        for span in of_kind(result.spans(result.plan.host[0].trace_id), DataKind.SOURCE):
            path = os.path.join(self.folder, json_attribute(span, names.SOURCE)["path"])
            self.imported.add(real_path := os.path.realpath(path))
            # A script that the attempt wrote for a child is gone with its overlay.
            if real_path not in known and (text := self.text_of(path)) is not None:
                known.add(real_path)
                self.newly_imported.append(RecordedSource(path, path, "", text))

    @cached_property
    def changed(self) -> list[RecordedSource]:
        return [source for source in self.files if source.changed]

    @property
    def knows_old_code(self) -> bool:
        """True if there is earlier source to compare with, from the recording or from a commit."""
        return (self.is_exact and bool(self.files)) or self.old_origin != "snapshot"

    def diff(self) -> str:
        """Return a unified diff from the recorded code to today's. It is redacted, because it is stored."""
        if not (self.changed or self.other_files):
            return ""
        from ..edits.patches import format_diff

        redactor = Redactor(config.redaction_patterns())
        redactor.learn_environment(os.environ)
        changed = [*self.changed, *(self.newly_imported if self.is_exact else ())]
        texts = {
            source.today_path: (source.recorded or None, _redacted_text(source)) for source in changed
        } | self.other_files
        diff = "".join(
            format_diff(os.path.relpath(path, self.folder), *pair)
            for path, pair in sorted(texts.items())
            if pair[0] != pair[1]
        )
        return redactor.text(diff[:_MAX_DIFF_CHARACTERS].rpartition("\n")[0] + "\n") if diff else ""

    def frames(self, target: ReplayTarget) -> list[TracebackFrame]:
        """Return the frames of the recorded traceback that lie in the project's own files."""
        root = str(target.context.get("root", ""))
        today_paths = {
            os.path.normpath(os.path.join(root, source.path)): source.today_path for source in self.files
        }

        def locate(file: str) -> str | None:
            """Return today's path of a file in the traceback, or None if it is not the project's."""
            if target.capabilities.has_source:
                return today_paths.get(
                    os.path.normpath(os.path.join(str(target.context.get("cwd", "")), file))
                )
            # The run was recorded in another folder, so match the end of the path to a project file.
            parts = file.replace("\\", "/").split("/")
            if {"site-packages", "dist-packages", ".."} & set(parts) or "/lib/python3" in file:
                return None
            candidates = (os.path.abspath(os.path.join(self.folder, *parts[at:])) for at in range(len(parts)))
            return next((path for path in candidates if path.endswith(".py") and os.path.isfile(path)), None)

        traceback = (target.raised and target.raised.traceback) or ""
        return python_frames(traceback, locate, self.folder) or (
            javascript_frames(traceback, locate, self.folder) if target.capabilities.has_javascript else []
        )

    def text_of(self, path: str) -> str | None:
        """Return a file's text with the patch applied, or None if there is no such file."""
        return _decode_source(self.patched[path]) if path in self.patched else read_source(path)


def examine(target: ReplayTarget, *, patch: str | None, base: str | None, folder: str) -> CodeVersions:
    """Compare the recorded source with the source in the project's `folder`.

    `patch` is a unified diff to apply on top of today's files. `base` is a git revision to use as the old
    code.
    """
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
        from ..edits.patches import apply_patch

        patched = apply_patch(patch, folder)
    on_disk = sources(target.host, folder)
    if not target.loaded.trusted:  # a trace from elsewhere may name any file
        on_disk = [
            each
            for each in on_disk
            if each.path.endswith(suffixes) and not os.path.relpath(each.today_path, folder).startswith("..")
        ]
    code = CodeVersions([], patched, is_exact=target.capabilities.has_source, folder=folder)
    earlier_texts = {os.path.normpath(source.today_path): source.recorded for source in on_disk}
    if base or not target.loaded.trusted:
        _load_old_code_from_git(code, target, base, on_disk, earlier_texts)
    else:
        code.old_files = {
            os.path.normpath(source.today_path): _encode_source(source.recorded)
            for source in on_disk
            if source.changed
        }
    for path in patched:
        if not (path.endswith(suffixes) and (path in earlier_texts or not path.endswith(".json"))):
            code.other_files[path] = read_source(path), _decode_source(patched[path])
        elif path not in earlier_texts:
            earlier_texts[path] = read_source(path) or ""
    recorded_paths = {os.path.normpath(source.today_path): source.path for source in on_disk}
    code.files = [
        RecordedSource(recorded_paths.get(path, path), path, text, code.text_of(path))
        for path, text in earlier_texts.items()
    ]
    return code


def _load_old_code_from_git(
    code: CodeVersions,
    target: ReplayTarget,
    base: str | None,
    snapshot: list[RecordedSource],
    earlier_texts: dict[str, str],
) -> None:
    """Set `code.old_files` from `base` or the run's own commit, if git has the code that ran.

    The source in a trace from elsewhere is compared but never run, so its old code must come from git. If
    the recording holds no source, git's texts are also added to `earlier_texts`.
    """
    git, has_source = Git(code.folder), target.capabilities.has_source
    revision = base or target.run.git_commit
    commit = git.commit(revision) if revision else None
    if base and commit is None:
        raise AgentReplayError(
            f"--base {base} is not a commit of a git repository here. Fetch it, or check its name."
        )
    if commit and (base or git.is_ancestor(commit)):
        committed_files = git.changed_since(commit)
        texts = {path: _decode_source(content) for path, content in committed_files.items()}
        committed = (
            RecordedSource(
                each.path, "", each.recorded, texts.get(os.path.normpath(each.today_path), each.today)
            )
            for each in snapshot
        )
        # A run that was recorded with uncommitted edits did not run its commit's code.
        if base or not any(each.changed for each in committed):
            code.old_files, code.old_origin = committed_files, commit
    elif not has_source and (head := git.commit("HEAD")):  # used only to tell which tools were edited
        texts = {path: _decode_source(content) for path, content in git.changed_since(head).items()}
    else:
        texts = {}
    if not has_source:
        earlier_texts |= {
            path: text or ""
            for path, text in texts.items()
            if path.endswith(target.runtime.source_suffixes) and not path.endswith(".json")
        }


def _redacted_text(source: RecordedSource) -> str | None:
    """Return today's text, redacted as the recorded text was, or None if the file is gone."""
    if source.today is None:
        return None
    return source.redacted_today() + ("\n" if source.today.endswith("\n") else "")


def _decode_source(content: bytes | None) -> str | None:
    """Decode a file as Python would: in the encoding that it declares, with universal newlines."""
    if content is None:
        return None
    try:
        return io.StringIO(
            content.decode(tokenize.detect_encoding(io.BytesIO(content).readline)[0]), None
        ).read()
    except (SyntaxError, ValueError):
        return content.decode(errors="replace")


def _encode_source(text: str) -> bytes:
    """Encode source text in the encoding that it declares."""
    data = text.encode(errors="replace")
    try:
        return text.encode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, ValueError):
        return data
