"""Under the launcher, Node obeys the config file without parsing it, and its secrets stay in the file."""

import pytest

from otel_agent_replay.wire import encryption

AGENT = """
    console.log(JSON.stringify(process.env));
    throw new Error(["ACME", "1234 bo", "example.com"].join("-").replace("bo-", "bo@"));
"""


def record(project, config, *command):
    project.write("agent.cjs", AGENT)
    project.write("config.toml", config)
    project.env["AGENT_REPLAY_CONFIG"] = "config.toml"
    environment = project.cli("run", "--", *command, "node", "agent.cjs", code=1).stdout
    return environment, project.json("show", "last")


@pytest.mark.parametrize("setting", ["key = '{key}'", "key_file = 'store.key'"])
def test_the_files_key_and_patterns_apply_and_stay_out_of_the_environment(project, setting):
    key = encryption.new_key()
    project.write("store.key", key)
    config = (
        f"{setting.format(key=key)}\ntoken = 'hush-hush'\nredact = ['ACME-1234']\nredact_personal = 'email'"
    )
    environment, run = record(project, config)
    assert "AGENT_REPLAY_SESSION" in environment
    assert [secret for secret in (key, "hush-hush", "ACME") if secret in environment] == []
    assert run["error"]["message"].count("__REDACTED_") == 2
    assert b"agent.cjs" not in project.stored_bytes()


def test_a_script_can_name_another_file_for_node(project):
    project.write("other.toml", "redact = ['ACME-[0-9]+']")
    _, run = record(project, "strict = true", "env", "AGENT_REPLAY_CONFIG=other.toml")
    assert "ACME" not in run["error"]["message"] and "bo@example.com" in run["error"]["message"]


def test_a_mistake_in_that_file_stops_the_recording_and_not_the_agent(project):
    project.write("other.toml", "redcat = 'a'")
    project.write("agent.cjs", "console.log('ran')")
    done = project.cli("run", "--", "env", "AGENT_REPLAY_CONFIG=other.toml", "node", "agent.cjs")
    assert done.stdout == "ran\n" and "Did you mean `redact`?" in done.stderr
