import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support.project")

from support.databases import (  # noqa: E402, F401
    mongodb,
    mongodb_server,
    mysql,
    mysql_server,
    postgres,
    postgres_server,
    redis,
    redis_server,
)
from support.project import Project  # noqa: E402
from support.quick import no_process_in_a_quick_test, pytest_ignore_collect, pytest_itemcollected  # noqa: E402, F401
from support.world import World  # noqa: E402

os.environ["AGENT_REPLAY_CONFIG"] = ""  # not the developer's own
os.environ["COLUMNS"] = "160"  # nor the width of their terminal

Project.forks = True
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def world():
    world = World()
    world.data["tides"] = {"findings": ["ebb", "flow"]}
    yield world
    world.close()


@pytest.fixture
def project(tmp_path, world):
    return Project(tmp_path, world)
