"""These tests need Node 20 or later. Those that use `packages` also need `npm install` in js/."""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest

MODULES = Path(__file__).parents[3] / "js" / "node_modules"


@functools.cache
def has_node():
    if not shutil.which("node"):
        return False
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    return int(version.lstrip("v").partition(".")[0] or 0) >= 20


@pytest.fixture(autouse=True, scope="session")
def node():
    if not has_node():
        pytest.skip("Node 20 or later is not installed")


@pytest.fixture
def packages(project):
    """Lets the project's agents import openai, @anthropic-ai/sdk, ai and the like, and run tsx and npm."""
    if not (MODULES / "openai").is_dir():
        pytest.skip("the JavaScript packages are not installed: run `npm install` in js/")
    # Above the project, so that comparing its files does not walk through them.
    (project.dir.parent / "node_modules").symlink_to(MODULES)
    project.env["PATH"] += f":{MODULES / '.bin'}"
    project.env |= {"npm_config_update_notifier": "false", "npm_config_offline": "true"}
    return MODULES
