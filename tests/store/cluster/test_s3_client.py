"""What the client makes of the usual settings, and of the errors that S3 documents."""

import pytest
from botocore.exceptions import ClientError
from urllib3.exceptions import SSLError

from otel_agent_replay.store.errors import Unreachable
from otel_agent_replay.store.objects.bucket import Bucket
from otel_agent_replay.store.objects.s3_client import S3Client


@pytest.fixture(autouse=True)
def settings(world, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", world.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION":
        monkeypatch.setenv(name, "eu-north-1")


def refusal(code):
    return ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 400}}, "PutObject")


@pytest.mark.parametrize(
    ("error", "cause"),
    [*((refusal(code), code) for code in ("RequestTimeout", "IncompleteBody")), (SSLError(), "garbled")],
)
def test_the_region_is_used_and_a_broken_transfer_is_an_outage(error, cause):
    with pytest.raises(Unreachable, match=cause), S3Client().request("s3://bucket/key") as s3:
        assert s3.meta.region_name == "eu-north-1"
        raise error


@pytest.mark.parametrize("body", [b"", b"<html><body>Sign in</body></html>"])
def test_a_200_that_is_no_listing_is_not_an_empty_folder(world, body):
    def answer(handler):
        handler.send_response(200)
        handler.send_header("content-length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    world.routes["/bucket"] = answer
    with pytest.raises(Unreachable, match="garbled"):
        Bucket().listing("s3://bucket/inbox", urgent=True)
