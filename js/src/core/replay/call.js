"use strict";
// One effect in a replay. What the hooks report is forwarded to the Python helper, for the replay's own
// recording.

const { clearTimeout, setTimeout } = require("node:timers");
const { describeError, withCauses } = require("../errors.js");
const { Call, withoutHooks, within } = require("../session.js");
const { encodeError } = require("../values.js");
const { packed, unpacked } = require("./channel.js");
const { lifted } = require("./guard.js");

/** @type {Map<unknown, number>} */
const thrownIds = new Map();

/**
 * Describes an error for the helper. The ids let it find the step that threw the error or one of its causes.
 * @param {any} error
 */
function describeThrown(error) {
  if (error === undefined) return null;
  if (!thrownIds.has(error)) thrownIds.set(error, thrownIds.size);
  const [, ...causes] = withCauses(error);
  const { type, message, stacktrace } = describeError(error);
  return {
    id: thrownIds.get(error),
    causes: causes.flatMap((link) => thrownIds.get(link) ?? []),
    described: { "exception.type": type, "exception.message": message, "exception.stacktrace": stacktrace },
    tagged: encodeError(error),
  };
}

/** A `parked` call is never answered: it is outside the captured call that is being replayed. */
class ReplayedCall extends Call {
  #session;
  #reply;
  #isOver = false;

  /** @param {import("./session.js").Replayer} session @param {any} reply The helper's reply. */
  constructor(session, reply) {
    super();
    this.#session = session;
    this.#reply = reply;
    this.id = reply.id;
    this.spanId = reply.spanId ?? "";
    if (reply.parked) this.answer = this.#served({ value: null, chunks: [], times: [], end: "unfinished" });
    else if (reply.outcome) this.answer = this.#served(reply.outcome);
    /** @type {import("../hooks/tools/stubbed_tool.js").StubSource | undefined} */
    this.stubFor = reply.hasStub
      ? (hasFailed) => session.channel.ask("stub", { call: this.id, has_failed: hasFailed })
      : undefined;
  }

  /** @param {any} outcome @returns {import("../session.js").Served} */
  #served(outcome) {
    const { channel, turns } = this.#session;
    const call = this.id;
    return {
      outcome: { ...outcome, chunks: outcome.chunks.map(unpacked) },
      isFinal: this.#reply.isFinal ?? true,
      turn: (position) =>
        this.#reply.parked ? this.#stall() : withoutHooks(() => turns.wait(call, position)),
      stall: (signal) => this.#stall(signal),
      overrun: () => channel.ask("overrun", { call }),
      runInstead: (reason) => {
        channel.ask("run_instead", { call, reason });
        this.answer = null;
      },
    };
  }

  /**
   * Waits until the signal aborts. The helper sets how long that may take, and can end the replay instead.
   * @param {AbortSignal} [signal] @returns {Promise<void>}
   */
  #stall(signal) {
    return new Promise((resolve) => {
      /** @type {NodeJS.Timeout | undefined} */
      let timer;
      /** @param {boolean} isOver */
      const wait = (isOver) => {
        if (this.#isOver) return;
        const seconds =
          this.id === undefined ? 60 : this.#session.channel.ask("stall", { call: this.id, is_over: isOver });
        timer = setTimeout(wait, seconds * 1000, true);
        if (this.#reply.parked && this.id === undefined) timer.unref();
      };
      const interrupted = () => {
        clearTimeout(timer);
        resolve();
      };
      withoutHooks(() => wait(false));
      if (signal?.aborted) interrupted();
      else signal?.addEventListener("abort", interrupted, { once: true });
    });
  }

  /** @param {string} method @param {object} given */
  #tell(method, given) {
    if (!this.#reply.parked) this.#session.channel.tell(method, { call: this.id, ...given });
  }

  /** @param {any} value */
  opened(value) {
    this.#tell("opened", { value: packed(value) });
  }

  /** @param {any} item */
  chunk(item) {
    this.#tell("chunk", { item: packed(item) });
  }

  /** @param {any} [value] @param {import("../session.js").Ending} [ending] */
  finish(value, { error, end = "complete", attributes = {} } = {}) {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#tell("finish", {
      value: packed(value),
      error: withoutHooks(() => describeThrown(error)),
      end,
      attributes,
    });
  }

  /** @param {string} name @param {Buffer} sent */
  confirm(name, sent) {
    if (!this.#reply.parked)
      this.#session.channel.ask("confirm", { call: this.id, name, sent: packed(sent) });
  }

  hasChanged() {
    this.#tell("must_run", {});
  }

  /** @template T @param {import("../session.js").Scope} scope @param {() => T} run @returns {T} */
  inside(scope, run) {
    if (!this.#reply.isAllowed) return within(scope, run);
    return lifted.run(true, () => within({ ...scope, session: this.#session.asLive() }, run));
  }

  /**
   * A replay starts a process only from a tool that runs for real, and that child is not part of the replay.
   */
  childEnvironment() {
    return { AGENT_REPLAY_SESSION: "" };
  }
}

module.exports = { ReplayedCall, describeThrown };
