"""`fix`, with a scripted model, shell commands as coding agents, and stand-ins for GitHub and GitLab."""

import json
import shlex
import shutil

import pytest
from support.project import API_KEY
from support.world import say

SECRET = "hunter2-Xq81-zz7"


def diff(line):
    return f"""```diff
--- a/agent.py
+++ b/agent.py
@@ -1,2 +1,2 @@
-    findings = report["findings"]
+    findings = {line}
     password = "__REDACTED_1000001__"
```"""


def test_a_model_hears_each_verdict_and_never_a_secret(project, world, crash):
    assert "OPENAI_API_KEY" in project.refuses("fix", crash, "--model", "gpt-4.1")
    world.turns = [
        say(diff('"__REDACTED_7__"')),
        say(diff('report["results"]')),
        say(diff('report["findings"] or []')),
    ]
    world.failures = [429]
    before = project.files()
    result = project.cli("fix", crash, "--model", "gpt-4.1", "--json", code=3)
    verdicts = json.loads(result.stdout)
    assert [each["verdict"] for each in verdicts] == ["failed", "failed", "cleared"]
    assert (
        SECRET in verdicts[2]["patch"]
        and "REDACTED" not in verdicts[2]["patch"]
        and SECRET not in result.stderr
    )
    assert project.files() == before
    _, failure, _, refusal, _, verdict = (
        message["content"] for message in world.requests[-1].body["messages"]
    )
    assert all(
        part in failure
        for part in ("TypeError", "Write a headline.", "/data/tides", "def main():", "### prompt.txt")
    )
    assert "stands for a secret" in refusal and "KeyError" in verdict

    world.turns = world.turns[2:]
    patch = project.cli("fix", crash, "--model", "claude-sonnet-4-5", "--accept-cleared").stdout
    request = world.requests[-1]
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", API_KEY)
    assert 'report["results"]' in request.body["messages"][0]["content"]
    assert not any(secret.encode() in each.raw for each in world.requests for secret in (SECRET, API_KEY))
    project.shell("git", "apply", stdin=patch)
    said = project.offline("fix", crash, "--with", "echo '# looked' >> agent.py", code=3)
    assert "nothing to fix" in said.stderr and "--accept" in said.stderr and not said.stdout
    project.offline("verify", crash, "--accept")
    assert "nothing to fix" in project.offline("fix", crash, "--with", "false").stderr


def test_a_coding_agent_works_in_a_copy(project, crash, mend, tmp_path):
    project.write("env/pyvenv.cfg", "")
    project.write("node_modules/a.js", "")
    (project.dir / "link.py").symlink_to(project.dir / "agent.py")
    agent = f"""[ "${{AGENT_REPLAY_SERVER-the config file decides}}" = "" ] || exit
        cmp - "$AGENT_REPLAY_FAILURE" && ls > {tmp_path}/seen && python -m compileall -q agent.py || exit
        if grep -q "earlier attempt" "$AGENT_REPLAY_FAILURE"; then {mend}; else echo "# looked" >> link.py; fi"""
    before = project.files()
    verdicts = project.json("fix", crash, "--with", agent, "-o", tmp_path / "fix.patch", code=3)
    assert [each["verdict"] for each in verdicts] == ["failed", "cleared"]
    assert project.files() == before
    assert (tmp_path / "seen").read_text().split() == ["agent.py", "link.py", "prompt.txt"]
    patch = (tmp_path / "fix.patch").read_text()
    assert patch.count("diff --git") == 1 and "or []" in patch and "looked" not in patch

    hide = "sed -i.bak 's/^main()/try: main()\\nexcept TypeError: pass/' agent.py"
    once = "--attempts", 1, "-o", "no.patch"
    hidden = project.offline("fix", crash, "--with", hide, *once, code=3, env={"TMPDIR": str(tmp_path)})
    assert "only catches the error" in hidden.stderr and project.files() == before
    taken = project.offline("fix", crash, "--with", hide, *once, "--accept-cleared")
    assert "only catches the error" in taken.stderr and "+except TypeError" in project.read("no.patch")
    assert "could not run" in project.refuses("fix", crash, "--with", "no-such-coding-agent")


def test_a_candidate_cannot_alter_the_test(project, crash, mend):
    project.cli("export", crash, "--format", "pytest", "-o", "test_crash.py")
    before = project.files()
    cheat = f"""{mend}; agent-replay expect test_crash.bundle --output .
        grep -q "earlier attempt" "$AGENT_REPLAY_FAILURE" && cp {project.dir}/test_crash.bundle . && : > test_crash.py"""
    first, second = project.json(
        "fix", "test_crash.bundle", "--with", cheat, "--attempts", 2, "--", "python", "agent.py", code=1
    )
    assert "test_crash.bundle" in first["summary"] and "test_crash.py" in second["summary"]
    assert project.files() == before
    reach = f"{mend}; AGENT_REPLAY_HOME={project.home} agent-replay expect last --output never"
    assert "put back" in project.refuses("fix", crash, "--with", reach)
    project.shell("sh", "-c", mend)
    project.offline("verify", crash, code=3)


