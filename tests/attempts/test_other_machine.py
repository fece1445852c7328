"""A run from production replays on a machine where everything is in another folder."""

import shutil
import sys

import pytest
from support.project import BIN, eventually, free_port, http

from otel_agent_replay.attempts.spec import ReplayOptions
from otel_agent_replay.attempts.target import target_of
from otel_agent_replay.backend.selection import open_backend
from otel_agent_replay.errors import AgentReplayError

SETTINGS = """
    import os, pathlib, time, uuid
    BOOT = f"{uuid.uuid4()} {os.environ['FLAVOUR']} {(pathlib.Path(__file__).parent / 'motto.txt').read_text()}"

    def stamp():
        return f"{BOOT} {time.time()}"
"""
SERVICE = """
    import json, os, urllib.request
    import shop.settings

    async def app(connection, receive, send):
        if connection["type"] != "http":
            return
        if connection["path"] != "/":
            body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": shop.settings.stamp()}]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode())).read()
        assert connection["path"] != "/boom"
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    if __name__ == "__main__":
        import uvicorn
        uvicorn.run("service:app", port=int(os.environ["SERVICE_PORT"]), workers=2)
"""
GUNICORN = "gunicorn service:app -k uvicorn.workers.UvicornWorker -w 2 -b 127.0.0.1:PORT --chdir ROOT"


@pytest.mark.parametrize(
    "server",
    [
        "python ROOT/service.py",
        pytest.param(f"{GUNICORN} --preload --max-requests 2", marks=pytest.mark.thorough),
        pytest.param(GUNICORN, marks=pytest.mark.thorough),
        pytest.param(
            "uvicorn service:app --workers 2 --limit-max-requests 2 --port PORT", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_workers_request_replays_from_the_collector_while_the_server_runs(project, tmp_path, server):
    port = free_port()
    image, laptop = tmp_path / "image", tmp_path / "laptop"
    for packages, motto in (image / "lib/site-packages", "recorded"), (laptop / "other", "of today"):
        project.write(packages / "shop/settings.py", SETTINGS)
        project.write(packages / "shop/motto.txt", motto)
    project.write("service.py", SERVICE)
    program, *words = server.replace("PORT", str(port)).replace("ROOT", str(project.dir)).split()
    if program != "python":  # a console script that the laptop has in another place
        (image / "bin").mkdir()
        program = shutil.copy(BIN / program, image / "bin")
    url = f"http://127.0.0.1:{port}"
    with project.collector() as collector:
        project.env["AGENT_REPLAY_SERVER"] = collector.url
        production = {"AGENT_REPLAY_HOME": str(image / "store"), "AGENT_REPLAY_PACKAGES": "shop"}
        production |= {
            "PYTHONPATH": str(image / "lib/site-packages"),
            "FLAVOUR": "mint",
            "SERVICE_PORT": str(port),
        }
        with project.background(
            "run", "--capture", "--", program, *words, until=lambda: http(url)[0], env=production
        ):
            for path, status in *[("/fine", 200)] * 5, ("/boom", 500):
                eventually(lambda path=path, status=status: http(url + path)[0] == status)
            project.env |= {"AGENT_REPLAY_HOME": str(laptop / "store"), "PYTHONPATH": str(laptop / "other")}
            run = eventually(lambda: project.json("ls", "--failed"))[0]["trace_id"]
            project.offline("export", run, "-o", laptop / "run.bundle")
            project.dir = shutil.copytree(project.dir, laptop / "checkout")
            asked = project.refuses("replay", run)
    for gone in image, tmp_path / "project":
        shutil.rmtree(gone)
    del project.env["AGENT_REPLAY_SERVER"]
    assert str(image) not in asked and str(tmp_path / "project") not in asked

    agreeing = "import sys; from otel_agent_replay.attempts import replay, spec, target\n"
    agreeing += "print(replay.replay(target.find(sys.argv[1]), spec.ReplayOptions(), print, lambda _: True))"
    verdict = project.shell(sys.executable, "-Pc", agreeing, laptop / "run.bundle").stdout
    assert "verdict='reproduced'" in verdict and "notes=[]" in verdict
    if program != "python":
        project.offline("replay", laptop / "run.bundle", "--", "uvicorn", "service:app")


@pytest.mark.parametrize("copy", ["cp -R . ../copy", "git clone -q . ../copy"])
def test_an_edit_in_a_copy_of_the_project_is_never_passed_unseen(project, copy):
    project.write("agent.py", "print('old')")
    if copy.startswith("git"):
        commit = "git -c user.name=a -c user.email=a@example.com commit -qm a"
        project.shell("sh", "-c", f"git init -q && git add agent.py && {commit}")
    project.record("agent.py")
    project.shell("sh", "-c", f"{copy} && mkdir ../elsewhere && echo \"print('new')\" > ../copy/agent.py")

    def verify(folder, *command, code):
        return project.shell(
            "sh", "-c", f"cd ../{folder} && agent-replay verify last {' '.join(command)}", code=code
        )

    assert "-- python agent.py" in verify("copy", code=2).stderr
    assert "+ stdout: new" in verify("copy", "--", "python", "agent.py", code=1).stderr
    assert "passed" in verify("elsewhere", code=0).stderr


def test_a_folder_is_a_copy_only_if_its_files_are_versions_of_the_recorded_ones(project):
    steps = "".join(f"total += {number}\n" for number in range(8))
    project.write("agent.py", f"import json\nimport sys\ntotal = 0\n{steps}print(total)\n")
    target = target_of(
        open_backend(str(project.home)).find_run(project.record("agent.py")["trace_id"]), "run"
    )
    (other := project.dir.parent / "other").mkdir()

    def folder_for(source):
        (other / "agent.py").write_text(source)
        return ReplayOptions(folder=str(other)).project_folder(target)

    assert folder_for("import json\nimport sys\nname = input()\nprint(name)\n") == str(project.dir)
    with pytest.raises(AgentReplayError, match="another checkout"):
        folder_for(project.read("agent.py").replace("+=", "-=", 6))
    project.write("agent.py", rewritten := steps.replace("total", "count"))
    with pytest.raises(AgentReplayError, match="another checkout"):
        folder_for(rewritten + "print('fixed')\n")


def test_a_replay_says_so_if_it_is_not_stored(project):
    project.write("agent.py", "print('hello')")
    project.record("agent.py")
    project.cli("export", "last", "-o", "run.bundle")
    command = "replay", "run.bundle", "--", "python", "agent.py"
    assert project.json(*command)["notes"] == []
    [note] = project.json(*command, env={"AGENT_REPLAY_SERVER": project.world.url})["notes"]
    assert "not stored" in note
