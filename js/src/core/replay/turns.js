"use strict";
// Holds back each recorded result until the helper says that it is next in the recorded order.

const { setImmediate, setTimeout } = require("node:timers");

const POLL_MS = 3;

/** Releases one result per turn of the event loop, so that the code it wakes runs before the next. */
class Turns {
  /** @type {{call: number, position: number, release: () => void}[]} */
  #waiting = [];
  #channel;

  /** @param {import("./channel.js").Channel} channel */
  constructor(channel) {
    this.#channel = channel;
  }

  /** @param {number} call @param {number} position @returns {Promise<void>} */
  wait(call, position) {
    return new Promise((release) => {
      if (this.#waiting.push({ call, position, release }) === 1) setImmediate(() => this.#poll());
    });
  }

  #poll() {
    const waiting = this.#waiting.map(({ call, position }) => [call, position]);
    const next = this.#channel.ask("turn", { waiting });
    if (next === null) {
      setTimeout(() => this.#poll(), POLL_MS);
      return;
    }
    this.#waiting.splice(next, 1)[0].release();
    if (this.#waiting.length) setImmediate(() => this.#poll());
  }
}

module.exports = { Turns };
