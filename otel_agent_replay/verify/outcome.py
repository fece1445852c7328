"""What a run or an attempt did to the world, in the form in which two are compared and one is accepted."""

import hashlib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ..attempts.result import AttemptResult, error_text
from ..errors import AgentReplayError
from ..ingest.steps import exception_of
from ..model.effect import Effect, ReadKind
from ..model.kinds import Kind
from ..model.requests import AnswerSource, ToolDetails
from ..model.span import Span, SpanStatus
from ..model.terms import OpenTerm
from ..redact.placeholders import ANY_PLACEHOLDER
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import RecordedEffect, json_attribute, of_kind, read_effects
from ..wire.file_changes import FileChange, FileVerb
from ..wire.lossless_json import unpack_bytes
from ..wire.shapes import is_file_change, is_output

_FORMAT = 1
_MAX_TEXT = 4000
_ACTING_KINDS = (
    *(Kind.TOOL, Kind.HTTP, Kind.PROCESS, Kind.APPROVAL),
    *(Kind.QUERY, Kind.SOCKET, Kind.RPC, Kind.MAIL, Kind.ENQUEUE),
)
_TRANSACTION_ENDS = ("COMMIT", "END", "EXEC", "ROLLBACK")
# The members of a request that an action's name already says.
_IN_THE_NAME = ("method", "url", "system", "statement", "command", "task")
_MEMORY_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}\b")


class Part(OpenTerm):
    """A part of the outcome that a recording may lack."""

    OUTPUT = "output"
    FILES = "files"
    FILE_CONTENT = "file content"
    RETURN_VALUE = "return value"


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call, request, process, statement that writes, or the like."""

    kind: Kind
    name: str  # such as `pay` or `POST https://shop.example/payments`
    detail: str  # its arguments or body. A long one ends in a digest
    tool: str | None = field(default=None, compare=False)  # the one that it lies in
    writes: bool = field(default=False, compare=False)  # it changes the world, or may
    has_failed: bool = field(default=False, compare=False)
    span_id: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Scope:
    """What one process, request or job printed and gave back."""

    name: str  # empty for the run's own
    output: dict[str, str] | None  # the attributes that say what it printed, if that is known
    result: str | None = None  # a response, a job's result, or the exception that ended a child
    returned: str | None = None  # by a captured function


@dataclass(slots=True)
class Behaviour:
    """The outcome of a run. Logging, a server's own lines, stderr and durations are no part of it."""

    actions: list[Action] = field(default_factory=list)
    files: list[FileChange] = field(default_factory=list)
    # An attempt's files as its reads name them, for a recording that has no more. They are not stored.
    named_files: list[FileChange] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    failure: str | None = None  # how it ended, unless it finished cleanly
    is_concurrent: bool = False  # threads or tasks may have decided the order of its actions
    lacks: list[Part] = field(default_factory=list)
    folder: str = ""  # the project's, which its output may name
    # The tools and children that were answered whole. What they did is taken from their recording.
    answered: list[str] = field(default_factory=list)
    # A digest of each project file that differed from the recording, to tell a later edit by.
    edits: dict[str, str] = field(default_factory=dict)

    @classmethod
    def recorded(cls, result: AttemptResult) -> Self:
        """Return the outcome of the recording that an attempt replayed."""
        target = result.spec.target
        behaviour = cls(failure=error_text(target.run.error), folder=result.plan.recorded_root)
        _Reader(result, behaviour).read(_recorded_traces(result))
        if not (target.capabilities.has_source and target.capabilities.has_surroundings):
            behaviour.lacks = [Part.OUTPUT, Part.FILES]
        elif not any(names.FILES in span.attributes for span in target.loaded.spans):
            behaviour.lacks = [Part.FILE_CONTENT, Part.RETURN_VALUE]
            behaviour.files = _lasting_files(result, _recorded_traces(result))
        return behaviour

    @classmethod
    def attempted(cls, result: AttemptResult, recorded: "Behaviour", known: "Behaviour") -> Self:
        """Return the outcome of an attempt, from its own spans. `Decision` judges its ending."""
        behaviour = cls(folder=result.spec.folder)
        traces = [result.spans(spans[0].trace_id) for spans in _recorded_traces(result)]
        _Reader(result, behaviour).read(traces)
        if not result.spec.target.capabilities.can_replace_code:
            behaviour.lacks = [Part.OUTPUT, Part.FILES]
        answered = set(behaviour.answered)
        unwritten = [each for each in known.files if answered.intersection(each.get("tools", ()))]
        paths = {each["path"] for each in unwritten}
        behaviour.files = [each for each in behaviour.files if each["path"] not in paths] + unwritten
        if Part.FILE_CONTENT in recorded.lacks:
            named = _lasting_files(result, traces)
            behaviour.named_files = [each for each in named if each["path"] not in paths] + unwritten
        return behaviour

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        del data["named_files"]
        for action in data["actions"]:
            del action["span_id"]
        return {"format": _FORMAT} | data

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """Rebuild one from what `to_json` returned. Anyone may have written it, so its shape is checked."""
        try:
            members = dict(data)
            if members.pop("format") != _FORMAT:
                raise ValueError
            behaviour = cls(**members)
            behaviour.actions = [Action(**each | {"kind": Kind(each["kind"])}) for each in data["actions"]]
            behaviour.scopes = [Scope(**each) for each in data["scopes"]]
            behaviour.lacks = list(map(Part, behaviour.lacks))
            if behaviour._is_well_formed():
                return behaviour
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        raise AgentReplayError(
            "The run's accepted outcome is damaged, or is from a newer release. "
            "Upgrade otel-agent-replay, or export the run again."
        )

    def _is_well_formed(self) -> bool:
        outputs = [each.output for each in self.scopes if each.output]
        texts = [
            *(self.folder, self.failure or "", *self.answered, *self.edits.values()),
            *(text for each in self.actions for text in (each.name, each.detail, each.tool or "")),
            *(text for each in self.scopes for text in (each.name, each.result or "", each.returned or "")),
            *(text for each in outputs for text in each.values()),
        ]
        return (
            all(isinstance(text, str) for text in texts)
            and all(map(is_file_change, self.files))
            and all(is_output(json.loads(each.get(names.OUTPUT, "{}"))) for each in outputs)
        )


