"""What `--same-answers` leaves out of a model call, in each protocol."""

import pytest

from otel_agent_replay import providers
from otel_agent_replay.model.effect import Effect
from otel_agent_replay.model.kinds import Kind
from otel_agent_replay.replay.instructions import without_instructions

USER = {"role": "user", "content": "Go"}
SYSTEM = {"role": "system", "content": "Be brief."}
TOOLS = {"tools": [{"name": "pay"}]}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Go"}]}]}
BEDROCK = {"messages": [{"role": "user", "content": [{"text": "Go"}]}]}


@pytest.mark.parametrize(
    ("path", "conversation", "added"),
    [
        ("/v1/chat/completions", {"messages": [USER]}, {"messages": [SYSTEM, USER], "tool_choice": "auto"}),
        ("/api/chat", {"messages": [USER]}, {"messages": [SYSTEM, USER]}),
        ("/v1/responses", {"input": [USER]}, {"instructions": "Be brief."}),
        ("/v1/responses", {"input": [USER]}, {"input": [SYSTEM | {"role": "developer"}, USER]}),
        ("/v1/messages", {"messages": [USER], "max_tokens": 9}, {"system": "Be brief."}),
        ("/v1beta/models/m:generateContent", GEMINI, {"systemInstruction": {"parts": [{"text": "Hi"}]}}),
        ("/v1beta/interactions", {"input": "Go"}, {"system_instruction": "Be brief."}),
        ("/model/m/converse", BEDROCK, {"system": [{"text": "Be brief."}], "toolConfig": TOOLS}),
    ],
)
def test_only_the_conversation_is_left(path, conversation, added):
    body = {"model": "m"} | conversation | added | TOOLS
    request = {"method": "POST", "url": f"http://127.0.0.1{path}", "json": body}
    call = Effect(Kind.MODEL, "m", request, details={"protocol": providers.detect(path, body).name})
    assert without_instructions(call).request["json"] == {"model": "m"} | conversation
    assert "tools" in body
