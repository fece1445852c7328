"""Reads files of OTLP traces and logs, a message at a time. Only content tells their forms apart."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from google.protobuf.message import DecodeError

from ...config import limits
from ...errors import AgentReplayError
from ...model.span import Span
from . import frames
from . import json_codec as otlp_json
from . import logs as otlp_logs
from . import parts as otlp_parts
from . import protobuf as otlp_protobuf
from .frames import CutShort, TooLarge

_HEAD_BYTES = 64 * 1024
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PROTOBUF_NAME = re.compile(r"\.(pb|binpb|protobuf|otlp)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r"\s*[\[{][^\x00-\x08]*")
_OTLP_KEY = re.compile(r'[{,]\s*"resource(Spans|Logs|_spans|_logs)"\s*:')
_SIGNALS = {"traces": {"resourceSpans", "resource_spans"}, "logs": {"resourceLogs", "resource_logs"}}
_METRICS = {"resourceMetrics", "resource_metrics"}


class NotOtlp(AgentReplayError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} is not a bundle or a file of OTLP traces or logs, nor a session log of a known format: "
            "Claude Code, Codex CLI, Copilot CLI, LTF, ATIF, or a list of OpenAI or Anthropic messages. "
            "Give one of those. `agent-replay export` writes bundles and OTLP."
        )


def is_otlp(path: str) -> bool:
    """Whether a file in a folder is meant as OTLP, so that its damage is reported and not passed over."""
    try:
        with _opened(path) as (file, head):
            if encoding := _text_encoding(head):
                return bool(_OTLP_KEY.search(head.decode(encoding, "ignore")))
            if _PROTOBUF_NAME.search(path):
                return frames.is_protobuf(head)
            return frames.is_protobuf(head) and bool(_signal_of(next(frames.messages(file, head))))
    except (AgentReplayError, CutShort, TooLarge, ValueError, StopIteration):
        return False


class OtlpFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.notes: list[str] = []  # what the last reading left out

    def parts(self) -> Iterator[tuple[list[Span], int]]:
        """The spans and log records, some megabytes at a time, with their size as protobuf."""
        problems: Counter[str] = Counter()
        self.notes = []
        for signal, message in self._messages():
            decode = otlp_protobuf.decode_leniently if signal == "traces" else otlp_logs.decode_leniently
            try:
                # A log record's id depends on its whole message.
                for part in otlp_parts.split(message) if signal == "traces" else [message]:
                    spans, found = decode(part)
                    problems.update(
                        f"{'span' if signal == 'traces' else 'log record'}(s) with {each}" for each in found
                    )
                    yield spans, len(part)
            except (ValueError, DecodeError) as error:
                raise self._damaged(error) from None
        self.notes += [f"{self.path}: left out {count:,} {what}." for what, count in problems.items()]

    def _messages(self) -> Iterator[tuple[str, bytes]]:
        whole = 0
        try:
            with _opened(self.path) as (file, head):
                for message in self._in_any_form(file, head):
                    whole += 1
                    yield message
        except CutShort as cut:
            if not whole:
                raise AgentReplayError(
                    f"{self.path} is cut short. Copy it again, or wait until it has been written."
                ) from None
            self.notes.append(
                f"{self.path} is cut short, so {cut} was left out and a run may lack spans. "
                "If the file is still being written, import it again later."
            )
        except TooLarge:
            raise AgentReplayError(
                f"{self.path} holds a single message of more than {limits.DOCUMENT_BYTES // limits.MIB} MiB, "
                "the limit. Write it as JSON lines, or as several files."
            ) from None
        except ValueError as error:
            raise self._damaged(error) from None

    def _in_any_form(self, file: IO[bytes], head: bytes) -> Iterator[tuple[str, bytes]]:
        if not head.removeprefix(b"\xef\xbb\xbf").strip():
            raise AgentReplayError(f"{self.path} is empty. Check that the exporter has written to it.")
        if encoding := _text_encoding(head):
            yield from self._from_json(io.TextIOWrapper(file, encoding))
        elif _ZSTD in (head[:4], head[4:8]):
            raise AgentReplayError(
                f"{self.path} is compressed with zstd. Unpack it, or set the file "
                "exporter's `compression` to none."
            )
        elif frames.is_protobuf(head):
            for message in frames.messages(file, head):
                if signal := _signal_of(message):
                    yield signal, message
        else:
            raise NotOtlp(self.path)

    def _from_json(self, text: IO[str]) -> Iterator[tuple[str, bytes]]:
        decoder = json.JSONDecoder(object_hook=lambda node: otlp_json.packed(otlp_json.with_hex_ids(node)))
        for line, value in frames.documents(text, decoder):
            for document in value if isinstance(value, list) else [value]:
                keys = set(document) if isinstance(document, dict) else {None}
                signals = [signal for signal, spellings in _SIGNALS.items() if keys & spellings]
                if keys and not signals and not keys & _METRICS:
                    raise NotOtlp(self.path if line == 1 else f"Line {line:,} of {self.path}")
                for signal in signals:
                    try:
                        yield signal, otlp_json.to_protobuf(document, signal)
                    except ValueError as error:
                        raise ValueError(f"in the document at line {line:,}, {error}") from None

    def _damaged(self, error: Exception) -> AgentReplayError:
        return AgentReplayError(f"{self.path} is damaged ({error}). Correct it, or copy or export it again.")


@contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], bytes]]:
    """The file's content, and its first bytes."""
    try:
        with open(path, "rb") as raw:
            file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == _GZIP else raw
            head = frames.read_up_to(file, _HEAD_BYTES)
            file.seek(0)
            yield file, head
    except EOFError:
        raise CutShort("its end") from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(error) from None
    except UnicodeError:
        raise ValueError("it is not text in UTF-8 or UTF-16") from None
    except OSError as error:
        raise AgentReplayError(
            f"{path} cannot be read ({error.strerror or error}). Check the path."
        ) from None


def _text_encoding(head: bytes) -> str | None:
    """None unless it is JSON. Protobuf can start with a line break and a brace too."""
    encoding = json.detect_encoding(head)
    start = head[:1024].decode(encoding, "ignore")
    return encoding if _JSON_START.fullmatch(start) and "\x12" not in start else None


def _signal_of(message: bytes) -> str | None:
    """None for metrics, or a message with nothing in it. Each signal parses as the others, given luck."""
    failure = None
    for part in otlp_parts.split(message):
        try:
            if any(len(span.trace_id) == 16 and len(span.span_id) == 8 for span in _items("traces", part)):
                return "traces"
        except DecodeError as error:
            failure = error
        try:
            for record in _items("logs", part):
                if record.time_unix_nano or record.observed_time_unix_nano or len(record.trace_id) == 16:
                    return "logs"
        except DecodeError:
            continue
    if failure and not _is_metrics(message):
        raise ValueError(failure)
    return None


def _items(signal: str, part: bytes) -> Iterator[Any]:
    data = otlp_json.MESSAGES[signal].FromString(part)
    if signal == "traces":
        return (span for group in data.resource_spans for scope in group.scope_spans for span in scope.spans)
    return (
        record for group in data.resource_logs for scope in group.scope_logs for record in scope.log_records
    )


def _is_metrics(message: bytes) -> bool:
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    try:
        groups = MetricsData.FromString(message).resource_metrics
    except DecodeError:
        return False
    return any(
        metric.WhichOneof("data")
        for group in groups
        for scope in group.scope_metrics
        for metric in scope.metrics
    )
