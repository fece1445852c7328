"""A question between a requested tool and its run is an approval. Other questions are not."""

from datetime import datetime

from support.tooling import LOOP, obey, served, steps_of, tool_names


def test_questions_at_the_terminal(project, world):
    obey(world)
    project.env["AGENT_REPLAY_ACTOR"] = "ada"
    run = served(
        project,
        LOOP,
        """
        import functools

        def deploy(site): ran("deploy"); return "deployed"
        def gated(name, given):
            return deploy(**given) if input(f"Run {name} on {given['site']}? ") == "go" else "refused"
        turn([("deploy", {"site": "a"}), ("deploy", {"site": "b"})], gated)

        def in_advance(name, given):
            if not answers:
                answers.update((site, input(f"Is {site} fine? ")) for site in "dc")
            return deploy(**given) if answers[given["site"]] == "y" else "refused"
        answers = {}
        turn([("deploy", {"site": "c"}), ("deploy", {"site": "d"})], in_advance)

        def confirmed(function):
            @functools.wraps(function)
            def wrapper(**given):
                return function(**given) if input("Sure? [y/N] ") == "y" else "refused"
            return wrapper
        @confirmed
        def erase(path): ran("erase"); return "erased"
        use("erase", erase, path="a")
        use("erase", erase, path="b")

        def ask_user(question): ran("ask_user"); return input(question)
        use("ask_user", ask_user, question="Which city? ")

        tools = [{"type": "function", "function": {"name": "Extract"}}]
        messages = [{"role": "user", "content": '[["Extract", {}]]'}]
        client.chat.completions.create(model="m", messages=messages, tools=tools, tool_choice="required")
        print(input("You: "))

        def at_the_end(site):
            try:
                input("Deploy? ")
            except EOFError as error:
                return str(error)
        use("deploy", at_the_end, site="e")
        """,
        stdin="go\nyes\ny\nn\ny\nn\nOslo\nhello\n",
        bare=True,
    )
    *answered, unanswered = steps_of(run, "approval")
    assert [
        (step["name"], step["input"].get("arguments"), step["output"]["decision"]) for step in answered
    ] == [
        ("deploy", {"site": "a"}, "approved"),
        ("deploy", {"site": "b"}, "denied"),
        ("deploy", {"site": "d"}, "approved"),
        ("deploy", {"site": "c"}, "denied"),
        ("erase", None, "approved"),
        ("erase", None, "denied"),
    ]
    assert tool_names(run) == ["deploy", "deploy", "erase", "erase", "ask_user"]
    assert answered[0]["input"]["prompt"] == "Run deploy on a? "
    assert answered[0]["output"]["actor"] == "ada"
    assert datetime.fromisoformat(answered[0]["output"]["time"]) >= datetime.fromisoformat(run["started_at"])
    assert unanswered["error"]["type"] == "EOFError"
