"""Users' text is UTF-8, or UTF-16 with a mark, and anything else is refused with its line."""

import subprocess
import sys

import pytest

from otel_agent_replay import config
from otel_agent_replay.config.dotenv import from_dotenv
from otel_agent_replay.config.text_files import NotText, decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_is_dropped_and_half_a_character_is_refused(encoding):
    data = "\ufeffa\n€".encode(encoding)
    assert (decode_text(data, "f"), decode_text(data[:-1], "f", may_be_cut=True)) == ("a\n€", "a\n")
    with pytest.raises(NotText, match="at line 2"):
        decode_text(data[:-1], "f")


def test_a_redaction_pattern_in_a_code_page_is_refused_and_not_quoted(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_bytes("strict = true\nredact = ['Иванов']\n".encode("cp1251"))
    monkeypatch.setenv("AGENT_REPLAY_CONFIG", str(tmp_path / "config.toml"))
    with pytest.raises(NotText, match=r"config.toml is not valid UTF-8 at line 2\. .* Save it as UTF-8\.$"):
        config.redaction_patterns()


def test_only_the_wanted_value_of_a_dotenv_file_must_decode(tmp_path):
    (tmp_path / ".env").write_bytes("# Zoë's\r\nA=1\r\nB=Zoë!\r\n".encode("cp1252"))
    assert from_dotenv("A", str(tmp_path)) == "1"
    with pytest.raises(NotText, match="at line 3"):
        from_dotenv("B", str(tmp_path))


@pytest.mark.parametrize(
    ("line", "value"), [("  A=1", "1"), ("export\tA  =  '1'", "1"), ("A= # unset", None), ("# A=1", None)]
)
def test_a_dotenv_file_is_read_with_the_spacing_that_loaders_allow(tmp_path, line, value):
    (tmp_path / ".env").write_text(f"{line}\n")
    assert from_dotenv("A", str(tmp_path)) == value


@pytest.mark.parametrize("content", [b"redact = ['Zo\xeb-1']", b"redact = ["])
def test_with_a_config_file_that_cannot_be_read_the_agent_runs_and_nothing_is_recorded(project, content):
    (project.dir / "config.toml").write_bytes(content)
    code = "import otel_agent_replay\nwith otel_agent_replay.capture() as run: print(run.id)"
    variables = {"AGENT_REPLAY_CONFIG": "config.toml", "AGENT_REPLAY_HOME": "store"}
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=project.dir,
        env=variables,
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout == "None\n" and "is not recording" in result.stderr
    assert not (project.dir / "store").exists()