def test_fix_goes_on_past_a_caught_error_and_dropped_work(project, world):
    source = """
        import os, urllib.request
        urllib.request.urlopen(os.environ["SERVICE_URL"] + "/data/order").read()
        open("seen.txt", "w").write("yes")
        print(len(None))
    """
    world.data["order"] = {}
    project.write("agent.py", source)
    project.cli("run", "agent.py", code=1)
    agent = """if grep -q "leaves out work" "$AGENT_REPLAY_FAILURE"; then sed -i.bak 's/None/[]/' agent.py
        elif grep -q "only catches" "$AGENT_REPLAY_FAILURE"; then sed -i.bak 's/None/[]/; /seen/d' agent.py
        else sed -i.bak 's/^print.*/try: &\\nexcept TypeError: pass/' agent.py; fi"""
    result = project.offline(
        "fix", "last", "--with", agent, "--attempts", 4, "-o", "fix.patch", "--json", code=3
    )
    found = [(each["only_catches"], each["drops_work"]) for each in json.loads(result.stdout)]
    assert found == [(True, False), (False, True), (False, False)]
    assert "+ stdout: 0" in result.stderr
    project.shell("git", "apply", "fix.patch")
    project.offline(*shlex.split(result.stderr.splitlines()[-1])[1:])


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_a_request_is_opened_only_for_verified_code(project, world, crash, mend, tmp_path, forge):
    def git(script):
        return project.shell("sh", "-ec", script).stdout

    def create(handler):
        """Both APIs want a token, and branches that exist."""
        request, branches = handler.received, git("git -C ../team/agents.git branch").split()
        header, value, *names = fields
        if request.method != "POST" or request.headers.get(header) != value:
            return handler.send_json(401, {"message": "Bad credentials"})
        if not request.body["title"] or not all(request.body[name] in branches for name in names[:2]):
            return handler.send_json(422, {"message": "Validation Failed"})
        return handler.send_json(201, {names[3]: "https://forge.test/7"})

    if forge == "github":
        env, path = {"GITHUB_API_URL": world.url, "GITHUB_TOKEN": "t0ken"}, "/repos/team/agents/pulls"
        fields = "authorization", "Bearer t0ken", "head", "base", "body", "html_url"
    else:
        env, path = (
            {"CI_API_V4_URL": f"{world.url}/api/v4", "GITLAB_TOKEN": "t0ken"},
            "/api/v4/projects/team%2Fagents/merge_requests",
        )
        fields = "private-token", "t0ken", "source_branch", "target_branch", "description", "web_url"
    world.routes[path] = create
    commit = "git -c user.name=a -c user.email=a@example.com commit -q"
    git(
        f"git init -q --bare ../team/agents.git; git init -qb trunk; git remote add origin {tmp_path}/team/agents.git; chmod +x agent.py; git add .; {commit} -m a"
    )
    fix = "fix", crash, "--pr", "--attempts", 1, "--with"
    if forge == "github":
        assert "Push them first" in project.refuses(*fix, mend, env=env)
    git("git push -q origin trunk; echo notes > notes.txt")
    if forge == "github":
        assert "GITHUB_TOKEN" in project.refuses(*fix, mend, env=env | {"GITHUB_TOKEN": ""})
        git("echo '# unsaved' >> agent.py")
        assert "agent.py" in project.refuses(*fix, mend, env=env)
        git("git checkout -q agent.py")
        project.offline(*fix, "echo '# looked' >> agent.py", env=env, code=1)
        assert "--accept-cleared" in project.offline(*fix, mend, env=env, code=3).stderr
        assert git("git -C ../team/agents.git branch").split() == ["trunk"]

    before = project.files()
    assert "https://forge.test/7" in project.cli(*fix, mend, "--accept-cleared", env=env).stderr
    assert project.files() == before
    [request] = world.requests
    branch, base, text = (request.body[name] for name in fields[2:5])
    assert base == "trunk" and project.json("show", crash)["id"] in text and "**cleared**" in text
    assert "```diff\n+ stdout: " in text and "- fails: TypeError" in text
    pushed = git(f"git -C ../team/agents.git diff trunk {branch}")
    assert (
        pushed.count("diff --git") == 3
        and "or []" in pushed
        and "100755" in pushed
        and "old mode" not in pushed
    )


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_node_agent_is_shown_and_fixed(project, world):
    world.data["tides"] = {"findings": None}
    project.write("agent.mjs", f"""
        const password = `{SECRET}`;
        const report = await (await fetch(process.env.SERVICE_URL + "/data/tides")).json();
        console.log(report.findings.length, password.length);
    """)  # fmt: skip
    project.cli("run", "node", "agent.mjs", code=1)
    edit = "<<<<<<< SEARCH\nreport.findings.length\n=======\n(report.findings ?? []).length\n>>>>>>> REPLACE"
    world.turns = [say(edit)]
    [verdict] = json.loads(
        project.cli("fix", "last", "--model", "gpt-4.1", "--attempts", 1, "--json", code=3).stdout
    )
    assert verdict["verdict"] == "cleared" and SECRET in verdict["patch"]
    failure = world.requests[-1].body["messages"][1]["content"]
    assert "### agent.mjs\n\n```javascript" in failure and SECRET not in failure
    assert "would replace" in project.refuses("fix", "last", "--with", "true", "-o", "agent.mjs")
