"""The explicit API, recorded, replayed, and with nothing recording."""

from support.project import outline
from support.tooling import served, steps_of


def test_marks_are_steps_and_change_nothing(project):
    run = served(
        project,
        """
        import asyncio, functools, inspect
        from otel_agent_replay import annotate, approval, retrieved, tool, verification

        @tool
        def query(sql: str, limit=5):
            "Ask the database."
            ran("query")
            retrieved((n for n in (1, 2)), query=sql, source="rows")
            return [sql, limit]
        class Mailer:
            @tool(name="mail")
            async def send(self, to): ran("mail"); return to
            @tool
            @staticmethod
            def lines(count): ran("lines"); yield from range(count)
        async def _scaled(by, x): ran("scaled"); return by * x
        scaled = tool(name="scaled")(functools.partial(_scaled, 2))

        annotate(prompt_version="v3", session_id="s1", user_id="u1", release="r9")
        print(query("select"), query.__doc__, inspect.signature(query))
        print(asyncio.run(Mailer().send("bo")), list(Mailer.lines(2)), asyncio.run(scaled(4)))
        print(all(map(inspect.iscoroutinefunction, (scaled, Mailer.send))))

        async def on_call(): ran("on_call"); return False
        print(approval("refund", risk="high", scope={"order": 7}))
        print(approval("restart", actor="policy", decide=lambda: ran("policy") or True))
        print(asyncio.run(approval("page", actor="bo", decide=on_call)))
        print(approval("wipe"))
        verification("totals", False, detail="off by one")
        """,
        stdin="y\n",
        bare=True,
    )
    assert outline(run)[:5] == [
        ("tool", "query"),
        ("retrieval", "rows"),
        ("tool", "mail"),
        ("tool", "lines"),
        ("tool", "scaled"),
    ]
    assert "\nTrue\nAllow refund" in run["stdout"]
    assert (run["steps"][1]["parent"], run["steps"][1]["output"]) == (1, [1, 2])
    approvals = steps_of(run, "approval")
    assert approvals[0]["input"] == {"action": "refund", "risk": "high", "scope": {"order": 7}}
    assert [step["output"]["decision"] for step in approvals] == ["approved", "approved", "denied", "denied"]
    assert [step["output"]["actor"] for step in approvals[1:3]] == ["policy", "bo"]
    assert run["steps"][-1]["error"]["message"] == "off by one"
    assert [run[name] for name in ("prompt_version", "session_id", "user_id", "release")] == [
        "v3",
        "s1",
        "u1",
        "r9",
    ]


def test_a_failure_declared_inside_a_tool_is_replayed(project):
    run = served(
        project,
        """
        from otel_agent_replay import approval, fail, tool

        @tool
        def check(): ran("check"); fail("the total is wrong")
        check()

        async def refuse(): return False
        try:
            approval("refund", decide=lambda: refuse())
        except TypeError as error:
            print(error)
        """,
    )
    assert (run["status"], run["error"]["message"], run["error"]["step"]) == (
        "failed",
        "the total is wrong",
        1,
    )
    assert "async def" in run["stdout"]
