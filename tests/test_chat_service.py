"""The example service goes from production, through a collector, to a replay on a laptop."""

import json
import shutil
from pathlib import Path

from support.project import eventually, free_port, http
from support.world import call, say

EXAMPLE = Path(__file__).parent.parent / "examples/chat_service"
QUESTIONS = "Where is order A1?", "Can it come sooner?", "Why not?"


def test_the_third_turn_replays_in_another_folder_with_no_server(project, world, postgres, redis, tmp_path):
    world.turns = [call("order_status", order="A1"), say("It has shipped {nonce}.")]
    shutil.copytree(EXAMPLE, project.dir, dirs_exist_ok=True)
    project.shell("python", "create_tables.py")
    port = free_port()
    url, server = f"http://127.0.0.1:{port}", ["uvicorn", "service:app", "--workers", 2, "--port", port]

    def ask(text):
        body = json.dumps({"text": text}).encode()
        return http(f"{url}/chats/c-41", body, {"content-type": "application/json"})[0]

    with project.collector() as collector:
        project.env |= {
            "AGENT_REPLAY_SERVER": collector.url,
            "AGENT_REPLAY_HOME": str(tmp_path / "production"),
        }
        with project.background("run", "--capture", "--", *server, until=lambda: http(url)[0]):
            assert list(map(ask, QUESTIONS)) == [200, 200, 500]
            project.env["AGENT_REPLAY_HOME"] = str(tmp_path / "laptop")
            [run] = eventually(lambda: project.json("ls", "--failed", "--session", "c-41"))
        assert (run["error"]["type"], run["fidelity"], run["gaps"]) == ("TypeError", "exact", [])

        project.dir = project.dir.rename(tmp_path / "checkout")
        del project.env["DATABASE_URL"], project.env["REDIS_URL"]
        with postgres.stopped(), redis.stopped():
            assert "reproduced" in project.offline("replay", run["id"], "--", *server[:2]).stderr.lower()
            project.edit("service.py", "datetime.now()", "datetime.now().astimezone()")
            cleared = project.offline("verify", run["id"], "--", *server[:2], code=3)
            assert "+ result: 200" in cleared.stderr
            project.offline("verify", run["id"], "--accept", "--", *server[:2])
            project.edit("service.py", "// 60", "// 60 + 60")
            assert "60 minutes" in project.offline("verify", run["id"], "--", *server[:2], code=1).stderr
