"""What the npm package writes, as Python reads, replays and verifies it. js/test has the rest."""

import json
import os
import signal
import subprocess

import pytest
from support.answers import RARE, STREAMS, answer
from support.project import KEYS, eventually, outline
from support.world import call, say

from otel_agent_replay import __version__, open_store, providers
from otel_agent_replay.admin import tokens
from otel_agent_replay.config import limits
from otel_agent_replay.hooks.http.model_call import describe
from otel_agent_replay.model.effect import Effect
from otel_agent_replay.providers.parts import _STANDARD_REASONS
from otel_agent_replay.providers.settings import sampling_settings
from otel_agent_replay.wire import attributes, encryption, spool

WORKER = """
    import { annotate, approval, capture, currentRun, tool } from "otel-agent-replay";

    const { GREETING, OPENAI_BASE_URL } = process.env;
    const look = tool("look", async (name) => (await fetch(`${process.env.SERVICE_URL}/data/${name}`)).json());
    const handle = capture("digest", async ({ name, since }) => {
      annotate({ userId: name });
      const messages = [{ role: "user", content: `${GREETING} ${name} since ${since.toISOString()} ${Math.random()}` }];
      const body = JSON.stringify({ model: "gpt-4o-mini", messages });
      const reply = await (await fetch(`${OPENAI_BASE_URL}/chat/completions`, { method: "POST", body })).json();
      const report = await look(name);
      await approval("publish", { decide: () => true });
      const count = report.findings.length;
      console.log(reply.id, count);
    }, { release: "7" });

    const queue = await (await fetch(`${process.env.SERVICE_URL}/data/queue`)).json();
    await Promise.allSettled(queue.map((name) => handle({ name, since: new Date() })));
"""


@pytest.fixture
def package(project, packages):
    (project.dir / "node_modules").mkdir()
    (project.dir / "node_modules/otel-agent-replay").symlink_to(packages.parent)
    return packages.parent


def runs_by(column, project):
    store = open_store(project.home)
    return {run[column]: store.run(run["id"]) for run in store.runs()}


def discarded(project):
    return [row["agent"] for row in open_store(project.home).sql("from run_counts where discarded = 1")]


def test_concurrent_calls_are_runs_that_replay_and_verify_alone(project, world, package):
    world.data |= {
        "queue": ["tides", "moons", "winds"],
        "moons": {"findings": None},
        "winds": {"findings": []},
    }
    world.jitter = 0.02
    project.write("worker.mjs", WORKER)
    project.shell("node", "worker.mjs", env={"GREETING": "Sum up"})
    runs = runs_by("user_id", project)
    assert {name: run["status"] for name, run in runs.items()} == {
        "tides": "ok",
        "moons": "failed",
        "winds": "ok",
    }
    for name, run in runs.items():
        assert outline(run) == [("model", "gpt-4o-mini"), ("tool", "look"), ("approval", "publish")]
        assert (run["steps"][1]["input"], run["release"], run["gaps"]) == ({"name": name}, "7", [])
    failed = runs["moons"]["id"]
    project.edit("worker.mjs", "report.findings.length", "report.findings?.length")
    [verdict] = project.json("verify", failed, "--accept")
    assert (verdict["red"], verdict["verdict"]) == ("proved", "passed")