def _lasting_files(result: AttemptResult, traces: list[list[Span]]) -> list[FileChange]:
    temporary = "/tmp/", result.plan.temporary_folder + "/"
    return [each for each in files_named_in(traces) if not each["path"].startswith(temporary)]


def _recorded_traces(result: AttemptResult) -> list[list[Span]]:
    """Return the traces to judge: a request or job alone, or a process with all its requests and jobs."""
    plan = result.plan
    if plan.is_for_host:
        return [plan.host, *plan.hosted]
    return [spans for spans in plan.hosted if spans[0].trace_id == plan.target]


class _Reader:
    """Walks the spans of a recording or of an attempt, and adds what they did to a `Behaviour`."""

    def __init__(self, result: AttemptResult, behaviour: Behaviour) -> None:
        self._result, self._behaviour = result, behaviour
        self._folders = sorted({result.plan.recorded_root, result.spec.folder} - {"", "/"}, key=len)[::-1]
        self._children: dict[str | None, list[Span]] = defaultdict(list)
        self._effects: dict[str, RecordedEffect] = {}
        self._with_files: list[Span] = []
        self._has_written = False  # to a database, without which a commit does nothing

    def read(self, traces: list[list[Span]]) -> None:
        plan = self._result.plan
        earlier = [each.spans for each in plan.policy.continuations] if plan.policy else []
        for spans in {
            id(each): each for each in [*traces, *_recorded_traces(self._result), *earlier]
        }.values():
            self._index(spans)
        for number, spans in enumerate(traces):
            for root in of_kind(spans, DataKind.RUN)[:1]:
                if names.ENTRY in root.attributes:
                    self._add_scope(root, f"request or job {number}" if number else "")
                self._with_files.append(root)
                self._walk(root.span_id, None, "")
        for span in sorted(self._with_files, key=lambda each: each.end_ns or each.start_ns):
            for change in json_attribute(span, names.FILES, []):
                self._add_file(change)

    def _index(self, spans: list[Span]) -> None:
        # Model calls are most of a recording, and are read only if another request refers to their bodies.
        others = [span for span in spans if span.attributes.get(names.KIND) != Kind.MODEL]
        needs_models = any(names.SHARED in span.attributes for span in others)
        self._effects |= {each.span.span_id: each for each in read_effects(spans if needs_models else others)}
        children = defaultdict(list)
        for span in sorted(spans, key=lambda each: each.start_ns):
            children[span.parent_id].append(span)
        self._children |= children

    def _walk(self, parent_id: str, tool: str | None, command: str) -> None:
        behaviour, busy_until = self._behaviour, 0
        for span in self._children.pop(parent_id, ()):  # so that a forged circle ends
            kind, inner_id = span.attributes.get(names.KIND), span.span_id
            inner_tool, inner_command = tool, command
            if names.FILES in span.attributes:
                self._with_files.append(span)
            if kind == DataKind.INTERPRETER:
                self._add_scope(span, command)
            elif names.REQUEST in span.attributes and not span.attributes.get(names.BACKGROUND):
                behaviour.is_concurrent |= names.LANE in span.attributes or span.start_ns < busy_until
                if kind != Kind.QUERY:  # a cursor may stay open while other things are done
                    busy_until = max(busy_until, span.end_ns or 0)
            if (own := self._effects.get(span.span_id)) and (action := self._action(own, tool)):
                behaviour.actions.append(action)
                inner_tool = action.name if kind == Kind.TOOL else tool
                inner_command = action.name if kind == Kind.PROCESS else command
                if span.attributes.get(names.ANSWERED) and not own.effect.is_mcp_tool:
                    inner_id = str(span.attributes.get(names.MATCHED))
                    is_code = kind == Kind.TOOL or (kind == Kind.PROCESS and self._children.get(inner_id))
                    if is_code and action.name not in behaviour.answered:
                        behaviour.answered.append(action.name)
            self._walk(inner_id, inner_tool, inner_command)

    def _action(self, own: RecordedEffect, tool: str | None) -> Action | None:
        """Return the action that an effect is, or None if it only asks a model or reads a database."""
        effect, attributes = own.effect, own.span.attributes
        if effect.kind not in _ACTING_KINDS or effect.background:
            return None
        if effect.kind == Kind.APPROVAL and self._result.plan.rebuilt:  # other tracing has none
            return None
        if effect.kind == Kind.QUERY:
            if effect.name.partition(" ")[0] in _TRANSACTION_ENDS:
                if not self._has_written:
                    return None
            elif not effect.changes_world:
                return None
            self._has_written = True
        # The replayer has matched the two requests, and it alone knows the secrets behind their placeholders.
        matched = None if "live" in effect.details else self._effects.get(attributes.get(names.MATCHED, ""))
        name, detail = _described(matched or own)
        is_unseen = attributes.get(names.ANSWERED) or effect.details.get("live") == AnswerSource.STUB
        return Action(
            effect.kind,
            _shortened(self._masked(name)),
            _shortened(self._masked(detail)),
            tool,
            writes=effect.changes_world
            or effect.kind == Kind.QUERY
            or bool(effect.kind == Kind.TOOL and is_unseen),
            has_failed=own.outcome is None or own.span.status == SpanStatus.ERROR,
            span_id=own.span.span_id,
        )

    def _add_scope(self, span: Span, name: str) -> None:
        output = {
            key: str(span.attributes[key]) for key in (names.PRINTED, names.OUTPUT) if key in span.attributes
        }
        is_process = span.attributes[names.KIND] == DataKind.INTERPRETER
        # A replay starts a server in its own way, so what that prints is not compared.
        is_server = is_process and not name and bool(self._result.report.served)
        result = (error_text(exception_of(span)) if name else None) or _result_of(span)
        returned = (json_attribute(span, names.ENTRY, {}).get("result") or {}).get("returned")
        result, returned = (
            text and _shortened(_MEMORY_ADDRESS.sub("0x", self._masked(text)))
            for text in (result, None if returned is None else _as_text([returned])[1:-1])
        )
        is_known = not is_server and span.end_ns is not None
        self._behaviour.scopes.append(Scope(name, output if is_known else None, result, returned))

    def _add_file(self, change: FileChange) -> None:
        files = self._behaviour.files
        change["path"] = self._masked(change["path"])
        if len(self._with_files) > 2 and change["verb"] != FileVerb.APPEND:  # the last process decides
            files[:] = [each for each in files if each["path"] != change["path"]]
        files.append(change)

    def _masked(self, text: str) -> str:
        for folder in self._folders:
            if folder in text:
                text = re.sub(rf"(?<![\w.-]){re.escape(folder)}(?![\w-]|\.\w)", "<folder>", text)
        return ANY_PLACEHOLDER.sub("<secret>", text)


