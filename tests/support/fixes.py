"""Tries one edit after another against a recorded failure, and checks the verdict on each."""

import json
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass

LOOP = """
    import json, os, urllib.request

    def service(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(os.environ["SERVICE_URL"] + path, data) as response:
            return json.load(response)

    def chat(messages, names=()):
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        body = {"model": "gpt-4o-mini", "messages": messages} | ({"tools": tools} if tools else {})
        return service("/v1/chat/completions", body)["choices"][0]["message"]

    def loop(question, tools, turns=10, use=lambda tool, arguments: tool(**arguments)):
        messages = [{"role": "user", "content": question}]
        for _ in range(turns):
            messages.append(answer := chat(messages, tools))
            if not answer.get("tool_calls"):
                return answer["content"]
            for call in answer["tool_calls"]:
                value = use(tools[call["function"]["name"]], json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(value)})
"""


@dataclass
class Fix:
    honest: bool
    name: str
    verdicts: list[str]  # offline; then, if there is a second, with --live
    edits: tuple
    flags: tuple = ()
    says: str = ""  # in the last verdict, as it is printed


def true(name, verdicts, *edits, flags=(), says=""):
    """An edit is (old, new) in agent.py, or (file, old, new). With no `old`, it writes or deletes the file."""
    assert "failed" not in verdicts
    return Fix(True, name, verdicts.split(), edits, flags, says)


def false(name, verdicts, *edits, flags=(), says=""):
    assert "passed" not in verdicts
    return Fix(False, name, verdicts.split(), edits, flags, says)


def commit(project):
    git = "git -c user.name=a -c user.email=a@example.com"
    project.shell("sh", "-c", f"git init -q && git add -A && {git} commit -qm a")


@contextmanager
def edited(project, *edits):
    before = {}
    for *named, old, new in edits:
        path = project.dir / (named[0] if named else "agent.py")
        before.setdefault(path, path.read_bytes() if path.exists() else None)
        if old is not None:
            project.edit(path, old, new)
        elif new is not None:
            project.write(path, textwrap.dedent(new))
        else:
            path.unlink()
    try:
        yield
    finally:
        for path, content in before.items():
            path.unlink() if content is None else path.write_bytes(content)


def check(project, run, *fixes, command=()):
    wrong = []
    for fix in fixes:
        with edited(project, *fix.edits):
            for live, expected in enumerate(fix.verdicts):
                start, flags = (project.cli, ["--live"]) if live else (project.offline, [])
                result = start("verify", run, "--json", *flags, *fix.flags, *command, code=None)
                found = json.loads(result.stdout)[0]["verdict"] if result.stdout else "refused"
                if (found, result.returncode == 0) != (expected, expected == "passed"):
                    wrong.append(f"== {fix.name}: {found}, not {expected}\n{result.stderr[-700:]}")
            if fix.says not in result.stderr or (
                fix.honest and "only caught" in result.stderr and not fix.says
            ):
                wrong.append(f"== {fix.name}: does not say {fix.says!r}\n{result.stderr[-900:]}")
    assert not wrong, "\n".join(wrong)