def test_one_conversation_gives_the_same_run_from_python_and_from_node(project, world, package):
    world.turns = [call("forecast", city="Tromsø"), say("Take a coat ☂")]
    project.write(
        "agent.py",
        """
        import json, os, urllib.request, otel_agent_replay as replay

        @replay.tool
        def forecast(city):
            return {"city": city, "degrees": 3.5}

        def ask(**more):
            body = json.dumps(dict(model="gpt-4o-mini", temperature=0.2, messages=messages, user="u-1", **more))
            key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
            request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), key)
            return urllib.request.urlopen(request).read()

        with replay.capture("python"):
            messages = [{"role": "user", "content": "Weather?"}]
            [asked] = json.loads(ask())["choices"][0]["message"]["tool_calls"]
            result = json.dumps(forecast(**json.loads(asked["function"]["arguments"])), ensure_ascii=False, separators=",:")
            messages += [{"role": "assistant", "tool_calls": [asked]}, {"role": "tool", "tool_call_id": asked["id"], "content": result}]
            ask(stream=True, stream_options={"include_usage": True})
        """,
    )
    project.write(
        "agent.cjs",
        """
        const { capture, tool } = require("otel-agent-replay");
        const forecast = tool("forecast", ({ city }) => ({ city, degrees: 3.5 }));

        capture("node", async () => {
          const client = new (require("openai").OpenAI)();
          const messages = [{ role: "user", content: "Weather?" }];
          const ask = { model: "gpt-4o-mini", temperature: 0.2, messages, user: "u-1" };
          const [asked] = (await client.chat.completions.create(ask)).choices[0].message.tool_calls;
          const result = JSON.stringify(forecast(JSON.parse(asked.function.arguments)));
          messages.push({ role: "assistant", tool_calls: [asked] }, { role: "tool", tool_call_id: asked.id, content: result });
          for await (const _ of await client.chat.completions.create({ ...ask, stream: true, stream_options: { include_usage: true } }));
        })();
        """,
    )
    project.shell("python", "agent.py")
    project.shell("node", "agent.cjs")
    runs = runs_by("agent", project)

    def comparable(run):
        call_id = run["steps"][0]["output"][0]["parts"][0]["id"]
        own = {"id", "trace_id", "agent", "host", "command", "started_at", "duration_ms"}
        steps = [
            {
                key: value
                for key, value in step.items()
                if key not in own | {"span_id", "call_site", "latency_ms"}
            }
            for step in run["steps"]
        ]
        kept = {key: value for key, value in run.items() if key not in own} | {"steps": steps}
        return json.loads(json.dumps(kept, default=str).replace(call_id, "CALL"))

    assert comparable(runs["node"]) == comparable(runs["python"])
    assert (runs["node"]["input_tokens"], runs["node"]["cost_usd"] > 0) == (200, True)
    assert runs["node"]["steps"][2]["output"][0]["parts"] == [{"type": "text", "content": "Take a coat ☂"}]