def _described(recorded: RecordedEffect) -> tuple[str, str]:
    """Return the name and the detail of an effect's action."""
    effect = recorded.effect
    request: dict[str, Any] = dict(effect.request)
    if effect.kind == Kind.TOOL:
        arguments = request.get("arguments")
        if isinstance(arguments, dict):
            defaults = effect.details_as(ToolDetails).get("defaults", ())
            arguments = {name: value for name, value in arguments.items() if name not in defaults}
        return effect.name, _as_text(arguments) if arguments else ""
    detail = {name: value for name, value in request.items() if name not in _IN_THE_NAME}
    if effect.kind == Kind.QUERY and effect.name.partition(" ")[0] in _TRANSACTION_ENDS:
        detail = {}  # its parameters only pair it with the writes before it
    elif effect.kind == Kind.HTTP:
        detail = {"body": _body(detail["body"])} if "body" in detail else detail
    # A child's stdin and the messages of a stream are known only when the effect ends.
    value = recorded.outcome.value if recorded.outcome else None
    for name, sent in value.items() if isinstance(value, dict) else ():
        if (
            effect.kind in (Kind.PROCESS, Kind.RPC)
            and name.startswith(("stdin", "messages["))
            and _body(sent)
        ):
            detail[name] = _body(sent)
    is_bare = detail.keys() in ({"json"}, {"body"}, {"parameters"})
    shown = next(iter(detail.values())) if is_bare else detail
    return _name_of(effect, request), _as_text(shown) if detail and shown not in ("", []) else ""


