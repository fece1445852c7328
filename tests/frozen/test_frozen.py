"""What earlier releases stored still opens, whole. The samples beside this file are never rewritten.

Each folder is one version of the formats. It holds one crashed run of `shop.py`, with an expectation and a
stored continuation, as a spool file, a bundle and a store. The store also has a verified attempt, a stitched
run of other tracing, and an acknowledged request that is still in its inbox.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.shop import BUG, FIX

VERSIONS = sorted(path for path in Path(__file__).parent.iterdir() if path.name.startswith("v"))


def holds(found, frozen):
    """Later releases may add fields."""
    if isinstance(frozen, dict):
        return isinstance(found, dict) and all(
            name in found and holds(found[name], item) for name, item in frozen.items()
        )
    if isinstance(frozen, list):
        return isinstance(found, list) and len(found) == len(frozen) and all(map(holds, found, frozen))
    return found == frozen


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
@pytest.mark.parametrize("form", ["spool", "store", "bundle"])
def test_a_run_reads_replays_and_verifies(project, version, form):
    frozen = json.loads((version / "run.json").read_text())
    shutil.copy(version / "shop.py.txt", project.dir / "shop.py")
    if form == "bundle":
        project.offline("import", version / "run.bundle")
    else:
        shutil.copytree(version / form, project.home / "spool" if form == "spool" else project.home)
    assert holds(project.json("show", frozen["id"]), frozen)
    assert project.json(
        "sql", f"select count(*) as n from steps where trace_id = '{frozen['trace_id']}'"
    ) == [{"n": 4}]
    command = frozen["id"], "--", "python", "shop.py"
    assert project.json("replay", *command)["verdict"] == "reproduced"
    project.edit("shop.py", BUG, FIX)
    assert project.json("verify", "--accept", *command)[0]["verdict"] == "passed"
    if form == "store":
        assert project.json("history", frozen["id"])[0]["verdict"] == "passed"
        traced = [
            (run["model_calls"], run["tool_calls"], len(run["aliases"]))
            for run in project.json("ls", "--where", "fidelity = 'rebuilt'")
        ]
        assert sorted(traced) == [(3, 3, 0), (3, 3, 2)]
