"""What `fix --pr` pushes, and the project that it names."""

import shutil

import pytest
from support.agents import ASK

from otel_agent_replay.fix.publisher import forge_of

COMMIT = "git -c user.name=a -c user.email=a@example.com commit -qm a"
AGENTS = {
    "python": ("total.py", 'order = {"total": 5}\nprint(order["totl"] + 1)\n'),
    "node": ("total.mjs", "const order = { total: 5 };\nconsole.log(order.totl.valueOf() + 1);\n"),
}


@pytest.fixture
def gitlab(project, world, tmp_path):
    """A GitLab under a path. Calling it pushes the project there."""
    remote, bare = f"{world.url}/gitlab/team/shop.git", tmp_path / "shop.git"
    opened = {"web_url": "https://forge.test/7"}
    world.routes["/gitlab/api/v4/projects/team%2Fshop/merge_requests"] = lambda to: to.send_json(201, opened)
    project.env |= {"CI_API_V4_URL": f"{world.url}/gitlab/api/v4", "GITLAB_TOKEN": "t0ken"}
    script = f"""git init -qb main --bare {bare}; git init -qb main; git remote add origin {remote}
        git config url.{bare}.insteadOf {remote}; git add .; {COMMIT}; git push -q origin main"""
    return lambda: project.shell("sh", "-ec", script)


def check_out_the_request(project, tmp_path):
    request = project.world.requests[-1].body
    project.shell("git", "clone", "-qb", request["source_branch"], tmp_path / "shop.git", tmp_path / "review")
    project.dir = tmp_path / "review"
    return request["description"], project.shell("git", "diff", "--name-only", "HEAD~").stdout.split()


def run_tests(project, code):
    command = "python", "-m", "pytest", "-p", "agent_replay"
    return project.shell(*command, code=code, keys=False, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout


@pytest.mark.parametrize("program", AGENTS)
def test_a_request_holds_a_test_of_the_outcome(project, gitlab, tmp_path, program):
    if program == "node" and not shutil.which("node"):
        pytest.skip("Node is not installed")
    name, source = AGENTS[program]
    project.write(name, source)
    gitlab()
    project.cli("run", program, name, code=1)
    project.cli("fix", "last", "--with", f"sed -i.bak s/totl/total/ {name}", "--pr", "--accept-cleared")
    [verdict] = project.json("history", "last")
    assert verdict["verdict"] == "cleared"  # only the request's bundle has the acceptance

    description, files = check_out_the_request(project, tmp_path)
    test = f"tests/test_{project.json('show', 'last')['id']}"
    assert files == [f"{test}.bundle", f"{test}.py", name]
    assert "```diff\n+ stdout: 6\n- fails: " in description and f"{test}.py" in description
    assert "1 passed" in run_tests(project, 0)
    project.edit(name, "+ 1", "+ 2")
    assert "+ stdout: 7" in run_tests(project, 1)


def test_a_committed_test_gains_the_outcome(project, gitlab, tmp_path):
    project.write(*AGENTS["python"])
    project.cli("run", "total.py", code=1)
    project.cli("export", "last", "--format", "pytest", "-o", "test_total.py")
    gitlab()
    before = project.files()
    fix = (
        "fix",
        "test_total.bundle",
        "--with",
        "sed -i.bak s/totl/total/ total.py",
        "--pr",
        "--accept-cleared",
    )
    project.cli(*fix, "--", "python", "total.py")
    assert project.files() == before
    assert check_out_the_request(project, tmp_path)[1] == ["test_total.bundle", "total.py"]
    assert "1 passed" in run_tests(project, 0)


@pytest.mark.thorough
def test_a_fix_that_needs_the_model_is_tested_with_its_live_answer(project, world, gitlab, tmp_path):
    project.write("total.py", ASK, AGENTS["python"][1], 'print(ask("Thanks"))')
    gitlab()
    project.cli("run", "total.py", code=1)
    fix = "fix", "last", "--with", "sed -i.bak s/totl/total/ total.py", "--pr", "--accept-cleared"
    assert "seems to hold a secret" in project.refuses(*fix, "--env", "DB_PASSWORD=tide-8842-x")
    project.cli(*fix)
    request = world.requests[-1].body
    assert "never recorded" in request["description"]
    pushed = project.shell("git", "-C", tmp_path / "shop.git", "show", request["source_branch"]).stdout
    assert "accept_cleared=True" in pushed

    project.cli(*fix, "--live", "--env", "REGION=eu")
    files = check_out_the_request(project, tmp_path)[1]
    assert '"--env", "REGION=eu"' in project.read(files[1]) and "accept_cleared" not in project.read(files[1])
    world.requests.clear()
    assert "1 passed" in run_tests(project, 0) and world.requests == []


@pytest.mark.parametrize(
    ("api", "remote", "expected"),
    [
        ("/gitlab/api/v4", "https://ci:t@git.test/gitlab/team/shop.git", "team/shop"),
        ("/tools/git/api/v4/", "https://git.test:8443/tools/git/team/web/shop", "team/web/shop"),
        ("/gitlab/api/v4", "https://git.test/gitlab/gitlab/shop.git", "gitlab/shop"),
        ("/gitlab/api/v4", "git@git.test:gitlab/shop.git", "gitlab/shop"),
        ("/gitlab/api/v4", "ssh://git@git.test:22/team/shop.git", "team/shop"),
        ("/git/api/v4", "https://git.test/gitlab/shop.git", "gitlab/shop"),
        ("/api/v4", "https://git.test/gitlab/team/shop.git", "gitlab/team/shop"),
    ],
)
def test_the_path_of_a_gitlab_is_no_part_of_its_project(monkeypatch, api, remote, expected):
    monkeypatch.delenv("GITHUB_API_URL", raising=False)
    monkeypatch.setenv("CI_API_V4_URL", f"https://git.test{api}")
    monkeypatch.setenv("GITLAB_TOKEN", "t0ken")
    assert forge_of(remote).project == expected
