"use strict";
// Records one Node process, from its first line to its exit.

const { causeOf } = require("../config/errors.js");
const { MIB, SOURCE_BYTES } = require("../config/limits.js");
const { Session, contained, shared } = require("../session.js");
const { Sources } = require("../sources.js");
const { newTraceId, now } = require("./ids_and_time.js");
const context = require("./context.js");
const { HostedRecorder } = require("./hosted.js");
const names = require("./names.js");
const { Recorder } = require("./recorder.js");
const { SpoolWriter, ignoreErrors } = require("./spool.js");
const { SpanLog, plainTracer } = require("./span_log.js");

/** @typedef {import("../session.js").Handover} Handover */

/** Searching for new source files blocks the process, so a burst of failures shares one search. */
const SEARCH_PAUSE_NS = 5_000_000_000n;

/** Owns the process's span, its recorder, and the runs of the captured calls that it hosts. */
class Process {
  /** @type {Set<HostedRecorder>} */
  #hosted = new Set();
  #sources = new Sources();
  #sourcesSearchedAt = 0n;
  #startedRuns = 0;
  #keptRuns = 0;
  #root;
  #span;
  #tracer;
  #spool;
  #listener;

  /**
   * Without `handover.parent` there is no launcher. The process's trace is then not a run itself. It holds
   * what the runs of `capture()` have in common, and is deleted if none of them is kept.
   * @param {Handover} handover
   * @param {{spool: import("./spool.js").Spool, redactor: import("../redact/index.js").Redactor,
   *   isStrict: boolean, tracer?: import("./span_log.js").Tracer, listener?: Listener}} parts
   */
  constructor(handover, { spool, redactor, isStrict, tracer = plainTracer, listener = {} }) {
    this.handover = handover;
    this.isStrict = isStrict;
    this.isStandalone = !handover.parent;
    this.isKept = !this.isStandalone && !handover.failures_only;
    this.#tracer = tracer;
    this.#spool = spool;
    this.#listener = listener;
    this.command = context.command(redactor);
    this.resource = context.resource(handover.agent, handover.root, redactor);
    spool.reserve();
    const writer = new SpoolWriter(spool, handover.trace_id, { joins: !this.isStandalone });
    const log = new SpanLog(handover.trace_id, writer, tracer);
    this.recorder = new Recorder(this, log, redactor);
    this.#root = this.isStandalone ? this.#startRoot(log) : null;
    const parent = this.#root?.id ?? handover.parent;
    this.#span = log.start("node", parent, {
      [names.KIND]: "interpreter",
      [names.CONTEXT]: JSON.stringify(context.describe(handover.root, redactor)),
      "process.pid": process.pid,
    });
    this.recorder.scopeId = this.#span.id;
    this.handover = { ...handover, parent: this.#span.id, grandparent: parent, pid: process.pid };
  }

  /** @param {SpanLog} log @returns {import("./span_log.js").Span} */
  #startRoot(log) {
    log.writer.markTentative();
    log.write({ trace: log.traceId, resource: this.resource });
    return log.start(`invoke_agent ${this.handover.agent}`, "", {
      [names.KIND]: "run",
      [names.FORMAT]: names.VERSION,
      [names.COMMAND]: this.command,
      [names.CONTEXT_ONLY]: true,
      "gen_ai.agent.name": this.handover.agent,
    });
  }

  /**
   * Returns the environment variables that make a child process join the recording.
   * @param {Partial<Handover>} [changes] @returns {Record<string, string>}
   */
  variables(changes) {
    return this.isStandalone
      ? {}
      : { AGENT_REPLAY_SESSION: JSON.stringify({ ...this.handover, ...changes }) };
  }

  /**
   * Starts the run of one captured call. If that fails, returns a session that records nothing.
   * @param {import("../session.js").Entry} entry @param {import("../session.js").Attributes} labels
   * @param {boolean} failuresOnly @returns {Session}
   */
  host(entry, labels, failuresOnly) {
    const run = contained(this.recorder, "starting a run", () => {
      this.beforeEffect();
      this.recorder.flush();
      const traceId = newTraceId();
      const log = new SpanLog(traceId, new SpoolWriter(this.#spool, traceId, { shares: true }), this.#tracer);
      this.#startedRuns += 1;
      const only = failuresOnly || Boolean(this.handover.failures_only);
      return new HostedRecorder(this, log, { entry, labels, failuresOnly: only, ordinal: this.#startedRuns });
    });
    if (run) this.#hosted.add(run);
    return run ?? new Session();
  }

  /**
   * Forgets a hosted run that has ended. `lost` is the error that kept its last record from being written.
   * @param {HostedRecorder} run @param {unknown} lost
   */
  removeHosted(run, lost) {
    this.#hosted.delete(run);
    const error = lost ?? this.recorder.log.lost;
    if (error) this.#listener.onLoss?.(causeOf(error));
  }

  /** Keeps this process's trace, because a hosted run that is being kept cannot be replayed without it. */
  keep() {
    if (!this.isKept) ignoreErrors(() => this.recorder.log.writer.keep());
    this.isKept = true;
  }

  /** Copies the source files before the first effect. */
  beforeEffect() {
    this.recorder.state.hasStepped = true;
    if (!this.#sourcesSearchedAt) this.#snapshotSources();
  }

  /**
   * Searches for late imports after a failure, and after the 1st, 10th, 100th... kept run.
   * @param {boolean} hasFailed
   */
  afterKeptRun(hasFailed) {
    this.keep();
    this.#keptRuns += 1;
    const isDue = hasFailed && now() - this.#sourcesSearchedAt > SEARCH_PAUSE_NS;
    if (isDue || Number.isInteger(Math.log10(this.#keptRuns))) this.#snapshotSources();
    this.recorder.flush();
  }

  #snapshotSources() {
    const { recorder } = this;
    this.#sourcesSearchedAt = now();
    for (const found of contained(recorder, "copying source files", () => this.#sources.findNew()) ?? []) {
      const path = context.relative(found.path, recorder.root);
      if (found.text === null) {
        recorder.gap(
          `${path} is larger than ${SOURCE_BYTES / MIB} MiB and was not copied, so a replay does not notice ` +
            "edits to it. If you edit a tool there, replay with --run-tool NAME.",
        );
        continue;
      }
      const source = JSON.stringify({ path, text: recorder.redactor.source(found.text) });
      recorder.log.instant("source", recorder.scopeId, { [names.SOURCE]: source });
      this.#listener.onSource?.(found.text, recorder);
    }
  }

  /**
   * Ends the hosted runs and the process's span at exit. `error` is the uncaught error, if any.
   * @param {unknown} error @param {number} [exitCode]
   */
  finish(error, exitCode = 0) {
    const { recorder } = this;
    if (recorder.ended) return;
    // An exit listener runs in the scope of the code that threw or called process.exit.
    const exitingRun = shared.scopes.getStore()?.session;
    for (const run of [...this.#hosted]) {
      if (run === exitingRun) run.end(error, { exitCode });
      else run.abandon();
    }
    contained(recorder, "ending the recording", () => {
      if (recorder.declaredFailure) this.keep();
      if (this.isKept || !this.isStandalone) this.#snapshotSources();
      recorder.close(this.#span, error, {});
      const failure = exitCode ? `exit code ${exitCode}` : undefined;
      const ending = { "process.exit.code": exitCode, "error.type": failure && "ExitCode" };
      if (this.#root) recorder.log.end(this.#root, ending, { error: failure });
      ignoreErrors(() => this.#spool.closeCounts());
      ignoreErrors(() =>
        this.isStandalone && !this.isKept ? recorder.log.writer.erase() : recorder.log.writer.close(),
      );
    });
    recorder.ended = true;
    contained(recorder, "sending the recording", () => this.#listener.onExit?.());
  }
}

/**
 * Callbacks for a process without a launcher, which has to do the launcher's work itself.
 * @typedef {object} Listener
 * @property {(text: string, recorder: Recorder) => void} [onSource] One of the user's files has been copied.
 * @property {(cause: string) => void} [onLoss] The end of a run could not be written.
 * @property {() => void} [onExit] Everything has been written.
 */

module.exports = { Process };
