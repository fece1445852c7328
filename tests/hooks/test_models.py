"""Model calls through the real SDKs: what each step shows, and that it replays."""

from support.world import INPUT_TOKENS, OUTPUT_TOKENS, say

OPENAI = """
    import asyncio, os, openai
    URL, HI = os.environ["SERVICE_URL"], [{"role": "user", "content": "Hi"}]
    client = openai.OpenAI()
"""


def assert_each_is_described(steps, count):
    assert len(steps) == count
    for step in steps:
        assert step["kind"] == "model"
        assert step["input"][-1]["parts"] == [{"type": "text", "content": "Hi"}]
        assert step["output"][0]["parts"][0]["content"].startswith("Hello ")
        assert (step["input_tokens"], step["output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
        assert step["cost_usd"] > 0 and step["latency_ms"] > 0
        assert step["call_site"].startswith("agent.py:")
        assert (step["retries"], step["error"]) == (0, None)


def test_openai_and_compatible_servers(project):
    run = project.round_trip(
        OPENAI,
        """
        chat, ask = {"model": "gpt-4o", "messages": HI}, {"model": "gpt-4o", "input": "Hi"}
        tools = [{"type": "function", "function": {"name": "tides", "parameters": {"type": "object"}}}]
        print(client.chat.completions.create(**chat, temperature=0.5, tools=tools))
        print(list(client.chat.completions.create(**chat, stream=True)))
        print(client.responses.create(**ask).output_text)
        with client.responses.stream(**ask) as stream:
            print(stream.get_final_response().output_text)
        print(openai.AzureOpenAI(azure_endpoint=URL, api_version="2025-01-01", api_key="x").chat.completions.create(**chat))
        print(openai.OpenAI(base_url=URL + "/gateway/team/v1").chat.completions.create(**chat))

        async def main():
            async with openai.AsyncOpenAI() as client:
                print(await client.chat.completions.create(**chat))
                print([chunk async for chunk in await client.chat.completions.create(**chat, stream=True)])
                print([event.type async for event in await client.responses.create(**ask, stream=True)])
            async with openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient()) as client:
                print(await client.chat.completions.create(**chat))
                print([chunk async for chunk in await client.chat.completions.create(**chat, stream=True)])
        asyncio.run(main())
        """,
    )
    assert_each_is_described(run["steps"], 11)
    first = run["steps"][0]
    assert (first["settings"], first["tools"][0]["name"]) == ({"temperature": 0.5}, "tides")


def test_anthropic_and_gemini(project, world):
    world.gzip = True
    run = project.round_trip("""
        import asyncio, anthropic
        from google import genai
        claude = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        gemini, google = {"model": "gemini-2.5-flash", "contents": "Hi"}, genai.Client()
        print(anthropic.Anthropic().messages.create(**claude))
        with anthropic.Anthropic().messages.stream(**claude) as stream:
            print(list(stream.text_stream))
        print(google.models.generate_content(**gemini).text)
        print([chunk.text for chunk in google.models.generate_content_stream(**gemini)])

        async def main():
            async with anthropic.AsyncAnthropic() as client, client.messages.stream(**claude) as stream:
                print(await stream.get_final_text(), await client.messages.create(**claude))
            print((await google.aio.models.generate_content(**gemini)).text)
            print([chunk.text async for chunk in await google.aio.models.generate_content_stream(**gemini)])
            await google.aio.aclose()
        asyncio.run(main())
    """)
    assert_each_is_described(run["steps"], 8)


def test_retries_are_one_step_and_a_repeat_is_another(project, world):
    world.failures = [500, 429, 500, 500, 400]
    run = project.round_trip(
        OPENAI,
        """
        for retries in 2, 0, 2, 2, 2:
            try:
                print(client.with_options(max_retries=retries).chat.completions.create(model="gpt-4o", messages=HI).id)
            except openai.APIStatusError as error:
                print(repr(error), error.response.status_code)
        client.with_options(base_url=URL + "/gone", max_retries=1).models.list()
        """,
        code=1,
    )
    assert [(step["retries"], bool(step["error"])) for step in run["steps"]] == [
        (2, True),
        (0, True),
        (0, True),
        (0, False),
        (0, False),
        (0, True),
    ]


def test_a_replay_skips_the_wait_before_a_retry(project, world):
    statuses = [429, 200]
    world.routes["/v1/models"] = lambda h: h.send_json(statuses.pop(0), {"data": []}, {"retry-after-ms": "1"})
    run = project.round_trip(OPENAI, "print(client.models.list().data)\n")
    an_hour = "client._calculate_retry_timeout = lambda *_, **__: 3600\n"
    project.write("agent.py", OPENAI, an_hour, "print(client.models.list().data)\n")
    project.reproduces(run)


def test_any_text_and_number_survives(project, world):
    world.turns = [say("nul \0 lone \ud800 end")]
    world.routes["/odd"] = lambda handler: handler.send(200, b'{"n": NaN, "big": 1' + b"0" * 400 + b"}")
    source = r"""
        import json, os, urllib.request
        def post(path, body):
            return json.load(urllib.request.urlopen(os.environ["SERVICE_URL"] + path, body.encode()))
        odd = {"model": "gpt-4o", "seed": 10**40, "temperature": float("nan"), "top_p": float("inf"), "n": -0.0}
        odd["messages"] = [{"role": "user", "content": "\0 \udfff \U0001f30a"}]
        print(ascii(post("/v1/chat/completions", json.dumps(odd))["choices"]), post("/odd", "[" * 5000))
        print(post("/odd", '{"n": ' + "9" * 5000 + "}"), post("/odd", '{"a":' * 400 + "1" + "}" * 400))
        print(post("/odd", '{"to": "first", "to": "second"}'))
    """
    run = project.round_trip(source)
    assert run["steps"][0]["kind"] == "model" and run["gaps"] == []
    for old, new in ("10**40", "10**40 + 1"), ("udfff", "udffe"), ('"9" * 5000', '"9" * 5001'), ("-0.0", "0"):
        project.write("agent.py", source.replace(old, new))
        project.diverges(run)
