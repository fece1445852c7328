"use strict";
// The sender against loopback servers. tests/replay/node/test_sdk.py has it send to the real collector.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { test } = require("node:test");
const { gunzipSync } = require("node:zlib");
const { Spool, SpoolWriter } = require("../src/core/record/spool.js");
const { SpanLog, plainTracer } = require("../src/core/record/span_log.js");
const { Collector } = require("../src/sdk/shipper/collector.js");
const { Sender } = require("../src/sdk/shipper/sender.js");
const { scratch, server, spansIn, spoolFiles } = require("./support.js");

const PROTOBUF = { "content-type": "application/x-protobuf" };

async function setUp(t) {
  const home = scratch(t);
  const spool = new Spool(home, null, "node");
  const world = { home, received: [], answer: [200, PROTOBUF, ""] };
  const url = await server(t, (request, response) => {
    world.received.push(gunzipSync(request.body).toString("latin1"));
    response.writeHead(world.answer[0], world.answer[1]).end(world.answer[2]);
  });
  world.sender = () => new Sender(spool, new Collector({ url, token: "" }), process.pid);
  world.run = (digit, attributes = {}) => {
    const id = digit.repeat(32);
    const log = new SpanLog(id, new SpoolWriter(spool, id), plainTracer);
    return Object.assign(log, {
      root: log.start(`run-${digit}`, "", { "agent_replay.kind": "run", ...attributes }),
    });
  };
  return world;
}

function finish(log) {
  log.end(log.root, {});
  log.writer.close();
}

test("only an acknowledgement of every span removes a file", async (t) => {
  const world = await setUp(t);
  const sender = world.sender();
  finish(world.run("1"));
  for (const [answer, problem] of [
    [[200, { "content-type": "text/html" }, "Sign in"], /does not answer as a collector/],
    [[302, { location: "/elsewhere" }, ""], /HTTP 302/],
    [[401, PROTOBUF, ""], /AGENT_REPLAY_TOKEN/],
    [[503, PROTOBUF, ""], /overloaded/],
    [[200, PROTOBUF, Buffer.of(0x0a, 2, 0x08, 1)], /rejected 1 span/],
  ]) {
    world.answer = answer;
    assert.match(await sender.send(true), problem);
    assert.equal(spoolFiles(world.home).length, 1);
  }
  world.answer = [200, PROTOBUF, ""];
  assert.deepEqual([await sender.send(true), spoolFiles(world.home)], [undefined, []]);
});

test("a host goes before its run, and each stretch of a growing file goes once", async (t) => {
  const world = await setUp(t);
  const [sender, host] = [world.sender(), world.run("1")];
  host.instant("note", host.root.id, { said: "early" });
  finish(world.run("2", { "agent_replay.host": host.traceId }));
  await sender.send(false);
  host.instant("note", host.root.id, { said: "later" });
  await sender.send(true);
  assert.deepEqual(
    world.received.map((request) => request.match(/run-\d|early|later/g)),
    [["run-1", "early"], ["run-2"], ["later"]],
  );
});

test("a run that may yet be discarded stays here", async (t) => {
  const world = await setUp(t);
  fs.writeFileSync(`${world.run("1").writer.path}.tentative`, "");
  await world.sender().send(true);
  assert.deepEqual(world.received, []);
});

test("in a store that has readers, a file is sent once and left for them", async (t) => {
  const world = await setUp(t);
  fs.writeFileSync(`${world.home}/catalog.sqlite`, "");
  const run = world.run("1");
  finish(run);
  await world.sender().send(true);
  await world.sender().send(true);
  assert.deepEqual([world.received.length, fs.existsSync(run.writer.path)], [1, true]);
});

test("a full spool drops ended runs, each for a span that says so", async (t) => {
  const world = await setUp(t);
  const [sender, going] = [world.sender(), world.run("1")];
  finish(world.run("2", { bulk: "x".repeat(5000) }));
  world.answer = [503, {}, ""];
  await sender.send(true, 2000);
  const left = spansIn(world.home).filter((span) => span.trace !== going.traceId);
  assert.deepEqual([sender.dropped, fs.existsSync(going.writer.path)], [["rpl_222222222222"], true]);
  assert.deepEqual(left[0].attributes, { "agent_replay.kind": "run" });
  assert.match(left[1].attributes["agent_replay.gap"], /was dropped/);
});
