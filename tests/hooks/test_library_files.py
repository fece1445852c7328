"""What a library finds on the disk, and how long it measures, comes back in a replay."""

import shutil

STORE = """
    import os, time

    def load():
        if not os.path.exists("sessions/a"):
            os.makedirs("sessions/a")
        turns = []
        for name in sorted(os.listdir("sessions/a")):
            with open(f"sessions/a/{name}", opener=os.open) as file:
                turns.append(file.read())
        return turns

    def save(number, text):
        with open(f"sessions/a/{number}", "w") as file:
            file.write(text)

    def measure():
        return time.perf_counter(), time.monotonic()
"""

AGENT = """
    import sys
    sys.path.append("site-packages")
    import store
    from otel_agent_replay.hooks.libraries import stopwatch

    stopwatch.install(store)
    print(turns := store.load(), store.measure())
    store.save(0, f"{len(turns)} before")
    store.save(len(turns) + 1, "more")
"""


def test_a_library_does_not_find_what_the_recorded_run_left(project):
    project.write("site-packages/store.py", STORE)
    project.write("agent.py", AGENT)
    first, second = project.record("agent.py"), project.record("agent.py")
    assert second["stdout"].startswith("['0 before', 'more']")
    project.reproduces(first)
    project.reproduces(second)

    shutil.rmtree(project.dir / "sessions")
    project.reproduces(second)
