"""A catalog of version 7 still knows which fork borrowed an answer from which run."""

import shutil
from pathlib import Path

SAMPLE = Path(__file__).parent / "catalog_v7"
LENDER, ORIGIN = "a" * 32, "b" * 32


def test_the_borrowing_fork_is_erased_with_its_lender(project):
    shutil.copytree(SAMPLE, project.home)
    assert len(project.json("delete", LENDER)["runs"]) == 2
    assert [run["trace_id"] for run in project.json("ls", "--all")] == [ORIGIN]
