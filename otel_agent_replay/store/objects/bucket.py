"""A store's objects on an S3-compatible service. Their paths are `s3://BUCKET/KEY`."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO

from botocore.parsers import ResponseParserError

from ..errors import Unavailable, Unreachable
from .downloads import Prefetcher, RangedFile, RecentObjects
from .local import ListedObject, Objects
from .s3_client import S3Client, shared_client

_KEYS_PER_DELETE = 1000


class Bucket(Objects):
    """A store's files as objects in a bucket."""

    def __init__(self) -> None:
        self._client = shared_client()
        # Neither helper refers back to this object. With no reference cycle, their threads and cached bytes
        # are freed as soon as it is.
        self._prefetcher = Prefetcher(partial(_get, self._client))
        self._recent = RecentObjects(self._prefetcher.content)

    def content(self, path: str) -> bytes | None:
        return self._prefetcher.content(path)

    def expect(self, paths: Iterable[str]) -> None:
        self._prefetcher.expect([path for path in paths if path not in self._recent])

    def exists(self, path: str) -> bool:
        try:
            # This is a GET, since the reply to a HEAD does not say whether the key or the bucket is
            # missing.
            with self._client.request(path) as s3:
                s3.get_object(**_bucket_and_key(path))["Body"].close()
        except FileNotFoundError:
            return False
        return True

    def listing(self, folder: str, *, urgent: bool = False) -> list[ListedObject]:
        bucket, key = _bucket_and_key(folder).values()
        arguments, objects = {"Bucket": bucket, "Prefix": key and key + "/"}, []
        while True:
            with self._client.request(folder, urgent=urgent) as s3:
                page = s3.list_objects_v2(**arguments)
                if "IsTruncated" not in page:  # an empty reply or a proxy's page is no empty listing
                    raise ResponseParserError
            for item in page.get("Contents", ()):
                changed_ns = int(datetime.fromisoformat(item["LastModified"]).timestamp() * 1e9)
                if not item["Key"].endswith("/"):
                    objects.append(ListedObject(f"s3://{bucket}/{item['Key']}", item["Size"], changed_ns))
            if not page["IsTruncated"]:
                return objects
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def names(self, folder: str) -> list[str]:
        return [item.path.removeprefix(folder + "/") for item in self.listing(folder)]

    @contextmanager
    def reading(self, path: str, *, sparse: bool = False) -> Iterator[Any]:
        if not sparse:
            yield self._recent.file(path)
            return
        file = RangedFile(lambda byte_range: self._get_range(path, byte_range))
        try:
            yield file
        except Exception:
            if file.outage:  # report the outage, and not the error that Arrow turned it into
                raise file.outage from None
            raise

    @contextmanager
    def replacing(self, path: str, *, urgent: bool = False) -> Iterator[BinaryIO]:
        yield (file := io.BytesIO())
        self._put(path, file.getvalue(), urgent=urgent)

    def move(self, path: str, target: str) -> None:
        if (content := self.content(path)) is not None:
            self._put(target, content)
            self.remove([path])

    def remove(self, paths: Iterable[str]) -> None:
        all_paths = list(paths)
        self._recent.forget(all_paths)
        for start in range(0, len(all_paths), _KEYS_PER_DELETE):
            keys = [
                {"Key": _bucket_and_key(path)["Key"]} for path in all_paths[start : start + _KEYS_PER_DELETE]
            ]
            bucket = _bucket_and_key(all_paths[start])["Bucket"]
            with self._client.request(all_paths[start]) as s3:
                response = s3.delete_objects(Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
            for failed in response.get("Errors", ()):
                if failed.get("Code") != "NoSuchKey":
                    raise Unavailable(
                        f"s3://{bucket}/{failed.get('Key')} could not be deleted ({failed.get('Code')}). "
                        "Check that the keys may delete objects, and try again."
                    )

    def keeps_versions(self, path: str) -> bool:
        """True if the bucket has versioning. It is False too if the credentials may not ask."""
        try:
            with self._client.request(path) as s3:
                return bool(s3.get_bucket_versioning(Bucket=_bucket_and_key(path)["Bucket"]).get("Status"))
        except Unreachable:
            raise
        except Unavailable:
            return False

    def _put(self, path: str, content: bytes, *, urgent: bool = False) -> None:
        self._recent.forget([path])
        with self._client.request(path, urgent=urgent) as s3:
            s3.put_object(**_bucket_and_key(path), Body=content)

    def _get_range(self, path: str, byte_range: str) -> tuple[int, bytes]:
        """Fetch an HTTP byte range. Return the offset at which the reply starts, and its bytes."""
        with self._client.request(path) as s3:
            try:
                response = s3.get_object(**_bucket_and_key(path), Range=f"bytes={byte_range}")
            except s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "InvalidRange":
                    raise
                # The object is empty, or shorter than the range.
                response = s3.get_object(**_bucket_and_key(path))
            start = response.get("ContentRange", "bytes 0-").removeprefix("bytes ").partition("-")[0]
            return int(start), response["Body"].read()


def _get(service: S3Client, path: str) -> bytes | None:
    with suppress(FileNotFoundError), service.request(path) as s3:
        return bytes(s3.get_object(**_bucket_and_key(path))["Body"].read())
    return None


def _bucket_and_key(path: str) -> dict[str, str]:
    """Return the `Bucket` and `Key` arguments for a path."""
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}
