"""Going on past the recording: what is called for real, what is kept, and what is refused."""

import json

import pytest
from support.project import API_KEY
from support.shop import BUG, FIX, record_shop
from support.world import World

STUB = "--stub-tool", 'mail={"receipt": 1}'
COMMAND = "--", "python", "shop.py"


@pytest.fixture
def fixed(project):
    run = record_shop(project, None)
    project.edit("shop.py", BUG, FIX)
    return run


def live(project, *args, **options):
    [verdict] = json.loads(project.cli("verify", "--json", "--live", *args, **options).stdout)
    return verdict


def test_a_fix_is_finished_live_once_and_then_checked_offline(project, world, fixed):
    [offline] = project.json("verify", fixed["id"], code=3)
    assert "--live" in offline["divergence"]["advice"]
    stopped = live(project, fixed["id"], code=3)
    assert "--stub-tool mail=" in stopped["divergence"]["advice"] and world.received("/outbox") == []
    finished = live(project, fixed["id"], "--accept", *STUB)
    assert [request.headers["authorization"] for request in world.requests] == [f"Bearer {API_KEY}"] * 2
    assert finished["cost_usd"] > 0 and API_KEY.encode() not in project.stored_bytes()
    [again] = project.json("verify", fixed["id"])
    assert again["red"] == "proved" and any("mail was stubbed" in note for note in again["notes"])
    project.edit("shop.py", FIX, BUG)
    assert project.json("verify", fixed["id"], code=1)[0]["verdict"] == "failed"
    project.reproduces(fixed)
    assert not (project.dir / "sent.log").exists()

    verdicts = ["cleared", "cleared", "passed", "passed", "failed"]
    assert [each["verdict"] for each in project.json("history", fixed["id"])] == verdicts
    assert [
        row["verdict"] for row in project.json("sql", "select verdict from attempts order by attempt")
    ] == verdicts
    shown = project.offline("history", fixed["id"]).stdout
    assert "after the failure, in 3 attempts" in shown and f"+    return {FIX}" in shown
    assert [run["id"] for run in project.json("ls")] == [fixed["id"]]


def test_an_allowed_tool_runs_for_real_once(project, world, fixed):
    assert live(project, fixed["id"], "--accept", "--allow-tool", "mail")["verdict"] == "passed"
    assert project.json("verify", fixed["id"])[0]["verdict"] == "passed"
    assert (project.read("sent.log"), project.read("child.log"), len(world.received("/outbox"))) == (
        "Your total\n",
        "x",
        1,
    )


def test_samples_a_ceiling_and_a_missing_key(project, world, fixed):
    assert "OPENAI_API_KEY" in project.refuses("verify", fixed["id"], "--live")
    assert "cost past" in live(project, fixed["id"], "--max-cost", "0.0000001", code=3)["summary"]
    assert world.requests == []
    world.failures = [401]
    assert "refused the live call" in project.cli("verify", fixed["id"], "--live", code=2).stderr
    world.failures = [400]
    sampled = live(project, fixed["id"], "--accept", *STUB, "--samples", 3, code=1)
    assert (sampled["verdict"], sampled["samples"], sampled["passes"]) == ("failed", 3, 0)
    assert project.json("verify", fixed["id"], code=1)[0]["verdict"] == "failed"


def test_max_cost_limits_the_model_that_proposes_a_fix(project, world):
    run = record_shop(project, None)
    fix = "fix", run["id"], "--model", "gpt-4o", "--attempts", 1, "--live", "--max-cost"
    assert "cost past" in project.cli(*fix, 0.0001, code=2).stderr and world.requests == []
    project.cli(*fix, 0.05, code=1)
    assert 16 < world.requests[0].body["max_tokens"] < 5000


def test_a_bundle_is_updated_only_when_asked_and_names_no_address_for_a_key(project, world, fixed, tmp_path):
    project.cli("export", fixed["id"], "-o", "shop.bundle")
    before = (project.dir / "shop.bundle").read_bytes()
    laptop, ci = ({"AGENT_REPLAY_HOME": str(tmp_path / name)} for name in ("laptop", "ci"))
    unset = laptop | {name: "" for name, value in project.env.items() if world.url in value}
    assert (
        "OPENAI_BASE_URL"
        in project.cli("verify", "shop.bundle", "--live", *COMMAND, env=unset, code=2).stderr
    )
    other = World()
    other.turns = world.turns
    try:
        elsewhere = unset | {"OPENAI_BASE_URL": f"{other.url}/v1"}
        live(project, "shop.bundle", *STUB, *COMMAND, env=elsewhere, code=3)
    finally:
        other.close()
    assert (len(other.requests), world.requests, (project.dir / "shop.bundle").read_bytes()) == (
        2,
        [],
        before,
    )
    project.offline("verify", "shop.bundle", "--accept", *COMMAND, env=ci, code=3)
    project.offline("verify", "shop.bundle", "--accept", *COMMAND, env=laptop)
    project.offline("verify", "shop.bundle", *COMMAND, env=ci)
    project.offline("import", "shop.bundle", env=laptop)
    assert "not run unasked" in project.refuses("verify", fixed["id"], env=laptop)


def test_expectations_and_live_steps_reach_a_collector(project, fixed):
    with project.collector({"AGENT_REPLAY_HOME": str(project.dir.parent / "team")}) as collector:
        project.cli("export", fixed["id"], "-o", "shop.bundle")
        remote = {
            "AGENT_REPLAY_SERVER": collector.url,
            "AGENT_REPLAY_HOME": str(project.dir.parent / "laptop"),
        }
        project.cli("import", "shop.bundle", env=remote)
        project.cli("expect", fixed["id"], "--output", "^Done", env=remote)
        assert project.json("ls", env=remote)[0]["expectations"] == ["the output matches /^Done/"]
        live(project, fixed["id"], *STUB, *COMMAND, env=remote, code=3)
        project.json("verify", fixed["id"], "--accept", *COMMAND, env=remote)
        assert len(project.json("history", fixed["id"], env=remote)) == 2
