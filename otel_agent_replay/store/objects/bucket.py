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
from .s3_client import S3Client, client

_KEYS_AT_ONCE = 1000


class Bucket(Objects):
    def __init__(self) -> None:
        self._client = client()
        # Neither refers back to this, so their threads and bytes go as soon as it does.
        self._ahead = Prefetcher(partial(_get, self._client))
        self._recent = RecentObjects(self._ahead.content)

    def content(self, path: str) -> bytes | None:
        return self._ahead.content(path)

    def expect(self, paths: Iterable[str]) -> None:
        self._ahead.expect([path for path in paths if path not in self._recent])

    def exists(self, path: str) -> bool:
        try:
            with self._client.asking(path) as s3:  # the answer to a HEAD does not say what is missing
                s3.get_object(**_place(path))["Body"].close()
        except FileNotFoundError:
            return False
        return True

    def listing(self, folder: str, *, urgent: bool = False) -> list[ListedObject]:
        bucket, key = _place(folder).values()
        asked, found = {"Bucket": bucket, "Prefix": key and key + "/"}, []
        while True:
            with self._client.asking(folder, urgent=urgent) as s3:
                if "IsTruncated" not in (page := s3.list_objects_v2(**asked)):  # a proxy's page, or nothing
                    raise ResponseParserError
            for each in page.get("Contents", ()):
                changed_ns = int(datetime.fromisoformat(each["LastModified"]).timestamp() * 1e9)
                if not each["Key"].endswith("/"):
                    found.append(ListedObject(f"s3://{bucket}/{each['Key']}", each["Size"], changed_ns))
            if not page["IsTruncated"]:
                return found
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def names(self, folder: str) -> list[str]:
        return [each.path.removeprefix(folder + "/") for each in self.listing(folder)]

    @contextmanager
    def reading(self, path: str, *, little: bool = False) -> Iterator[Any]:
        if not little:
            yield self._recent.file(path)
            return
        file = RangedFile(lambda wanted: self._range(path, wanted))
        try:
            yield file
        except Exception:
            if file.outage:  # whatever Arrow has made of it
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
        left = list(paths)
        self._recent.forget(left)
        for start in range(0, len(left), _KEYS_AT_ONCE):
            keys = [{"Key": _place(path)["Key"]} for path in left[start : start + _KEYS_AT_ONCE]]
            bucket = _place(left[start])["Bucket"]
            with self._client.asking(left[start]) as s3:
                answer = s3.delete_objects(Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
            for failed in answer.get("Errors", ()):
                if failed.get("Code") != "NoSuchKey":
                    raise Unavailable(
                        f"s3://{bucket}/{failed.get('Key')} could not be deleted ({failed.get('Code')}). "
                        "Check that the keys may delete objects, and try again."
                    )

    def keeps_versions(self, path: str) -> bool:
        """False too if the keys may not ask."""
        try:
            with self._client.asking(path) as s3:
                return bool(s3.get_bucket_versioning(Bucket=_place(path)["Bucket"]).get("Status"))
        except Unreachable:
            raise
        except Unavailable:
            return False

    def _put(self, path: str, content: bytes, *, urgent: bool = False) -> None:
        self._recent.forget([path])
        with self._client.asking(path, urgent=urgent) as s3:
            s3.put_object(**_place(path), Body=content)

    def _range(self, path: str, wanted: str) -> tuple[int, bytes]:
        with self._client.asking(path) as s3:
            try:
                answer = s3.get_object(**_place(path), Range=f"bytes={wanted}")
            except s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "InvalidRange":
                    raise
                answer = s3.get_object(**_place(path))  # it is empty, or shorter than was asked for
            start = answer.get("ContentRange", "bytes 0-").removeprefix("bytes ").partition("-")[0]
            return int(start), answer["Body"].read()


def _get(service: S3Client, path: str) -> bytes | None:
    with suppress(FileNotFoundError), service.asking(path) as s3:
        return bytes(s3.get_object(**_place(path))["Body"].read())
    return None


def _place(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}
