"use strict";
// Reads the responses whose tool calls are not those of plain functions.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { readResponse } = require("../src/core/record/models/index.js");

/** @param {string} protocol @param {object[]} events */
function read(protocol, ...events) {
  const body = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
  return readResponse(protocol, Buffer.from(body));
}

test("an interaction is read whole and streamed", () => {
  const call = { type: "function_call", id: "c1", name: "refund", arguments: { order: "A1" } };
  const usage = { total_input_tokens: 100, total_output_tokens: 10, total_thought_tokens: 5 };
  const interaction = { id: "i1", status: "requires_action", usage };
  const whole = read("gemini.interactions", { ...interaction, steps: [call] });
  const streamed = read(
    "gemini.interactions",
    { event_type: "step.start", index: 0, step: { ...call, arguments: {} } },
    { event_type: "step.delta", index: 0, delta: { type: "arguments_delta", arguments: '{"order":' } },
    { event_type: "step.delta", index: 0, delta: { type: "arguments_delta", arguments: '"A1"}' } },
    { event_type: "interaction.completed", interaction },
  );
  assert.deepEqual(streamed, whole);
  assert.deepEqual(whole.asked, [{ id: "c1", name: "refund", given: { order: "A1" } }]);
  assert.deepEqual(whole.attributes["gen_ai.response.finish_reasons"], ["tool_call"]);
  assert.equal(whole.attributes["gen_ai.usage.output_tokens"], 15);
});

test("a built-in tool's call is a tool call unless the provider runs it", () => {
  const call = { type: "shell_call", call_id: "c1", action: { commands: ["ls"] } };
  const local = read("openai.responses", { status: "completed", output: [call] });
  assert.deepEqual(local.asked, [{ id: "c1", name: "shell", given: call.action }]);
  assert.deepEqual(local.attributes["gen_ai.response.finish_reasons"], ["tool_call"]);
  const output = [{ ...call, environment: { type: "container_reference" } }];
  assert.deepEqual(read("openai.responses", { status: "completed", output }).asked, []);
});
