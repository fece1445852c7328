"use strict";
// The session that replays one run. It forwards everything to the Python helper, which makes the decisions.

const { finishOutput } = require("../hooks/stdout_log.js");
const { site, userStack } = require("../hooks/callers.js");
const { MISSING, Session, withoutHooks, shared } = require("../session.js");
const { ReplayedCall, describeThrown } = require("./call.js");
const { packed } = require("./channel.js");

/** @typedef {import("../session.js").Scope} Scope */
/**
 * What all the runs in a process share.
 * @typedef {object} Link
 * @property {import("./channel.js").Channel} channel
 * @property {import("./turns.js").Turns} turns
 * @property {import("./jobs.js").Jobs} jobs
 * @property {string} root
 * @property {string} recordedRoot
 */

class Replayer extends Session {
  #link;
  #run;

  /**
   * `run` is the helper's number for the run, and 0 for the process's own.
   * @param {Link} link @param {number} run @param {string} traceId
   */
  constructor(link, run, traceId) {
    super();
    this.#link = link;
    this.#run = run;
    this.live = false;
    this.channel = link.channel;
    this.turns = link.turns;
    this.root = link.root;
    this.traceId = traceId;
  }

  /**
   * Returns a live session of the same run, for a tool that --allow-tool names. Its effects are performed and
   * recorded.
   */
  asLive() {
    return Object.assign(new Replayer(this.#link, this.#run, this.traceId), {
      live: true,
      state: this.state,
    });
  }

  masks() {
    /** @param {string} text */
    const redact = (text) => this.channel.ask("redact", { scope: this.#describeScope(), text });
    return { redact, folders: [this.root, this.#link.recordedRoot] };
  }

  /**
   * Describes a scope for the helper.
   * @param {Scope | null | undefined} [scope] @param {import("../session.js").Site | null} [at]
   */
  #describeScope(scope, at) {
    const parent = scope?.parent instanceof ReplayedCall ? scope.parent.id : null;
    return { run: this.#run, live: this.live, parent, tool: scope?.tool?.name, site: at };
  }

  /** @param {Scope} scope @param {import("../session.js").Effect} effect */
  begin(scope, effect) {
    const sent = effect.sent && { headers: effect.sent.headers, body: packed(Buffer.from(effect.sent.body)) };
    const given = { scope: this.#describeScope(scope, effect.site), effect: { ...effect, sent } };
    const stack = this.channel.sendsStacks ? withoutHooks(userStack) : [];
    this.state.hasStepped = true;
    return new ReplayedCall(this, this.channel.ask("begin", { ...given, stack }));
  }

  /** @param {Scope} scope @param {string} kind @param {string} key */
  recall(scope, kind, key) {
    const found = this.live
      ? []
      : this.channel.ask("recall", { scope: this.#describeScope(scope), kind, key });
    return found.length ? found[0] : MISSING;
  }

  /** @param {Scope} scope @param {string} kind @param {string} key @param {any} value */
  remember(scope, kind, key, value) {
    this.channel.tell("remember", { scope: this.#describeScope(scope), kind, key, value: packed(value) });
  }

  /** @type {Session["fileChanged"]} */
  fileChanged(scope, { isOpen, ...event }) {
    this.channel.tell("file_changed", { scope: this.#describeScope(scope), ...event, is_open: isOpen });
  }

  /** @param {number} seconds @param {{byUser: boolean}} options */
  pause(seconds, { byUser }) {
    if (this.live) return seconds;
    const scope = this.#describeScope(shared.scopes.getStore());
    const given = this.channel.ask("pause", { scope, seconds, by_user: byUser });
    return typeof given === "number" ? given : seconds;
  }

  /** Ends the replay, unless the action `canWait` and is outside the captured call that is being replayed. */
  refuse(
    /** @type {string} */ action,
    /** @type {string | undefined} */ advice = undefined,
    canWait = false,
  ) {
    if (this.live) return;
    const scope = this.#describeScope(
      shared.scopes.getStore(),
      withoutHooks(() => site(this.root)),
    );
    this.channel.ask("refuse", { scope, action, advice: advice ?? null, can_wait: canWait });
  }

  /** @param {Scope} scope @param {Record<string, any>} request */
  isNextQuery(scope, request) {
    return this.channel.ask("is_next_query", { scope: this.#describeScope(scope), request });
  }

  /** @param {string} file @param {string} action */
  refuseToLose(file, action) {
    if (this.channel.ask("would_lose", { scope: this.#describeScope(), path: file })) this.refuse(action);
  }

  /** @param {{name: string}} tool */
  hasChanged({ name }) {
    return !this.live && this.channel.ask("has_changed", { name });
  }

  /** @param {import("../session.js").Attributes} attributes */
  note(attributes) {
    this.channel.tell("note", { scope: this.#describeScope(), attributes });
  }

  /** @param {string} sentence */
  gap(sentence, { blocksReplay = false } = {}) {
    this.channel.tell("gap", { scope: this.#describeScope(), sentence, blocks_replay: blocksReplay });
  }

  /**
   * Ends the replay, because continuing could reach a live service.
   * @param {string} doing @param {unknown} error
   */
  fault(doing, error) {
    this.channel.ask("fault", { doing, problem: String(error) });
  }

  /** @param {string} name @param {string} value */
  learnHeader(name, value) {
    this.channel.tell("learn_header", { scope: this.#describeScope(), name, value });
  }

  /**
   * Registers a captured function, which the helper may ask to have called.
   * @param {string} name @param {() => unknown} start
   */
  offer(name, start) {
    this.#link.jobs.offer(name, start);
  }

  /**
   * Starts a captured call's run. If it is the call being replayed, the recorded arguments replace
   * `entry.data`.
   * @param {import("../session.js").Entry} entry @param {import("../session.js").Attributes} labels
   */
  enter(entry, labels) {
    const { run = 0, traceId = this.traceId, data } = this.channel.ask("enter", { entry, labels });
    if (data) Object.assign(entry, { data, isRecorded: true });
    const session = new Replayer(this.#link, run, traceId);
    // Any other captured call stops at its first effect, and its end must not end the process's run.
    return run ? session : Object.assign(session, { end() {} });
  }

  /** @type {Session["end"]} */
  end(error, { exitCode = 0, returned } = {}) {
    if (this.ended) return;
    // An exit listener runs in the scope of the code that threw or called process.exit.
    const exitingRun = shared.scopes.getStore()?.session;
    if (!this.#run && exitingRun instanceof Replayer && exitingRun.#run) exitingRun.end(error, { exitCode });
    for (const finish of [...this.state.unfinished]) finish();
    this.ended = true;
    const sources = withoutHooks(() => this.channel.sources?.findNew());
    if (sources?.length) this.channel.tell("imported", { sources });
    const ending = {
      error: withoutHooks(() => describeThrown(error)),
      printed: this.state.printed,
      output: finishOutput(this),
      exit_code: exitCode,
      returned,
    };
    this.channel.ask("end", { scope: this.#describeScope(), ...ending });
  }
}

module.exports = { Replayer };
