"use strict";
// Records one call of a captured function as a run of its own, inside a longer-lived process.

const { contained } = require("../session.js");
const { now } = require("./ids_and_time.js");
const names = require("./names.js");
const { Recorder } = require("./recorder.js");
const redaction = require("./redaction.js");
const { ignoreErrors } = require("./spool.js");

/** A run with its own trace, which refers to the host process's trace for source files and start-up reads. */
class HostedRecorder extends Recorder {
  sharesFiles = true;
  #agent;
  #entry;
  #span;

  /**
   * @param {import("./process.js").Process} owner @param {import("./span_log.js").SpanLog} log
   * @param {{entry: import("../session.js").Entry, labels: import("../session.js").Attributes,
   *   failuresOnly: boolean, ordinal: number}} job
   */
  constructor(owner, log, { entry, labels, failuresOnly, ordinal }) {
    super(owner, log, owner.recorder.redactor.child());
    const { redactor } = this;
    this.#agent = redactor.text(entry.name);
    this.keepsSuccess = !failuresOnly;
    const data = redaction.payload(redactor, entry.data);
    this.#entry = { kind: entry.kind, name: this.#agent, data, result: null };
    if (failuresOnly) log.writer.markTentative();
    else owner.keep();
    log.write({ trace: this.traceId, resource: owner.resource });
    this.#span = log.start(`invoke_agent ${this.#agent}`, "", {
      [names.KIND]: "run",
      [names.FORMAT]: names.VERSION,
      [names.HOST]: owner.recorder.traceId,
      [names.HOST_SCOPE]: owner.recorder.scopeId,
      [names.COMMAND]: owner.command,
      [names.ORDINAL]: ordinal,
      [names.ENTRY]: JSON.stringify(this.#entry),
      "gen_ai.operation.name": "invoke_agent",
      "gen_ai.agent.name": this.#agent,
      ...redaction.attributes(redactor, labels),
    });
    this.scopeId = this.#span.id;
  }

  /** Ends the run. An `exitCode` means that the captured call ended the process. @type {Recorder["end"]} */
  end(error, { exitCode = 0, returned } = {}) {
    if (this.ended) return;
    contained(this, "ending a run", () => {
      const hasFailed = error !== undefined || exitCode !== 0 || this.declaredFailure;
      const isKept = hasFailed || this.keepsSuccess;
      if (isKept) this.process.afterKeptRun(hasFailed);
      const failure = exitCode ? `exit code ${exitCode}` : undefined;
      const result = returned === undefined ? null : { returned: this.redactor.value(returned) };
      const ending = result && { [names.ENTRY]: JSON.stringify({ ...this.#entry, result }) };
      this.close(this.#span, error, { "error.type": failure && "ExitCode", ...ending }, failure);
      const root = { trace: this.traceId, span: this.scopeId, start: this.#span.start, end: now() };
      if (!isKept) ignoreErrors(() => this.log.writer.discard(root, this.#agent));
    });
    this.#release();
  }

  /** Called if the process exits first. The run is kept as unfinished, like one that was killed. */
  abandon() {
    contained(this, "ending a run", () => {
      this.process.keep();
      this.settle();
    });
    this.#release();
  }

  #release() {
    this.ended = true;
    contained(this, "ending a run", () => {
      this.process.removeHosted(this, this.log.lost);
      ignoreErrors(() => this.log.writer.keep());
      ignoreErrors(() => this.log.writer.close());
    });
  }
}

module.exports = { HostedRecorder };
