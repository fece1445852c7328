"""Writes spool files as the recorder does, with no agent behind them, so that a test can have many."""

import json
import os
import time

from otel_agent_replay.wire import attributes as names
from otel_agent_replay.wire import spool


class Recording:
    """A run that is live until `end()`."""

    def __init__(self, home, agent="agent", *, trace_id=None, ago=0, replay_of=None, host=None, **attributes):
        self.trace_id = trace_id or os.urandom(16).hex()
        self.id = "rpl_" + self.trace_id[-12:]
        self.path = spool.path_for(str(home), self.trace_id, replay=bool(replay_of))
        self.writer = spool.SpoolWriter(self.path)
        self._clock = time.time_ns() - ago * 10**9
        self._history = None
        links = {names.ORIGIN: replay_of, names.HOST: host}
        described = {"gen_ai.agent.name": agent, names.FORMAT: 1, names.COMMAND: ["python", "agent.py"]}
        described |= attributes | {name: run.trace_id for name, run in links.items() if run}
        self.root = None
        self.root = self.span("run", described, finished=False)
        self.span("interpreter", {names.CONTEXT: "{}"})

    def span(self, kind, attributes, *, finished=True, parent=None, **more):
        span_id = os.urandom(8).hex()
        record = {"trace": self.trace_id, "span": span_id, "parent": parent or self.root, "name": kind}
        record |= {"start": self._tick(), "attributes": {names.KIND: kind} | attributes}
        self.writer.write(record | ({"end": self._tick()} if finished else {}) | more)
        return span_id

    def chat(self, question, answer, model="gpt-4o-mini"):
        """One more turn of a conversation, whose history refers to the turn before."""
        new, shared, length = [{"role": "user", "content": question}], {}, 1
        if self._history:
            span_id, sent, answered = self._history
            new.insert(0, {"role": "assistant", "content": answered})
            shared, length = {"messages": [[0, span_id, 0, sent]]}, sent + 2
        body = {"model": model, "messages": new}
        reply = {"role": "assistant", "parts": [{"type": "text", "content": answer}], "finish_reason": "stop"}
        attributes = {
            names.NAME: model,
            names.REQUEST: json.dumps(
                {"method": "POST", "url": "http://m/v1/chat/completions", "json": body}
            ),
            names.SHARED: json.dumps(shared),
            names.DETAILS: json.dumps({"protocol": "openai.chat"}),
            names.OUTCOME: json.dumps({"value": {"status": 200}, "end": "complete"}),
            "gen_ai.provider.name": "openai",
            "gen_ai.output.messages": json.dumps([reply]),
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
        }
        self._history = self.span("model", attributes), length, answer
        return self

    def tool(self, name, arguments=None, result=None, **options):
        attributes = {
            names.NAME: name,
            names.REQUEST: json.dumps({"arguments": arguments or {}}),
            names.OUTCOME: json.dumps({"value": {"result": result}, "end": "complete"}),
        }
        self.last_tool = self.span("tool", attributes, **options)
        return self

    def note(self, attributes):
        self.span("note", attributes)
        return self

    def end(self, error=None):
        record = {"trace": self.trace_id, "span": self.root, "end": self._tick()}
        record["attributes"] = {"process.exit.code": int(bool(error))}
        if error:
            exception = {"exception.type": "ValueError", "exception.message": error}
            exception["exception.stacktrace"] = f'  File "agent.py", line 7, in main\nValueError: {error}'
            record |= {"error": error, "events": [["exception", self._clock, exception]]}
        self.writer.write(record)
        self.writer.close()
        return self

    def discard(self, agent="agent"):
        self.writer.discard(self.trace_id, self.root, agent, self._clock, self._tick())

    def _tick(self):
        self._clock += 1000
        return self._clock
