"use strict";
// The process that ships one agent's spool files. After the agent exits, it makes a last attempt and exits
// too.

const { writeSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { causeOf } = require("../../core/config/errors.js");
const { configuredKey } = require("../../core/record/encryption.js");
const { Spool } = require("../../core/record/spool.js");
const { loadSettings } = require("../config_file.js");
const { configuredServer } = require("./address.js");
const { Collector } = require("./collector.js");
const { Sender } = require("./sender.js");

const PASS_MS = 1000;
const RETRY_MS = 5000;
/** The time limit for the last attempt, so that shippers do not pile up behind a stalled collector. */
const LINGER_MS = 60_000;

process.title = "agent-replay-shipper";
const settings = loadSettings();
const collector = new Collector(configuredServer(settings));
const sender = new Sender(
  new Spool(settings.home(), configuredKey(settings), "node"),
  collector,
  Number(process.argv[2]),
);
/** @type {Promise<string | undefined>} */
let passes = Promise.resolve(undefined);

/** Queues a pass over the spool. Resolves to the reason why anything is left. @param {boolean} isEager */
function pass(isEager) {
  passes = passes
    .then(() => sender.send(isEager))
    .catch((error) => `the spool cannot be used (${causeOf(error)})`);
  return passes;
}

async function keepSending() {
  setTimeout(keepSending, (await pass(false)) ? RETRY_MS : PASS_MS);
}

/** Answers one flush request from the agent. @param {string} line */
async function flush(line) {
  const sending = pass(true);
  // Do not make the agent wait for a collector that is already known not to answer.
  const problem = collector.timeoutProblem() ?? (await sending);
  writeSync(1, `${JSON.stringify({ number: Number(line), problem, dropped: sender.dropped.splice(0) })}\n`);
}

async function finish() {
  setTimeout(() => process.exit(), LINGER_MS);
  sender.hasAgent = false;
  await pass(true);
  process.exit();
}

// A service manager signals every process in the unit, but the agent's last runs still have to be sent.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
createInterface({ input: process.stdin }).on("line", flush).on("close", finish).on("error", finish);
keepSending();
