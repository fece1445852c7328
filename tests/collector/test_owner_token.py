"""Where the system does not tell a connection's user, a secret keeps a collector's runs from the others."""

import re
import sysconfig
import venv
from pathlib import Path

import pytest
import support
from support.browser import watched
from support.project import http


@pytest.fixture
def collector(project, tmp_path):
    """A collector with no tokens on a Python that looks like macOS's. Its `link` is the dashboard's."""
    venv.create(tmp_path / "python", symlinks=True)
    [packages] = tmp_path.glob("python/lib/*/site-packages")
    (packages / "like_macos.py").symlink_to(Path(support.__file__).with_name("like_macos.py"))
    (packages / "start.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r}); import like_macos\n"
    )
    program = tmp_path / "python/bin/agent-replay"
    program.write_text(f'#!/bin/sh\nexec {program.with_name("python")} -m otel_agent_replay "$@"\n')
    program.chmod(0o700)
    project.env["HOME"] = str(tmp_path)
    path = {"PATH": f"{program.parent}:{project.env['PATH']}"}
    with (tmp_path / "log").open("w") as log, project.collector(path, log) as process:
        process.link = re.search(r"Dashboard +(\S+)", (tmp_path / "log").read_text())[1]
        yield process


def test_only_the_owner_reads_runs(project, collector, tmp_path):
    assert [http(f"{collector.url}{path}")[0] for path in ("/api/v1/runs", "/metrics")] == [401, 200]
    [file] = tmp_path.glob(".cache/agent-replay/*")
    assert file.stat().st_mode & 0o777 == 0o600 and collector.link.endswith(f"/#token={file.read_text()}")
    client = {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_HOME": str(tmp_path / "elsewhere")}
    assert "42" in project.cli("sql", "select 42", env=client).stdout
    stranger = client | {"HOME": str(project.dir)}
    assert "user who started it" in project.refuses("sql", "select 42", env=stranger)


def test_the_printed_link_signs_in_and_leaves_no_secret_in_the_address(collector, chromium):
    page = watched(chromium, collector.link)
    page.get_by_role("button", name="Sign out").wait_for()
    assert page.url == f"{collector.url}/"
    watched(chromium, collector.url).get_by_role("button", name="Sign in").wait_for()
