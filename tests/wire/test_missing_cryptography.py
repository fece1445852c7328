"""With a key set and no `cryptography` package, nothing is recorded and the error says what to install."""

import pytest

from otel_agent_replay.wire.encryption import new_key

ADVICE = "otel-agent-replay-recorder[encryption]"
WITHOUT_CRYPTOGRAPHY = {"PYTHONPATH": "without"}


@pytest.fixture(autouse=True)
def encrypted(project):
    project.env["AGENT_REPLAY_KEY"] = new_key()
    project.write(
        "without/cryptography.py", "raise ModuleNotFoundError(\"No module named 'cryptography'\")\n"
    )
    project.write("agent.py", "print('Marmalade-4417')\n")


def test_the_launcher_refuses_before_the_agent_starts(project):
    command = "python", "-m", "otel_agent_replay", "run", "agent.py"
    result = project.shell(*command, env=WITHOUT_CRYPTOGRAPHY, code=2)
    assert ADVICE in result.stderr and "Traceback" not in result.stderr
    assert result.stdout == "" and not project.home.exists()


def test_capture_raises_our_error(project):
    project.write(
        "marked.py",
        """
        import otel_agent_replay
        from otel_agent_replay.errors import AgentReplayError

        try:
            with otel_agent_replay.capture("marked"):
                import agent
        except AgentReplayError as error:
            print(error)
        """,
    )
    assert ADVICE in project.shell("python", "marked.py", env=WITHOUT_CRYPTOGRAPHY).stdout
    assert not project.home.exists()


def test_an_agent_whose_own_environment_lacks_it_writes_nothing(project):
    command = "sh", "-c", 'PYTHONPATH="$PYTHONPATH:without" python agent.py'
    result = project.cli("run", "--", *command, code=None, env={"AGENT_REPLAY_STRICT": ""})
    assert ADVICE in result.stderr and "Traceback" not in result.stderr
    stored = project.stored_bytes()
    assert b"Marmalade" not in stored and b"agent_replay.kind" not in stored
