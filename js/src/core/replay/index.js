"use strict";
// Starts replaying a Node process. It installs the guard and the file overlay, which sit beneath the hooks,
// and creates the session.

const { syncBuiltinESMExports } = require("node:module");
const { describe } = require("../record/context.js");
const { exemptNames } = require("../redact/harmless.js");
const { withoutHooks, shared } = require("../session.js");
const { Sources } = require("../sources.js");
const { Channel, stop } = require("./channel.js");
const { guardConnections, guardProcesses, guardWorkers } = require("./guard.js");
const { Jobs } = require("./jobs.js");
const { guardAddons } = require("./native_code.js");
const { Overlay } = require("./overlay.js");
const { guardPorts } = require("./ports.js");
const { watchFailure } = require("./probes.js");
const { Replayer } = require("./session.js");
const { supply } = require("./source_supplier.js");
const { Turns } = require("./turns.js");

/** @typedef {import("../session.js").Handover} Handover */

/**
 * Returns the process's replay session. A failure ends the process, which would otherwise run for real.
 * @param {Handover} handover
 */
function start(handover) {
  const scratch = String(handover.scratch);
  try {
    return withoutHooks(() => connect(handover, scratch));
  } catch (error) {
    return stop(
      scratch,
      `agent-replay failed while starting the replay in Node (${error}). Please report this.`,
    );
  }
}

/**
 * Connects to the Python helper, and installs everything that a replay needs.
 * @param {Handover} handover @param {string} scratch
 */
function connect(handover, scratch) {
  const channel = new Channel(scratch);
  const { traceId, recordedRoot, environment, watch, listsSources } = channel.ask("process", {
    handover,
    pid: process.pid,
    environment: process.env,
    context: describe(handover.root),
  });
  Object.assign(process.env, environment);
  exemptNames(process.env.AGENT_REPLAY_REDACT_EXEMPT?.match(/[^\s,]+/g) ?? []);
  const link = {
    channel,
    turns: new Turns(channel),
    jobs: new Jobs(channel),
    root: handover.root,
    recordedRoot,
  };
  const processReplayer = new Replayer(link, 0, traceId);

  /** @type {import("./guard.js").Refuse} */
  const refuse = (action, advice, canWait) => {
    const session = shared.scopes.getStore()?.session;
    (session instanceof Replayer && !session.live && !session.ended ? session : processReplayer).refuse(
      action,
      advice,
      canWait,
    );
  };
  supply(scratch);
  guardPorts(refuse, (advice, seconds) => channel.ask("listening", { advice, idle_seconds: seconds }));
  isolate(scratch, refuse, (given) => channel.ask("files", given));
  if (watch) watchFailure(channel, watch);
  channel.sendsStacks = Boolean(watch);
  if (listsSources) channel.sources = new Sources();

  return processReplayer;
}

/**
 * Guards a worker thread. Nothing in one is recorded, so its connections and processes are all stopped.
 * @param {Handover} handover
 */
function guardThread(handover) {
  const scratch = String(handover.scratch);
  /** @type {Channel | undefined} */
  let channel;
  /** @param {string} method @param {object} given */
  const ask = (method, given) => {
    if (!channel) {
      channel = new Channel(scratch);
      channel.ask("thread", { pid: process.pid });
    }
    return channel.ask(method, given);
  };
  /** @param {string} action */
  const refuse = (action) => ask("refuse", { action });
  guardPorts(refuse, () => {});
  isolate(scratch, refuse, (given) => ask("files", given));
}

/**
 * Blocks connections and child processes, and sends file writes to the overlay.
 * @param {string} scratch @param {import("./guard.js").Refuse} refuse @param {(given: object) => any} files
 */
function isolate(scratch, refuse, files) {
  guardConnections(refuse);
  guardProcesses(refuse);
  guardWorkers();
  guardAddons(scratch);
  new Overlay(scratch, files).install();
  syncBuiltinESMExports();
}

module.exports = { guardThread, start };
