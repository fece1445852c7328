"use strict";
// Starts recording in a process that was started by the launcher.

const { AgentReplayError, causeOf } = require("../config/errors.js");
const { handedConfig } = require("../config/handed_config.js");
const { Settings } = require("../config/index.js");
const { exemptNames } = require("../redact/harmless.js");
const { Redactor } = require("../redact/index.js");
const { personalPatterns } = require("../redact/user_patterns.js");
const { Session, withoutHooks } = require("../session.js");
const names = require("./names.js");
const { Process } = require("./process.js");
const { configuredKey } = require("./encryption.js");
const { Spool, SpoolWriter } = require("./spool.js");
const { SpanLog, plainTracer } = require("./span_log.js");

/**
 * Builds the redactor. Throws if a pattern is unusable, because the recording would then keep what the
 * pattern should remove.
 * @param {Settings} settings
 */
function redactorFor(settings) {
  exemptNames(settings.list("redact_exempt", /[\s,]+/));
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
 * Starts recording this process. If that fails, returns a session that has already ended, and adds a gap to
 * the run that says why.
 * @param {import("../session.js").Handover} handover @returns {Session}
 */
function start(handover) {
  return withoutHooks(() => {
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

/**
 * Writes a gap into the launcher's trace. Returns false if that fails too.
 * @param {Spool} spool @param {import("../session.js").Handover} handover @param {string} sentence
 */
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
