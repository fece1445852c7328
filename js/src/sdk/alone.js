"use strict";
// Starts recording in a process that no launcher has started.

const { AgentReplayError, causeOf } = require("../core/config/errors.js");
const { Settings } = require("../core/config/index.js");
const { MIB, SPOOL_BYTES } = require("../core/config/limits.js");
const variables = require("../core/hooks/ambient/variables.js");
const { install, installEarly } = require("../core/hooks/install.js");
const { newTraceId } = require("../core/record/basics.js");
const { agentName } = require("../core/record/context.js");
const { redactorFor } = require("../core/record/index.js");
const { Process } = require("../core/record/process.js");
const { configuredKey } = require("../core/record/sealing.js");
const { Spool } = require("../core/record/spool.js");
const { aside, processSession, setProcessSession } = require("../core/session.js");
const { checkKeys, loadSettings } = require("./config_file.js");

/** `env.NAME`, a quoted name, and names that are destructured from `process.env`. */
const NAMED = /\benv\??\.(\w+)|["'`](\w{2,80})["'`]|\{([^{}]*)\}\s*=\s*(?:process\.)?env\b/g;
const MOST_NAMED_RUNS = 5;

let hasTried = false;
/** @type {import("./shipping/shipper.js").Shipper | undefined} */
let shipper;
const warned = new Set();

/** Importing the package does only this. Settings are read at the first call, once a .env file is loaded. */
function prepare() {
  try {
    if (!processSession() && !isSwitchedOff()) installEarly();
  } catch {
    // The first captured call tries again, and says what is wrong.
  }
}

/** The process's session, which is started now if no launcher has done so. Null if nothing is recorded. */
function hostSession() {
  if (!processSession() && !hasTried) {
    hasTried = true;
    try {
      aside(start);
    } catch (error) {
      if (process.env.AGENT_REPLAY_STRICT === "1") throw error;
      warn(`Nothing is being recorded. ${causeOf(error)}`);
    }
  }
  const session = processSession();
  return session?.ended ? null : session;
}

/** By the variable, which must work even if the config file is broken. */
function isSwitchedOff() {
  return new Settings({ AGENT_REPLAY_DISABLED: process.env.AGENT_REPLAY_DISABLED }).switch("disabled");
}

function start() {
  if (isSwitchedOff()) return;
  const settings = loadSettings();
  if (settings.switch("disabled")) return;
  checkKeys(settings);
  const isShipping = Boolean(settings.text("server"));
  const spool = new Spool(settings.home(), configuredKey(settings), isShipping ? "node" : "");
  const parts = { spool, redactor: redactorFor(settings), isStrict: settings.switch("strict") };
  try {
    spool.prepare();
  } catch (error) {
    if (error instanceof AgentReplayError) throw error;
    throw new AgentReplayError(
      `${spool.home} cannot be written (${causeOf(error)}). Set AGENT_REPLAY_HOME to a folder that can.`,
    );
  }
  const handover = {
    home: spool.home,
    trace_id: newTraceId(),
    parent: "",
    root: settings.cwd,
    agent: agentName(),
  };
  const listener = {
    onSource: rememberVariables,
    onLoss: (/** @type {string} */ cause) => warn(`A run could not be written to ${spool.home} (${cause}).`),
    onExit: () => report(shipper?.flushSync()),
  };
  const { recorder } = new Process(handover, {
    ...parts,
    tracer: require("./tracer.js").sdkTracer(),
    listener,
  });
  setProcessSession(recorder, { everywhere: false });
  install();
  if (isShipping) startShipping(settings, spool.folder);
}

/** @param {Settings} settings @param {string} folder */
function startShipping(settings, folder) {
  try {
    require("./shipping/address.js").configuredServer(settings);
    shipper = new (require("./shipping/shipper.js").Shipper)(settings, folder);
  } catch (error) {
    warn(`Runs stay in the spool. ${causeOf(error)}`);
  }
}

/**
 * What the program read outside its runs was not seen, so this keeps all that it may have read.
 * @param {string} source @param {import("../core/session.js").Session} session
 */
function rememberVariables(source, session) {
  const named = new Set(
    [...source.matchAll(NAMED)].flatMap((found) => found.slice(1).join(" ").split(/\W+/)),
  );
  for (const [name, value] of Object.entries(process.env)) {
    if (variables.isRecordable(name) && (named.has(name) || variables.sdksRead(name))) {
      variables.remember({ session }, name, value);
    }
  }
}

/** Resolves to whether nothing is left to send. */
async function flush() {
  const outcome = await shipper?.flush();
  report(outcome);
  return !outcome?.problem;
}

/** @param {import("./shipping/shipper.js").Outcome} [outcome] */
function report({ problem, dropped = [] } = {}) {
  if (problem) warn(`Runs are waiting in the spool: ${problem}.`);
  if (!dropped.length) return;
  const more = dropped.length > MOST_NAMED_RUNS ? ` and ${dropped.length - MOST_NAMED_RUNS} more` : "";
  warn(
    `The spool outgrew ${SPOOL_BYTES / MIB} MiB while the collector took nothing, so the oldest runs were ` +
      `dropped: ${dropped.slice(0, MOST_NAMED_RUNS).join(", ")}${more}.`,
  );
}

/** Once each. `process.emitWarning` would be too late at exit, and `console` ignores a closed stderr. @param {string} sentence */
function warn(sentence) {
  if (!warned.has(sentence)) aside(() => console.error("agent-replay: %s", sentence));
  warned.add(sentence);
}

module.exports = { flush, hostSession, prepare };