def in_node(package, expression, given):
    script = (
        f"const given = JSON.parse(require('fs').readFileSync(0)); console.log(JSON.stringify({expression}))"
    )
    done = subprocess.run(
        ["node", "-e", script], cwd=package, input=json.dumps(given), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_protocols_response_is_described_as_python_describes_it(package):
    whole = {"/models/m:generateContent": "gemini", "/model/m/converse": "bedrock.converse"}
    compacted = {"input_tokens": 5, "iterations": [{"type": "compaction", "input_tokens": 90}]}
    cases = [
        *RARE.values(),
        ("gemini", b'data: {"candidates": [{}]}\n\n{\n "error": {"message": "busy"}\n}\n'),
        ("anthropic.messages", json.dumps({"content": [], "usage": compacted}).encode()),
        ("ollama.chat", b'{"done": true, "prompt_eval_count": 9, "prompt_eval_cached_count": 4}'),
        *(
            ("anthropic.messages", json.dumps({"content": [], "stop_reason": reason}).encode())
            for reason in _STANDARD_REASONS
        ),
    ]
    for path, protocol in (STREAMS | whole).items():
        cases += [
            (protocol, body)
            for body in (b'{"error": {"message": "no"}}', b"<html>", b'{"usage": 3, "choices": [1]}')
        ]
        for streams in (False, True):
            for turn in (("Hello there", []), (None, [("call_1", "look", '{"a": 1}')])):
                body = answer(path, {"model": "m", "stream": streams}, *turn)[1]
                body = body if isinstance(body, bytes) else b"".join(body)
                cases += [(protocol, body), (protocol, body[: len(body) * 2 // 3], False)]

    def described(protocol, body, is_whole=True):
        reply = providers.by_name(protocol).parse_reply(body, "")
        reasons = [message["finish_reason"] for message in reply.messages if message["finish_reason"]]
        counts = reply.input_tokens, reply.cached_tokens, reply.cache_write_tokens, reply.output_tokens
        parts = [part for message in reply.messages for part in message["parts"]]
        asked = [[part["id"], part["name"], part["arguments"]] for part in parts if part.get("id")]
        return [
            asked if is_whole else None,
            reply.id,
            reply.model,
            reasons or None,
            *counts,
            *(["ModelError", reply.error] if reply.error else []),
        ]

    found = in_node(
        package,
        """given.map(([protocol, hex, isWhole = true]) => {
            const { attributes, asked } = require('./src/core/record/models').readResponse(protocol, Buffer.from(hex, 'hex'));
            return [isWhole ? asked.map(Object.values) : null, ...Object.values(attributes)];
        })""",
        [(protocol, body.hex(), *more) for protocol, body, *more in cases],
    )
    assert found == [described(*case) for case in cases]


def test_the_tables_are_pythons(package):
    hosts = [
        "api.x.ai",
        "a.openai.azure.com",
        "eu-aiplatform.googleapis.com",
        "bedrock-runtime.x.amazonaws.com",
        "own",
    ]
    body = {"max_completion_tokens": 5, "seed": 1, "generationConfig": {"topK": 3, "temperature": 0.5}}
    names, own_limits, release, asked = in_node(
        package,
        """[require('./src/core/record/names'), require('./src/core/config/limits'), require('./package.json').version,
        given.hosts.map((host) => require('./src/core/record/models').requestAttributes(
            {name: 'm', request: {url: `https://${host}/`, json: given.body}, details: {protocol: 'ollama.chat'}}))]""",
        {"hosts": hosts, "body": body},
    )
    assert names.pop("RELEASE") == release == __version__
    assert names.items() <= vars(attributes).items()
    del own_limits["LIBRARY_READS"]  # Node alone has it
    assert own_limits.items() <= vars(limits).items()
    ollama = providers.by_name("ollama.chat")
    assert [each["gen_ai.provider.name"] for each in asked] == [
        providers.provider_name(ollama, host) for host in hosts
    ]
    assert {(f"gen_ai.request.{name}", value) for name, value in sampling_settings(body).items()} < asked[
        0
    ].items()


def test_both_languages_say_whether_a_request_streams_and_how_many_answers_it_wants(package):
    cases = [
        ("openai.chat", "/stream/v1/chat/completions", {"n": 1}, [None, None]),
        ("openai.chat", "/v1/chat/completions", {"stream": True, "n": 3}, [True, 3]),
        ("ollama.chat", "/api/chat", {}, [True, None]),
        ("ollama.chat", "/api/chat", {"stream": False}, [None, None]),
        ("gemini", "/models/m:streamGenerateContent", {}, [True, None]),
        ("gemini", "/models/stream:generateContent", {"generationConfig": {"candidateCount": 2}}, [None, 2]),
        ("bedrock.converse", "/model/m/converse-stream", {}, [True, None]),
    ]
    requests = [(protocol, {"url": f"http://own{path}", "json": body}) for protocol, path, body, _ in cases]
    by_node = in_node(
        package,
        """given.map(([protocol, request]) =>
            require('./src/core/record/models').requestAttributes({name: 'm', request, details: {protocol}}))""",
        requests,
    )
    for (protocol, request), said, (*_, expected) in zip(requests, by_node, cases, strict=True):
        describe(providers.by_name(protocol), effect := Effect("http", "", request))
        for each in said, effect.attributes:
            assert [each.get("gen_ai.request.stream"), each.get("gen_ai.request.choice.count")] == expected


def test_a_run_in_an_encrypted_store_is_running_and_after_a_kill_keeps_its_steps(
    project, package, monkeypatch
):
    project.write(
        "agent.cjs",
        """
        const { capture, tool } = require("otel-agent-replay");
        const step = tool("step", (word) => word.toUpperCase());
        const wait = tool("wait", () => new Promise((done) => process.stdin.once("data", done) && console.log("waiting")));
        capture("quiet", () => step("unseen"), { failuresOnly: true })();
        capture("slow", async () => { step("marmalade"); await wait(); step("second"); await wait(); })();
        """,
    )
    monkeypatch.setenv("AGENT_REPLAY_KEY", key := encryption.new_key())
    env = project.env | KEYS | {"AGENT_REPLAY_KEY": key}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["node", "agent.cjs"], cwd=project.dir, env=env, **pipes) as agent:
        try:
            assert agent.stdout.readline() == b"waiting\n"
            assert b"marmalade" not in project.stored_bytes().lower()
            assert runs_by("agent", project)["slow"]["status"] == "running"
            agent.stdin.write(b"\n")
            assert agent.stdout.readline() == b"waiting\n"
        finally:
            agent.send_signal(signal.SIGKILL)
        os.waitid(os.P_PID, agent.pid, os.WEXITED | os.WNOWAIT)  # a zombie writes no more either
        run = runs_by("agent", project)["slow"]
    assert (run["status"], spool.list_files(project.home)) == ("unknown", [])
    assert [step["output"] for step in run["steps"][::2]] == ["MARMALADE", "SECOND"]
    assert [(step["name"], step["latency_ms"] is None) for step in run["steps"][1::2]] == [
        ("wait", False),
        ("wait", True),
    ]
    assert discarded(project) == ["quiet"]


@pytest.mark.parametrize(
    ("silence", "ending", "live"),
    [(5, "", True), (500, "", False), (5, '\n{"spool":1,"closed":true}\n', False)],
)
def test_a_writer_in_another_container_is_judged_by_its_file(tmp_path, silence, ending, live):
    path = tmp_path / "run.jsonl"
    path.write_text(
        '\n{"spool":1,"writer":{"pid":1,"started":"77","place":"0f3c9a1e pid:[4026532001]"}}\n' + ending
    )
    os.utime(path, (then := path.stat().st_mtime - silence, then))
    with spool.claim(str(path)) as file:
        assert file.live == live


def test_runs_reach_a_real_collector_whole(project, package, tmp_path):
    project.write(
        "agent.cjs",
        r"""
        const { capture, tool } = require("otel-agent-replay");
        const large = tool("large", () => "é😀\x7f\ud800 ".repeat(30_000));
        const body = JSON.stringify({ model: "m", messages: [], temperature: 0.00001, seed: -3 });
        capture("fine", () => 1, { failuresOnly: true })();
        capture("broken", async () => {
          await (await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, { method: "POST", body })).text();
          throw new RangeError(`${large().length} ✓`);
        })();
        """,
    )
    _, token = tokens.create(str(project.home), "ingest")
    with project.collector() as collector:
        own = {"AGENT_REPLAY_HOME": str(tmp_path / "own"), "AGENT_REPLAY_KEY": encryption.new_key()}
        env = own | {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_TOKEN": token}
        project.shell("node", "agent.cjs", env=env, code=1)
        eventually(lambda: not spool.list_files(tmp_path / "own"))
    run = runs_by("agent", project)["broken"]
    assert (run["fidelity"], run["gaps"], run["error"]["message"]) == ("exact", [], "180000 ✓")
    assert outline(run) == [("model", "m"), ("tool", "large")] and run["steps"][0]["output"]
    assert discarded(project) == ["fine"]


def test_a_fetch_that_the_app_wraps_is_recorded_where_a_replay_meets_it(project, package):
    project.write(
        "agent.cjs",
        """
        const { capture } = require("otel-agent-replay");
        const inner = fetch;
        globalThis.fetch = (url) => inner(url.replace("winds", "tides"));
        capture("ask", async () => console.log(await (await fetch(`${process.env.SERVICE_URL}/data/winds`)).text()))();
        """,
    )
    project.shell("node", "agent.cjs")
    assert project.json("replay", "last")["verdict"] == "reproduced"
