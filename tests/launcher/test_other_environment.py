"""The tool records and replays an agent whose environment has nothing of ours."""

import os
import sys
import venv

import pytest
from support.agents import ASK
from support.world import call, say

from otel_agent_replay import installation
from otel_agent_replay.errors import AgentReplayError

IMPORTABLE = """
    import importlib.metadata, importlib.util, sys
    names = "otel_agent_replay wrapt opentelemetry platformdirs duckdb requests typing_extensions".split()
    print([name for name in names if importlib.util.find_spec(name)])
    print(sys.path, sorted(each.name for each in importlib.metadata.distributions()))
"""
TOOL_LOOP = """
    import json, os, urllib.request

    def look_up(order):
        with open("calls.log", "a") as log:
            log.write(order)
        return {"total": None}

    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {}}}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}], "tools": tools})
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()) as response:
        [wanted] = json.load(response)["choices"][0]["message"]["tool_calls"]
    print(wanted["id"], look_up(**json.loads(wanted["function"]["arguments"]))["total"] + 1)
"""


def empty_environment(folder):
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


@pytest.fixture
def python(tmp_path):
    return empty_environment(tmp_path / "theirs")


def test_the_agent_can_import_exactly_what_it_could_before(project, python):
    project.write("agent.py", IMPORTABLE, ASK, "tell('hi')")
    bare = project.shell(python, "agent.py").stdout.splitlines()
    run = project.record(python, "agent.py")
    assert run["stdout"].splitlines()[:2] == bare[:2] and bare[0] == "[]"
    assert (run["model_calls"], run["fidelity"], run["gaps"]) == (1, "exact", [])
    project.reproduces(run)


def test_the_agent_keeps_its_own_release_of_a_package_that_the_hooks_use(project, python):
    [packages] = python.parent.parent.glob("lib/*/site-packages")
    (packages / "wrapt.py").write_text("__version__ = 'theirs'")
    project.write("agent.py", ASK, "import wrapt\ntell(wrapt.__version__)")
    run = project.record(python, "agent.py")
    assert "theirs" in run["stdout"] and run["model_calls"] == 1
    project.reproduces(run)


@pytest.mark.parametrize(
    "env", [{}, {"WRAPT_DISABLE_EXTENSIONS": "1"}], ids=["same python", "another python"]
)
def test_a_crash_is_replayed_forked_and_verified(project, world, python, env):
    project.env |= env  # wrapt's extension loads only in the Python release that it was built for
    world.turns = [call("look_up", order="A-1"), say("Done")]
    project.write("agent.py", TOOL_LOOP)
    bare = project.shell(python, "agent.py", code=1).stderr
    run = project.record(python, "agent.py", code=1)
    assert run["stderr"].startswith(bare) and run["tool_calls"] == 1
    project.reproduces(run)
    assert "TypeError" in project.cli("fork", run["id"], "--at", 1, "--model", "gpt-4.1").stderr
    assert world.requests[-1].body["model"] == "gpt-4.1"
    project.offline("verify", run["id"], code=1)
    project.edit("agent.py", '{"total": None}', '{"total": 1}')
    project.offline("verify", run["id"], "--accept")
    assert project.read("calls.log") == "A-1A-1"


def test_a_program_that_only_starts_the_agent_is_not_recorded(project, python, tmp_path):
    project.write("poetry", "import os, sys\nos.execv(sys.argv[2], sys.argv[2:])")
    project.write("agent.py", ASK, "tell('hi')")
    run = project.record(empty_environment(tmp_path / "poetry"), "poetry", "run", python, "agent.py")
    (project.dir / "poetry").unlink()
    project.reproduces(run)


def test_a_program_that_the_agent_starts_in_another_environment_is_left_alone(project, python):
    probe = "import sys; print(any('agent_replay' in name for name in sys.modules))"
    project.write("agent.py", f"import subprocess\nsubprocess.run([{str(python)!r}, '-c', {probe!r}])")
    assert project.record("agent.py")["stdout"] == "False\n"


@pytest.mark.parametrize("marker", ["pipx_metadata.json", "uv-receipt.toml"])
def test_a_tool_that_is_installed_apart_starts_the_shells_python(python, tmp_path, monkeypatch, marker):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    assert installation.agent_python() == sys.executable
    (tmp_path / marker).touch()
    assert installation.agent_python() == str(python)


def test_a_dependency_that_does_not_load_is_named_with_the_way_out(project):
    project.write("agent.py", "")
    project.cli("run", "agent.py")
    project.write(
        "conflict/pyarrow.py", "raise ImportError('pyarrow requires NumPy 2.0 or newer, found 1.26.4')"
    )
    said = project.refuses("ls", env={"PYTHONPATH": str(project.dir / "conflict")})
    assert "NumPy 2.0" in said and "pipx install" in said
    assert len(project.json("ls")) == 1


def test_both_distributions_must_be_the_same_release(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "FOLDER", str(tmp_path / "otel_agent_replay"))
    (tmp_path / "otel_agent_replay-0.2.0.dist-info").mkdir()
    (recorder := tmp_path / "otel_agent_replay_recorder-0.2.0.dist-info").mkdir()
    installation.require_tools("ls")
    recorder.rename(tmp_path / "otel_agent_replay_recorder-0.3.0.dist-info")
    with pytest.raises(AgentReplayError, match=r"0\.2\.0 and .* 0\.3\.0 are both installed"):
        installation.require_tools("ls")