def _name_of(effect: Effect, request: dict[str, Any]) -> str:
    if effect.kind == Kind.HTTP:
        return f"{request.get('method')} {request.get('url')}"
    if effect.kind == Kind.PROCESS:
        return (" ".join if request.get("shell") else shlex.join)(map(str, request.get("command", ())))
    return str(request.get("statement") or request.get("task") or request.get("method") or effect.name)


def _result_of(span: Span) -> str | None:
    """Return the response to a request, or the result of a job."""
    result = json_attribute(span, names.ENTRY, {}).get("result") or {}
    parts = [result.get("status"), _body(result.get("body"))]
    return " ".join(_as_text(part) for part in parts if part not in (None, "")) or None


def _body(packed: Any) -> str:
    return unpack_bytes(packed).decode(errors="backslashreplace") if isinstance(packed, dict) else ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _shortened(text: str) -> str:
    if len(text) <= _MAX_TEXT:
        return text
    return f"{text[:_MAX_TEXT]}… ({len(text):,} characters, digest {digest_of(text)})"


def digest_of(redacted: str) -> str:
    return hashlib.sha256(redacted.encode(errors="backslashreplace")).hexdigest()[:16]


def files_named_in(traces: Iterable[Sequence[Span]]) -> list[FileChange]:
    """Return the files that a run's reads say were changed, for a recording that has no digests of them."""
    verbs: dict[str, FileVerb] = {}
    tools: dict[str, set[str]] = defaultdict(set)
    for spans in map(list, traces):
        tool_of = {span.span_id: str(span.attributes.get(names.NAME)) for span in of_kind(spans, Kind.TOOL)}
        rows = (
            row for span in of_kind(spans, DataKind.READS) for row in json_attribute(span, names.READS, [])
        )
        for scope, kind, key, _, values in rows:
            if kind not in (ReadKind.WRITE, ReadKind.CHANGE) or all("errno" in str(each) for each in values):
                continue
            change, _, path = ("write", "", key) if kind == ReadKind.WRITE else str(key).partition(" ")
            if change in ("rename", "copy"):
                source = next((each for each in verbs if path.startswith(each + " ")), path.partition(" ")[0])
                path = path[len(source) + 1 :]
                if change == "rename":
                    verbs.pop(source, None)
            if change in ("write", "rename", "copy"):
                verbs[path] = FileVerb.WRITE
            elif change in ("remove", "rmtree"):
                written = [each for each in verbs if each == path or each.startswith(path + "/")]
                verbs = {each: verb for each, verb in verbs.items() if each not in written}
                verbs |= {} if written else {path: FileVerb.DELETE}
            tools[path] |= {tool_of[scope]} if scope in tool_of else set()
    return [FileChange(path=path, verb=verb, tools=sorted(tools[path])) for path, verb in verbs.items()]
