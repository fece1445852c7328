"use strict";
// The process that ships one agent's spool files. It ends once the agent has, after a last attempt.

const { writeSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { causeOf } = require("../../core/config/errors.js");
const { configuredKey } = require("../../core/record/sealing.js");
const { Spool } = require("../../core/record/spool.js");
const { loadSettings } = require("../config_file.js");
const { configuredServer } = require("./address.js");
const { Collector } = require("./collector.js");
const { Sender } = require("./sender.js");

const PASS_MS = 1000;
const RETRY_MS = 5000;
/** Senders must not pile up behind a stalled collector. */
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

/** One at a time. Says why something is left, if it is. @param {boolean} isEager */
function pass(isEager) {
  passes = passes
    .then(() => sender.send(isEager))
    .catch((error) => `the spool cannot be used (${causeOf(error)})`);
  return passes;
}

async function keepSending() {
  setTimeout(keepSending, (await pass(false)) ? RETRY_MS : PASS_MS);
}

/** @param {string} line */
async function flush(line) {
  const sending = pass(true);
  // Nobody is kept waiting for a collector that is already known not to answer.
  const problem = collector.silence() ?? (await sending);
  writeSync(1, `${JSON.stringify({ number: Number(line), problem, dropped: sender.dropped.splice(0) })}\n`);
}

async function finish() {
  setTimeout(() => process.exit(), LINGER_MS);
  sender.hasAgent = false;
  await pass(true);
  process.exit();
}

// A service manager signals every process of the unit, and the agent's last runs are still to be sent.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
createInterface({ input: process.stdin }).on("line", flush).on("close", finish).on("error", finish);
keepSending();
