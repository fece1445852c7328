"""What must be settled before the collector's libraries are imported."""

POOL = """
import sys
from importlib.metadata import EntryPoint
from otel_agent_replay.cli import main

def load(self, real=EntryPoint.load):
    real(self)
    import pyarrow
    sys.exit(pyarrow.default_memory_pool().backend_name != "system")

EntryPoint.load = load
sys.exit(main(["serve"]) or 3)
"""


def test_arrow_shares_the_heap_of_the_process(project):
    project.shell("python", "-c", POOL, code=0)
