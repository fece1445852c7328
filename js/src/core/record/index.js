"use strict";
// Starts recording in a process that a launcher has handed its run to.

const { AgentReplayError, causeOf } = require("../config/errors.js");
const { handedConfig } = require("../config/handed_config.js");
const { Settings } = require("../config/index.js");
const { Redactor, personalPatterns } = require("../redact/index.js");
const { Session, aside } = require("../session.js");
const names = require("./names.js");
const { Process } = require("./process.js");
const { configuredKey } = require("./sealing.js");
const { Spool, SpoolWriter } = require("./spool.js");
const { SpanLog, plainTracer } = require("./tracing.js");

/** Throws if a pattern cannot be used, since recording would then store what it removes. @param {Settings} settings */
function redactorFor(settings) {
  const personal = settings.list("redact_personal", /,/);
  const own = settings.list("redact", /\r\n?|\n/);
  try {
    return new Redactor({ patterns: [...own, ...personalPatterns(personal)], env: settings.env });
  } catch (error) {
    const origin = settings.origin(error instanceof RangeError ? "redact_personal" : "redact");
    throw new AgentReplayError(`${origin} is not valid: ${causeOf(error)}`);
  }
}

/**
 * If it cannot record, the session has already ended, and the run gets a gap that says why.
 * @param {import("../session.js").Handover} handover @returns {Session}
 */
function start(handover) {
  return aside(() => {
    /** @type {Spool | undefined} */
    let spool;
    try {
      const settings = new Settings(
        process.env,
        handover.config ? handedConfig(handover.config, process.env) : undefined,
      );
      spool = new Spool(handover.home, configuredKey(settings), settings.isSet("server") ? "launcher" : "");
      const parts = { spool, redactor: redactorFor(settings), isStrict: settings.switch("strict") };
      const own = new Process(handover, parts);
      Object.assign(process.env, own.variables());
      return own.recorder;
    } catch (error) {
      if (process.env.AGENT_REPLAY_STRICT === "1" && !(error instanceof AgentReplayError)) throw error;
      const sentence = `A Node process was not recorded. ${causeOf(error)}`;
      if (!(spool && noteLoss(spool, handover, sentence)))
        process.stderr.write(`agent-replay: ${sentence}\n`);
      return Object.assign(new Session(), { ended: true });
    }
  });
}

/** @param {Spool} spool @param {import("../session.js").Handover} handover @param {string} sentence */
function noteLoss(spool, handover, sentence) {
  const log = new SpanLog(
    handover.trace_id,
    new SpoolWriter(spool, handover.trace_id, { joins: true }),
    plainTracer,
  );
  log.instant("note", handover.parent, { [names.GAP]: sentence, [names.BLOCKS_REPLAY]: true });
  log.writer.close();
  return !log.lost;
}

module.exports = { redactorFor, start };
