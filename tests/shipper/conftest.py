"""One collector for the whole folder, and projects that are pointed at it."""

import pytest
from support.project import Project
from support.world import World


@pytest.fixture(scope="package")
def collector(tmp_path_factory):
    world = World()
    machine = Project(tmp_path_factory.mktemp("collector"), world)
    with machine.collector() as process:
        process.machine = machine
        yield process
    world.close()


@pytest.fixture
def remote(project, collector):
    project.env["AGENT_REPLAY_SERVER"] = collector.url
    return project
