"""The watch on a recorded failure pauses for a library's import, and still sees all of the user's code."""

import json
import subprocess
import sys

import pytest

HARNESS = """
import json, runpy, sys, types
from otel_agent_replay.replay.failure_watch import FailureWatcher
from otel_agent_replay.replay.policy import FailureWatch

sys.path[:0] = ".", "site-packages"
events = []
watcher = FailureWatcher(FailureWatch("KeyError", sys.argv[1], 3), types.SimpleNamespace(add=lambda *each: events.append(each[0])))
watcher.install()
runpy.run_path("agent.py")
watcher.finish()
print(json.dumps([events, sys.was_traced]))
"""
LIBRARY = "import sys\nsys.was_traced = bool(sys.gettrace())\n"
CAUGHT = "try:\n    {}['a']\nexcept KeyError: pass\n"


@pytest.mark.parametrize(
    ("files", "failing_file", "is_traced"),
    [
        ({"agent.py": f"import library\n{CAUGHT}def later(): pass\n"}, "agent.py", False),
        ({"agent.py": "import library", "settings.py": f"\n{CAUGHT}", "library": "import settings"}, "settings.py", False),
        ({"agent.py": "try: import library\nexcept OSError:\n    try: {}['a']\n    except KeyError: pass", "library": "raise OSError"}, "agent.py", False),
        ({"agent.py": "import sys\ndef hook():\n    {}['a']\nsys.hook = hook\nimport library", "library": "try: sys.hook()\nexcept KeyError: pass"}, "agent.py", True),
    ],
    ids=["after an import", "in a module that a library imports", "after a failed import", "in a callback"],
)  # fmt: skip
def test_the_line_and_its_error_are_seen(tmp_path, files, failing_file, is_traced):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(LIBRARY + files.get("library", ""))
    for name in files.keys() - {"library"}:
        (tmp_path / name).write_text(files[name])
    printed = subprocess.check_output([sys.executable, "-c", HARNESS, failing_file], cwd=tmp_path)
    assert json.loads(printed) == [["reached", "raised", "watched"], is_traced]
