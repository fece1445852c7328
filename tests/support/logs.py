"""Writes logs in the shapes that the tools do."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path


def at(second):
    return (datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=second)).isoformat().replace("+00:00", "Z")


def text_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def save(name, records):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text_of(records))
    return path


def outline(run):
    return [(s["kind"], s["parent"], s["outcome"], s["error"] and s["error"]["type"]) for s in run["steps"]]


class Claude(list):
    def __init__(self, session="s1", start=0, **fields):
        self.session, self.start, self.fields = session, start, fields

    def line(self, kind, **fields):
        number = self.start + len(self)
        ids = {"uuid": f"{self.session}-{number}", "parentUuid": f"{self.session}-{number - 1}"}
        self.append(
            {"type": kind, "sessionId": self.session, "timestamp": at(number)} | ids | self.fields | fields
        )
        return self

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def answer(self, *blocks, model="claude-sonnet-4-5", **fields):
        """A line for each block, whose output count grows."""
        key = f"msg_{self.start + len(self)}"
        for number, block in enumerate(blocks, 1):
            usage = {
                "input_tokens": 10,
                "cache_read_input_tokens": 19_000,
                "cache_creation_input_tokens": 990,
            }
            content = [{"type": "text", "text": block} if isinstance(block, str) else block]
            message = {
                "id": key,
                "model": model,
                "content": content,
                "usage": usage | {"output_tokens": number},
            }
            self.line("assistant", message=message, **fields)
        return self

    def ask(self, name, arguments):
        self.key = f"toolu_{self.start + len(self)}"
        return self.answer("Next.", {"type": "tool_use", "id": self.key, "name": name, "input": arguments})

    def result(self, content, error=False, **details):
        block = {"type": "tool_result", "tool_use_id": self.key, "content": content, "is_error": error}
        return self.user([block], toolUseResult=details)

    def bash(self, command, content, error=False):
        return self.ask("Bash", {"command": command}).result(content, error)


def claude_session():
    log = Claude().user("<local-command-stdout>hi</local-command-stdout>").user("Fix the café total")
    log.bash("cd shop && pytest -q", "Exit code 1\n1 failed", error=True)
    log.ask("Edit", {"file_path": "cart.py", "old_string": "a\nb\nc", "new_string": "a\nB\nc"}).result(
        "Updated"
    )
    log.bash("git push", "The user doesn't want to proceed with this tool use.", error=True)
    log.bash("ls", "<tool_use_error>Sibling tool call errored</tool_use_error>", error=True)
    log.line("system", subtype="compact_boundary", compactMetadata={"trigger": "manual", "preTokens": 20_000})
    log.user("Summary \ud83d", isCompactSummary=True).line("system", subtype="api_error", retryAttempt=1)
    return log.bash("pytest -q | tail", "3 passed").answer("Done.")


class Codex(list):
    def __init__(self, thread="t1", start=0, **meta):
        self.start, self.calls = start, 0
        self.line("session_meta", id=thread, timestamp=at(start), **meta).line("turn_context", model="gpt-5")

    def line(self, kind, **payload):
        self.append({"timestamp": at(self.start + len(self)), "type": kind, "payload": payload})
        return self

    def item(self, kind, **fields):
        return self.line("response_item", type=kind, **fields)

    def say(self, role, text):
        return self.item("message", role=role, content=[{"type": "input_text", "text": text}])

    def count(self, moved=True):
        self.calls += moved
        used = {"input_tokens": 900, "cached_input_tokens": 400, "output_tokens": 10}
        total = {name: count * self.calls for name, count in used.items()}
        info = {"total_token_usage": total, "last_token_usage": used, "model_context_window": 1000}
        return self.line("event_msg", type="token_count", info=info)

    def call(self, name, arguments, output):
        key = f"call_{len(self)}"
        self.item("function_call", name=name, call_id=key, arguments=json.dumps(arguments))
        return self.item("function_call_output", call_id=key, output=output)


def copilot(*events):
    return [
        {"type": kind, "data": data, "id": f"e{number}", "timestamp": at(number)}
        for number, (kind, data) in enumerate([("session.start", {"sessionId": "c1"}), *events])
    ]
