"use strict";
// Starts recording in a process that was not started by `agent-replay run`.

const { AgentReplayError, causeOf } = require("../core/config/errors.js");
const { Settings } = require("../core/config/index.js");
const { MIB, SPOOL_BYTES } = require("../core/config/limits.js");
const { remember } = require("../core/hooks/ambient/held_variables.js");
const { isRecordable, isSdkVariable } = require("../core/hooks/ambient/variables.js");
const { install, installEarly } = require("../core/hooks/install.js");
const { newTraceId } = require("../core/record/ids_and_time.js");
const { agentName } = require("../core/record/context.js");
const { redactorFor } = require("../core/record/index.js");
const { Process } = require("../core/record/process.js");
const { configuredKey } = require("../core/record/encryption.js");
const { Spool } = require("../core/record/spool.js");
const { withoutHooks, processSession, setProcessSession } = require("../core/session.js");
const { checkKeys, loadSettings } = require("./config_file.js");

/**
 * Finds possible variable names in source: `env.NAME`, a quoted word, or a destructuring of `process.env`.
 */
const VARIABLE_NAMES = /\benv\??\.(\w+)|["'`](\w{2,80})["'`]|\{([^{}]*)\}\s*=\s*(?:process\.)?env\b/g;
const MAX_NAMED_RUNS = 5;

let hasTried = false;
/** @type {import("./shipper/shipper.js").Shipper | undefined} */
let shipper;
const warned = new Set();

/**
 * Installs the HTTP hooks. Importing the package does nothing else: settings are read at the first captured
 * call, by which time the program has loaded its .env file.
 */
function prepare() {
  try {
    if (!processSession() && !isSwitchedOff()) installEarly();
  } catch {
    // The first captured call tries again, and reports the problem.
  }
}

/** Returns the process's session, starting one if the launcher has not. Null if nothing is being recorded. */
function hostSession() {
  if (!processSession() && !hasTried) {
    hasTried = true;
    try {
      withoutHooks(start);
    } catch (error) {
      if (process.env.AGENT_REPLAY_STRICT === "1") throw error;
      warn(`Nothing is being recorded. ${causeOf(error)}`);
    }
  }
  const session = processSession();
  return session?.ended ? null : session;
}

/** True if AGENT_REPLAY_DISABLED is on. The config file is not read, so this works even if it is broken. */
function isSwitchedOff() {
  return new Settings({ AGENT_REPLAY_DISABLED: process.env.AGENT_REPLAY_DISABLED }).switch("disabled");
}

/**
 * Reads the settings, opens the spool, installs the hooks, and starts the shipper if there is a collector.
 */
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
    onLoss: (/** @type {string} */ cause) =>
      warn(`A run could not be written to ${spool.home} (${cause}). Check its free space and permissions.`),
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
    require("./shipper/address.js").configuredServer(settings);
    shipper = new (require("./shipper/shipper.js").Shipper)(settings, folder);
  } catch (error) {
    warn(`Runs stay in the spool. ${causeOf(error)}`);
  }
}

/**
 * Records the environment variables that a source file names. The hooks do not see reads made outside a
 * captured call, so this records every variable that the program may have read.
 * @param {string} source @param {import("../core/session.js").Session} session
 */
function rememberVariables(source, session) {
  const named = new Set(
    [...source.matchAll(VARIABLE_NAMES)].flatMap((found) => found.slice(1).join(" ").split(/\W+/)),
  );
  for (const [name, value] of Object.entries(process.env)) {
    if (isRecordable(name) && (named.has(name) || isSdkVariable(name))) remember({ session }, name, value);
  }
}

/** Sends the spool to the collector now. Resolves to true if nothing is left to send. */
async function flush() {
  const outcome = await shipper?.flush();
  report(outcome);
  return !outcome?.problem;
}

/**
 * Warns about runs that were not sent, or were dropped.
 * @param {import("./shipper/shipper.js").Outcome} [outcome]
 */
function report({ problem, dropped = [] } = {}) {
  if (problem) warn(`Runs are waiting in the spool: ${problem}.`);
  if (!dropped.length) return;
  const more = dropped.length > MAX_NAMED_RUNS ? ` and ${dropped.length - MAX_NAMED_RUNS} more` : "";
  warn(
    `The spool outgrew ${SPOOL_BYTES / MIB} MiB while the collector took nothing, so the oldest runs were ` +
      `dropped: ${dropped.slice(0, MAX_NAMED_RUNS).join(", ")}${more}.`,
  );
}

/**
 * Prints each distinct warning once. It uses `console`, which tolerates a closed stderr, because
 * `process.emitWarning` is asynchronous and would print nothing at exit.
 * @param {string} sentence
 */
function warn(sentence) {
  if (!warned.has(sentence)) withoutHooks(() => console.error("agent-replay: %s", sentence));
  warned.add(sentence);
}

module.exports = { flush, hostSession, prepare };
