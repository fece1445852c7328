"""The bundle file: one run, with the traces that its replay needs. `proto/` has the schema."""

import io
import struct
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ..config import limits
from ..errors import AgentReplayError
from ..model.span import Span
from . import encryption
from .otlp import protobuf as otlp_protobuf

MAGIC = b"\x89ARB\r\n\x1a\n"  # like PNG's signature, it is visibly broken by a transfer in text mode
VERSION = 2  # the newest that this release reads
SUFFIX = ".bundle"

_PLAIN_VERSION, _ENCRYPTED_VERSION = 1, 2
_KEY_CHECK_BYTES = 16
_HEADER = struct.Struct(">8sI")  # the magic bytes and the version
_GZIP = 31  # zlib's code for the gzip container, which ends with a CRC-32 and a length
_CHUNK_BYTES = 16 * 1024  # inflates to at most 17 MB
_COPY_AGAIN = "Copy it again as a binary file, or export the run again."


@dataclass(slots=True)
class Bundle:
    """The content of a bundle file."""

    trace_id: str  # the run that the file is about
    traces: dict[str, list[Span]]  # by trace id
    key: encryption.Key | None = None  # the key that its file is encrypted with


def encode(bundle: Bundle, producer: str = "") -> bytes:
    """Return the bytes of the file, encrypted if the bundle has a key. `producer` names the writer."""
    message = _message_class()(
        trace_id=bytes.fromhex(bundle.trace_id),
        traces=[otlp_protobuf.encode(spans) for spans in bundle.traces.values()],
        producer=producer,
    )
    content = message.SerializeToString()
    if len(content) > limits.BUNDLE_BYTES:
        raise AgentReplayError(
            f"The bundle would hold more than {limits.BUNDLE_BYTES // limits.MIB} MiB, the limit. "
            "Export fewer runs with it, or copy the store's folder instead."
        )
    packed = zlib.compress(content, wbits=_GZIP)
    if key := bundle.key:
        return _HEADER.pack(MAGIC, _ENCRYPTED_VERSION) + bytes.fromhex(key.check) + _cipher(key).seal(packed)
    return _HEADER.pack(MAGIC, _PLAIN_VERSION) + packed


def is_bundle(path: str) -> bool:
    """True if a file claims to be a bundle, by its name or its first bytes."""
    if path.lower().endswith(SUFFIX):
        return True
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read(path: str) -> Bundle:
    """Read a bundle file. Raises `AgentReplayError` if it is missing, damaged or needs another key."""
    try:
        with open(path, "rb") as file:
            return decode(file, path)
    except OSError as error:
        raise AgentReplayError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def decode(file: BinaryIO, path: str) -> Bundle:
    """Read a bundle from an open file. `path` is only used to name it in errors."""
    try:
        key = None
        if _read_version(file.read(_HEADER.size), path) == _ENCRYPTED_VERSION:
            key = _matching_key(file.read(_KEY_CHECK_BYTES), path)
            file = io.BytesIO(_cipher(key).open(file.read(limits.BUNDLE_BYTES + limits.MIB)))
        message = _message_class().FromString(_inflate(file, path))
        traces: dict[str, list[Span]] = {}
        for encoded in message.traces:
            for span in otlp_protobuf.decode(encoded):
                traces.setdefault(span.trace_id, []).append(span)
        if message.trace_id.hex() not in traces:
            raise ValueError("it lacks the trace that it is about")
    except (zlib.error, DecodeError, ValueError, RecursionError) as error:
        raise AgentReplayError(f"{path} is damaged ({error}). {_COPY_AGAIN}") from None
    return Bundle(message.trace_id.hex(), traces, key)


def _cipher(key: encryption.Key) -> encryption.Cipher:
    return encryption.Cipher(key, "bundle")


def _matching_key(check: bytes, path: str) -> encryption.Key:
    """Return the configured key, if it is the one whose check value the file holds."""
    if len(check) < _KEY_CHECK_BYTES:
        raise AgentReplayError(f"{path} is cut short. {_COPY_AGAIN}")
    if not (key := encryption.configured()):
        raise AgentReplayError(f"{path} is encrypted, and needs its key. {encryption.SET_KEY_ADVICE}")
    if key.check != check.hex():
        raise AgentReplayError(
            f"{path} was encrypted with another key, or is damaged. Give the key that it was exported with."
        )
    return key


def _read_version(header: bytes, path: str) -> int:
    """Check the file's header, and return its format version."""
    if not header.startswith(MAGIC[: len(header)]):
        if b"ARB" in header[:8]:
            raise AgentReplayError(f"{path} is damaged: it seems to have been copied as text. {_COPY_AGAIN}")
        raise AgentReplayError(
            f"{path} is not a bundle. `agent-replay export RUN -o FILE{SUFFIX}` writes one."
        )
    if len(header) < _HEADER.size:
        raise AgentReplayError(f"{path} is {'cut short' if header else 'empty'}. {_COPY_AGAIN}")
    version: int = _HEADER.unpack(header)[1]
    if version > VERSION:
        raise AgentReplayError(
            f"{path} was written by a newer release (bundle format {version}). "
            "Upgrade otel-agent-replay to read it."
        )
    if not version:
        raise ValueError("it has no version")
    return version


def _inflate(file: BinaryIO, path: str) -> bytes:
    """Decompress the rest of the file in small chunks, so that the size limit also bounds memory."""
    inflater = zlib.decompressobj(_GZIP)
    parts, size = [], 0
    while not inflater.eof:
        if not (chunk := file.read(_CHUNK_BYTES)):
            raise AgentReplayError(f"{path} is cut short. {_COPY_AGAIN}")
        parts.append(inflater.decompress(chunk))
        size += len(parts[-1])
        if size > limits.BUNDLE_BYTES:
            raise AgentReplayError(
                f"{path} inflates to more than {limits.BUNDLE_BYTES // limits.MIB} MiB, "
                "which no bundle of ours does. Ask for the run to be exported again."
            )
    if inflater.unused_data or file.read(1):
        raise ValueError("other data follows its end")
    return b"".join(parts)


@cache
def _message_class() -> Any:
    """Return the protobuf class of the `Bundle` message.

    It is declared here because generated code is tied to one release of the protobuf runtime. `traces` is
    declared as bytes, which is encoded just like the `TracesData` message that it holds.
    """
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="bundle.proto", syntax="proto3")
    fields = file.message_type.add(name="Bundle").field
    fields.add(name="trace_id", number=1, type=field.TYPE_BYTES, label=field.LABEL_OPTIONAL)
    fields.add(name="traces", number=2, type=field.TYPE_BYTES, label=field.LABEL_REPEATED)
    fields.add(name="producer", number=3, type=field.TYPE_STRING, label=field.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Bundle"))
