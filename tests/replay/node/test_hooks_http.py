"""An agent prints the same alone, recorded and replayed."""

import gzip
import threading

import pytest
from support.project import free_port, outline
from support.world import say


@pytest.fixture
def service(project, world):
    """Routes for each way that a response can go."""
    released = threading.Semaphore(0)

    def paced():
        for piece in b"one", b"two", b"three":
            yield piece
            released.acquire(timeout=30)  # so an agent that is not given each chunk as it comes hangs

    def held(handler):
        handler.stream(chunk for chunk in [b"first", None] if chunk or handler.rfile.read(1))

    def cut(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\npart")
        released.acquire(timeout=30)
        handler.close_connection = True

    def packed(handler):
        content = gzip.compress(b'{"packed": "%s"}' % (b"yes " * 50))
        handler.send(200, content, headers={"content-encoding": "gzip"})

    world.routes |= {
        "/paced": lambda handler: handler.stream(paced()),
        "/next": lambda handler: (handler.send(204, b""), released.release()),
        "/held": held,
        "/silent": lambda handler: handler.rfile.read(1),
        "/cut": cut,
        "/packed": packed,
        "/moved": lambda handler: handler.send(302, b"", headers={"location": "/data/tides"}),
        "/size": lambda handler: handler.send_json(
            200, [len(handler.received.raw), "content-length" in handler.received.headers]
        ),
        "/large": lambda handler: handler.send(200, bytes(range(256)) * 2000),
    }
    project.env["NOWHERE"] = f"http://127.0.0.1:{free_port()}"


def same_three_ways(project, source, code=0):
    project.write("agent.mjs", "const { SERVICE_URL: url, NOWHERE } = process.env;\n", source)
    alone = project.shell("node", "agent.mjs", code=code)
    run = project.record("--", "node", "agent.mjs", code=code)
    assert run["stdout"] == alone.stdout
    assert run["stderr"][: len(alone.stderr)] == alone.stderr
    assert run["gaps"] == []
    project.reproduces(run)
    return run


def test_fetch(project, service):
    run = same_three_ways(
        project,
        """
        const text = (bytes) => Buffer.from(bytes).toString();
        const failure = (error) => console.log(error.name, error.message, error.cause?.code, error instanceof TypeError);

        const moved = await fetch(new URL("/moved#part", url));
        const copy = moved.clone();
        console.log(moved instanceof Response, moved.status, moved.statusText, moved.ok, moved.type, moved.redirected);
        console.log(copy.url, await copy.text(), moved.bodyUsed, await moved.json(), moved.bodyUsed, Object.keys(moved));
        console.log((await fetch(`${url}/moved`, { redirect: "manual" })).headers.get("location"));
        console.log(await (await fetch(`${url}/packed`)).json());
        console.log((await fetch(`${url}/data/tides`, { method: "head" })).body);
        console.log((await fetch(`${url}/data/none`)).status);
        console.log((await (await fetch(`${url}/large`)).blob()).size);

        for await (const chunk of (await fetch(`${url}/paced`)).body) {
          console.log(text(chunk));
          await fetch(`${url}/next`);
        }
        for await (const chunk of (await fetch(`${url}/held`)).body) {
          console.log("closing after", text(chunk));
          break;
        }
        const stopper = new AbortController();
        const reader = (await fetch(`${url}/held`, { signal: stopper.signal })).body.getReader({ mode: "byob" });
        console.log(text((await reader.read(new Uint8Array(64))).value));
        setTimeout(() => stopper.abort(), 10);
        await reader.read(new Uint8Array(64)).catch(failure);
        await fetch(`${url}/silent`, { signal: AbortSignal.timeout(50) }).catch(failure);
        const cut = (await fetch(`${url}/cut`)).body.getReader();
        console.log(text((await cut.read()).value));
        await fetch(`${url}/next`);
        await cut.read().catch(failure);

        const form = new FormData();
        form.append("file", new Blob([new Uint8Array([0, 255])]), "a.bin");
        const stream = ReadableStream.from([Buffer.from("ab"), Buffer.from("c")]);
        for (const body of [form, new URLSearchParams("a=é"), new Uint8Array(3), stream]) {
          console.log(await (await fetch(`${url}/size`, { method: "POST", body, duplex: "half" })).json());
        }
        const request = new Request(`${url}/size`, { method: "PUT", body: '{"a": 1}' });
        console.log(await (await fetch(request)).json(), request.bodyUsed);
        await fetch(request).catch(failure);
        await fetch("no url").catch(failure);
        console.log(await (await fetch("data:,inline")).text());
        await fetch(NOWHERE);
        """,
        code=1,
    )
    assert (run["error"]["type"], run["error"]["step"]) == ("TypeError", len(run["steps"]))
    assert "ECONNREFUSED" in run["error"]["traceback"] and run["root_cause"] is None
    project.edit("agent.mjs", "[0, 255]", "[0, 254]")
    assert project.diverges(run)["path"].startswith("body")


def test_node_http(project, service):
    run = same_three_ways(
        project,
        """
        import { once } from "node:events";
        import { get, request } from "node:http";
        import { text } from "node:stream/consumers";
        import { createGunzip } from "node:zlib";
        const open = async (path, options = {}) => (await once(get(url + path, options), "response"))[0];
        const failure = (error) => console.log(error.name, error.message, error.code);

        const plain = await open("/data/tides");
        console.log(plain.statusCode, plain.statusMessage, plain.httpVersion, plain.headers["content-length"], await text(plain));
        console.log(await text((await open("/packed")).pipe(createGunzip())));
        console.log((await text(await open("/large"))).length);
        for await (const chunk of await open("/paced")) {
          console.log(String(chunk));
          await once(get(`${url}/next`), "close");
        }
        for await (const chunk of await open("/held")) {
          console.log("closing after", String(chunk));
          break;
        }
        const cut = await open("/cut");
        cut.on("data", () => get(`${url}/next`));
        await once(cut, "end").catch(failure);
        const slow = get(`${url}/silent`, { timeout: 50 }).on("timeout", () => slow.destroy(new Error("too slow")));
        await once(slow, "response").catch(failure);
        await open("/silent", { signal: AbortSignal.timeout(50) }).catch(failure);

        const { hostname, port } = new URL(url);
        const post = request({ hostname, port, path: "/size", method: "POST" });
        post.write('{"a":');
        post.end("317d", "hex");
        console.log(await text((await once(post, "response"))[0]));
        get(NOWHERE);
        """,
        code=1,
    )
    assert (run["error"]["message"][:20], run["error"]["step"]) == ("connect ECONNREFUSED", len(run["steps"]))
    assert run["steps"][-2]["input"]["body"] == {"a": 1}


def test_the_real_sdks_with_streams_retries_and_other_telemetry(project, world, packages):
    world.turns, world.failures, world.gzip = [say("Hello there {nonce}")], [429], True
    project.write(
        "agent.mjs",
        """
        import Anthropic from "@anthropic-ai/sdk";
        import OpenAI from "openai";
        const [openai, anthropic] = [new OpenAI(), new Anthropic()];
        const ask = { model: "gpt-4o-mini", messages: [{ role: "user", content: "Hi" }] };
        console.log((await openai.chat.completions.create(ask)).choices[0].message.content);
        for await (const chunk of await openai.chat.completions.create({ ...ask, stream: true })) {
          console.log(chunk.id);
          break;
        }
        console.log((await openai.responses.create({ model: "gpt-4o", input: "Hi" })).output_text);
        console.log(await anthropic.messages.stream({ ...ask, model: "claude", max_tokens: 9 }).finalText());
        const headers = { "user-agent": "OTel-OTLP-Exporter-JavaScript/0.200.0" };
        console.log((await fetch(`${process.env.SERVICE_URL}/v1/traces`, { method: "POST", headers, body: `${process.pid}` })).ok);
        const astray = new OpenAI({ baseURL: `${process.env.SERVICE_URL}/none` });
        await astray.models.list();
        """,
    )
    run = project.record("--", "node", "agent.mjs", code=1)
    models = [("model", name) for name in ("gpt-4o-mini", "gpt-4o-mini", "gpt-4o", "claude")]
    assert outline(run)[:-1] == models
    assert len(world.received("/v1/chat")) == 3 and len(world.received("/v1/traces")) == 1
    assert (run["agent"], run["error"]["type"], run["gaps"]) == ("agent", "NotFoundError", [])
    assert b"Zq7Zq7" not in project.stored_bytes()
    project.reproduces(run, env={"OPENAI_BASE_URL": "", "ANTHROPIC_BASE_URL": ""})
