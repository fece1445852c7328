"""A stored acceptance still opens and holds. The sample is never rewritten.

It is the bundle of a crash, with a fix that prints the time and a random id, and the acceptance of that fix.
"""

import shutil
from pathlib import Path

SAMPLE = Path(__file__).parent / "acceptance_v1"


def test_an_acceptance_passes_its_fix_and_no_other(project):
    shutil.copy(SAMPLE / "total.py.txt", project.dir / "total.py")
    command = "verify", SAMPLE / "run.bundle", "--", "python", "total.py"
    assert "ada accepted this outcome" in project.offline(*command).stderr
    project.edit("total.py", "or 0", "or 1")
    assert "diverged" in project.offline(*command, code=1).stderr
