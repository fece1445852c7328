"use strict";
// Calls a captured function with its recorded arguments, when the program does not reach that call by itself.

const { performance } = require("node:perf_hooks");
const { setImmediate, setInterval } = require("node:timers");
const { withoutHooks, shared, within } = require("../session.js");

const POLL_MS = 1000;
const IDLE_UTILIZATION = 0.05;

/** The captured functions that the helper may ask to have called. */
class Jobs {
  /** @type {Map<string, () => unknown>} */
  #starters = new Map();
  #isStarting = false;
  #channel;

  /** @param {import("./channel.js").Channel} channel */
  constructor(channel) {
    this.#channel = channel;
    channel.onJob = (name) => {
      if (!this.#isStarting) withoutHooks(() => setImmediate(() => this.#start(name)));
      this.#isStarting = true;
    };
  }

  /** Registers a captured function. @param {string} name @param {() => unknown} start */
  offer(name, start) {
    if (!this.#starters.size) withoutHooks(() => this.#watch());
    this.#starters.set(name, start);
    this.#channel.tell("offer", { name });
  }

  /** Tells the helper when the program is about to exit or is idle, since it may never make the call. */
  #watch() {
    process.on("beforeExit", () => this.#channel.ask("idle", {}));
    let before = performance.eventLoopUtilization();
    setInterval(() => {
      if (performance.eventLoopUtilization(before).utilization < IDLE_UTILIZATION)
        this.#channel.ask("idle", {});
      before = performance.eventLoopUtilization();
    }, POLL_MS).unref();
  }

  /** @param {string} name */
  async #start(name) {
    try {
      await within(shared.process, () => this.#starters.get(name)?.());
    } catch (error) {
      console.error(error);
    }
    this.#isStarting = false;
    this.#channel.ask("idle", {});
  }
}

module.exports = { Jobs };
