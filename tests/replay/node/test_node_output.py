"""A Node agent is held to its output, as a Python one is."""

import pytest

LOGGER = "exports.info = (text) => console.log(`${new Date().toISOString()} info ${process.pid} ${text}`);"
START = """
    await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
      method: "POST",
      body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content: "hi" }] }),
    }).then((response) => response.json());
    """
FILLER = "for (let n = 0; n < 400; n++) console.log(`filler ${n}\\n`.repeat(100));\n"


def test_logs_durations_and_secrets_in_a_long_output_are_no_divergence(project):
    project.write("node_modules/winston/index.js", LOGGER)
    noise = """
        (await import("winston")).info("asked");
        console.log(`took ${process.pid}ms in ${process.cwd()} with ${process.env.OPENAI_API_KEY}`);
        process.stdout.write(`\\r${process.pid}\\r\\x1b[Kdone\\n`);
        """
    project.write("agent.mjs", START, noise, FILLER, noise)
    project.offline("replay", project.record("node", "agent.mjs")["id"])


def test_personal_data_in_a_long_output_is_no_divergence(project):
    project.env["AGENT_REPLAY_REDACT_PERSONAL"] = "email"
    project.write("agent.mjs", START, "console.log('Write to help@example.com');\n", FILLER)
    project.offline("replay", project.record("node", "agent.mjs")["id"])


@pytest.mark.parametrize("rest", ["", FILLER], ids=["short", "long"])
def test_other_output_diverges_unless_the_code_was_edited(project, rest):
    project.write("agent.mjs", START, "console.log(process.pid);\n", rest)
    run = project.record("node", "agent.mjs")
    divergence = project.diverges(run)
    assert divergence["reason"] == "output" and "a gap in agent-replay" in divergence["advice"]
    project.edit("agent.mjs", "console.log(process.pid)", "console.log('added', process.pid)")
    assert "Its output differs" in project.json("replay", run["id"])["notes"][0]
