"use strict";
// Returns a tool's recorded result and repeats its recorded output and changes, without running the tool.

const { types } = require("node:util");
const { END } = require("../../session.js");
const { decode, plain } = require("../../values.js");
const { unlessAborted, wasInterrupted } = require("../playback.js");
const { printAgain } = require("../stdout_log.js");
const { prepareChanges } = require("./tool_state.js");

/** One replayed tool call. */
class ServedTool {
  #call;
  #answer;
  #invocation;
  #value;
  #result;
  #error;
  #items;
  #restoreState;

  /**
   * Decodes everything first, so that a `NotRebuildableError` is thrown before any side effect.
   * @param {import("../../session.js").Call} call @param {import("../../session.js").Served} answer
   * @param {import("./tool_call.js").Invocation} invocation
   */
  constructor(call, answer, invocation) {
    const { value, error, chunks } = answer.outcome;
    this.#call = call;
    this.#answer = answer;
    this.#invocation = invocation;
    this.#value = value ?? {};
    this.#result = decode(this.#value.result);
    this.#error = error ? { thrown: decode(error) } : null;
    this.#items = chunks.map((item) => decode(item.value));
    const { body, reachable } = invocation;
    this.#restoreState = prepareChanges(this.#value.state ?? [], { ...reachable, closure: body }, body);
  }

  /** Returns the result in the form that the tool did: a value, a promise or a generator. */
  deliverResult() {
    const { body, isForModel } = this.#invocation;
    // A call that never ended, or that other tracing recorded, has no recorded shape.
    const isAwaited = isForModel || types.isAsyncFunction(body) || this.#answer.outcome.end === "unfinished";
    const shape = this.#value.shape ?? (isAwaited ? "coroutine" : "value");
    if (shape === "coroutine" || (shape === "value" && types.isAsyncFunction(body)))
      return this.#serveAsync();
    if (shape === "value") return this.#serve();
    this.#call.opened({ shape });
    return shape === "generator" ? this.#serveItems() : this.#serveItemsAsync();
  }

  #serve() {
    if (this.#answer.outcome.end === "closed" && !this.#error) this.#answer.overrun();
    return this.#deliver();
  }

  async #serveAsync() {
    const { signal, outlets } = this.#invocation;
    for (const [at, { outlet }] of this.#answer.outcome.chunks.entries()) {
      if (!outlet) continue;
      if (!at) this.#call.opened({ shape: "coroutine" });
      await this.#answer.turn(at + 1);
      const args = this.#next(at);
      await outlets?.[outlet]?.(...args);
    }
    if (wasInterrupted(this.#answer)) await this.#answer.stall(signal);
    else await unlessAborted(this.#answer.turn(END), signal).catch(() => {});
    return this.#deliver();
  }

  *#serveItems() {
    try {
      for (const at of this.#items.keys()) yield this.#next(at);
      return this.#serve();
    } finally {
      this.#settle("closed");
    }
  }

  async *#serveItemsAsync() {
    try {
      for (const at of this.#items.keys()) {
        await this.#answer.turn(at + 1);
        yield this.#next(at);
      }
      return await this.#serveAsync();
    } finally {
      this.#settle("closed");
    }
  }

  /** @param {number} at */
  #next(at) {
    const item = this.#answer.outcome.chunks[at];
    printAgain(item);
    this.#call.chunk(item);
    return this.#items[at];
  }

  #deliver() {
    this.#settle(this.#answer.outcome.end, this.#error?.thrown);
    if (this.#error) throw this.#error.thrown;
    return this.#result;
  }

  #isSettled = false;

  /** @param {string} end @param {unknown} [error] */
  #settle(end, error) {
    if (this.#isSettled) return;
    this.#isSettled = true;
    this.#restoreState();
    printAgain(this.#value);
    const attributes = { "gen_ai.tool.call.result": plain(this.#value.result) };
    this.#call.finish(this.#value, { error, end, attributes });
  }
}

module.exports = { ServedTool };
