"""Both wheels, installed as users install them. These tests need a package index."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import BIN, eventually
from support.world import call, say

pytestmark = pytest.mark.distributions
ROOT = Path(__file__).parents[1]

AGENT = """
    import json, os, urllib.request
    from otel_agent_replay import annotate
    from pydantic_ai import Agent

    agent = Agent("openai-chat:gpt-4o-mini")

    @agent.tool_plain
    def order_total(number: int) -> int:
        with urllib.request.urlopen(os.environ["SERVICE_URL"] + "/data/order") as response:
            return sum(json.load(response)["items"])

    annotate(user_id="u-7")
    print(agent.run_sync("What does order 7 come to?").output)
"""


def uv(*args, env=None):
    subprocess.run([BIN / "uv", "--quiet", *map(str, args)], check=True, env=os.environ | (env or {}))


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """The folder of the command that `uv tool install` makes."""
    folder = tmp_path_factory.mktemp("tool")
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    places = {"UV_TOOL_DIR": str(folder / "environments"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    uv("tool", "install", "--python", sys.executable, *folder.glob("*.whl"), env=places)
    return folder / "bin"


@pytest.fixture
def image(tmp_path):
    """The `bin` folder of an environment with only the recorder, built by way of its source distribution."""
    uv("build", "--out-dir", tmp_path / "dist", ROOT / "packaging/recorder")
    uv("venv", "--python", sys.executable, tmp_path / "image")
    uv("pip", "install", "--python", tmp_path / "image", *tmp_path.glob("dist/*.whl"))
    return tmp_path / "image/bin"


def use(project, *folders):
    project.forks = False
    project.env["PATH"] = os.pathsep.join([*map(str, folders), os.defpath])


def test_the_full_tool_runs_the_demo_and_has_its_data_files(project, tool):
    use(project, tool)
    project.cli("demo")
    project.cli("export", "last", "-o", "run.html")
    [package] = tool.parent.glob("environments/*/lib/*/site-packages/otel_agent_replay")
    for source, installed in (
        ("js/src/core", "node"),
        ("otel_agent_replay/export/html/assets", "export/html/assets"),
    ):
        subprocess.run(["diff", "-r", "-x", "__pycache__", ROOT / source, package / installed], check=True)


def test_the_recorder_is_small_and_says_what_it_lacks(project, image):
    [packages] = image.parent.glob("lib/*/site-packages")
    assert sum(path.stat().st_size for path in packages.rglob("*") if path.is_file()) < 20_000_000
    use(project, image)
    assert "pipx install" in project.refuses("ls")
    opening = project.shell("python", "-c", "import otel_agent_replay; otel_agent_replay.open_store", code=1)
    assert "needs the full tool" in opening.stderr
    project.write("agent.py", "print('fine')")
    assert "[encryption]" in project.refuses(
        "run", "agent.py", env={"AGENT_REPLAY_KEY": "arkey1_" + "0" * 64}
    )
    project.cli("run", "--proxy", "--", "python", "agent.py")


def test_a_failure_goes_from_the_recorder_through_a_collector_to_a_verified_fix(
    project, world, image, tool, tmp_path
):
    uv("pip", "install", "--python", image.parent, "pydantic-ai-slim[openai]>=2")
    world.turns, world.data["order"] = [call("order_total", number=7), say("Nothing")], {"items": None}
    project.write("agent.py", AGENT)
    use(project, tool, image)
    with project.collector() as collector:
        project.env |= {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_HOME": str(tmp_path / "laptop")}
        production = {"AGENT_REPLAY_HOME": str(tmp_path / "production")}
        said = project.shell(
            image / "agent-replay", "run", "--capture", "agent.py", env=production, code=1
        ).stderr
        [run] = eventually(lambda: project.json("ls", "--failed"))
        assert run["id"] in said and (run["user_id"], run["tool_calls"], run["fidelity"]) == (
            "u-7",
            1,
            "exact",
        )

        assert project.json("replay", run["id"], "--", "agent.py")["verdict"] == "reproduced"
        project.offline("verify", run["id"], "--", "agent.py", code=1)
        project.edit("agent.py", '["items"])', '["items"] or [])')
        flags = "--json", "--live", "--accept"
        [verdict] = json.loads(project.cli("verify", *flags, run["id"], "--", "agent.py").stdout)
        assert (verdict["verdict"], verdict["red"], len(world.received("/data/order"))) == (
            "passed",
            "recorded",
            1,
        )
