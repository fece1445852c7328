"""Recordings of queries, and of content that was spilled, still open and replay. They are never rewritten."""

import gzip
import shutil
from pathlib import Path

HERE = Path(__file__).parent


def test_queries_of_postgres_sqlite_and_redis_replay_without_a_server(project):
    sample = HERE / "queries_v1"
    shutil.copy(sample / "shop.py.txt", project.dir / "shop.py")
    queries = project.json("show", sample / "run.bundle")["queries"]
    assert {query["system"] for query in queries} == {"postgresql", "sqlite", "redis"}
    replay = project.offline("replay", sample / "run.bundle", "--", "python", "shop.py")
    assert replay.stdout.splitlines() == [
        r"[('lamp', Decimal('1.10'), b'\xff\x00')]",
        "[(1,)]",
        "23505",
        "2",
        r"[('lamp', 2.0, b'\xff'), ('pen', inf, None)]",
        r"[b'\xff\x00', 1, {b'lamp': b'2'}]",
    ]


def test_a_spool_file_with_a_spilled_request_and_a_spilled_attribute_replays(project):
    [packed] = (HERE / "spills_v3").glob("*.jsonl.gz")
    content = gzip.decompress(packed.read_bytes())
    assert rb"/request\"" in content and rb"/text\"" in content
    (project.home / "spool").mkdir(parents=True)
    (project.home / "spool" / packed.stem).write_bytes(content)
    shutil.copy(HERE / "spills_v3/upload.py.txt", project.dir / "upload.py")
    assert project.offline("replay", "last", "--", "python", "upload.py").stdout == "1140017 200\n"
