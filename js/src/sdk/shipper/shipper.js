"use strict";
// Starts the process that ships the spool, and waits briefly for it. It is a separate process so that its
// requests are not the agent's, and so that it can send what a killed agent left behind.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { causeOf } = require("../../core/config/errors.js");
const { FLUSH_SECONDS } = require("../../core/config/limits.js");
const { newSpanId } = require("../../core/record/ids_and_time.js");
const { withoutHooks, within } = require("../../core/session.js");

/**
 * The result of a flush: why runs are still waiting, and the ids of those that did not fit in the spool.
 * @typedef {{problem?: string, dropped?: string[]}} Outcome
 */

const MAIN = path.join(__dirname, "main.js");
const NOT_INHERITED = /^(OTEL_|NODE_(OPTIONS|CHANNEL|UNIQUE|V8_COVERAGE)|AGENT_REPLAY_SESSION)/;
const POLL_MS = 5;
const RESTART_MS = 10_000;
const clock = process.hrtime.bigint;

/**
 * The agent's handle on the shipper process. Flush requests go through a pipe. Replies come through an
 * unlinked file, which can be read synchronously while the agent exits.
 */
class Shipper {
  #settings;
  #folder;
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #child;
  #repliesFd = -1;
  #readUpTo = 0;
  #requestCount = 0;
  /** @type {Outcome & {number: number}} */
  #latest = { number: 0 };
  /** @type {string[]} */
  #dropped = [];

  /**
   * @param {import("../../core/config/index.js").Settings} settings
   * @param {string} folder The spool folder.
   */
  constructor(settings, folder) {
    this.#settings = settings;
    this.#folder = folder;
    this.#start();
  }

  /** Asks for everything to be sent now, and waits for the result. @returns {Promise<Outcome>} */
  async flush() {
    const poll = this.#requestFlush();
    for (;;) {
      const outcome = poll();
      if (outcome) return outcome;
      await within(null, () => sleep(POLL_MS));
    }
  }

  /** A blocking `flush`, for use at exit, when the event loop no longer runs. */
  flushSync() {
    const poll = this.#requestFlush();
    for (;;) {
      const outcome = poll();
      if (outcome) return outcome;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, POLL_MS);
    }
  }

  /**
   * Requests a flush. Returns a function to poll, which returns undefined until there is an outcome.
   * @returns {() => Outcome | undefined}
   */
  #requestFlush() {
    const problem = this.#child ? undefined : this.#start();
    const [number, deadline] = [++this.#requestCount, clock() + BigInt(FLUSH_SECONDS * 1e9)];
    this.#child?.stdin?.write(`${number}\n`);
    return () => {
      if (!this.#child) return { problem: problem ?? "the shipper process has stopped" };
      withoutHooks(() => this.#read());
      if (this.#latest.number >= number)
        return { problem: this.#latest.problem, dropped: this.#dropped.splice(0) };
      if (clock() < deadline) return undefined;
      return { problem: `the collector did not take them within ${FLUSH_SECONDS} seconds` };
    };
  }

  #read() {
    const data = Buffer.alloc(fs.fstatSync(this.#repliesFd).size - this.#readUpTo);
    fs.readSync(this.#repliesFd, data, 0, data.length, this.#readUpTo);
    const whole = data.lastIndexOf("\n") + 1;
    this.#readUpTo += whole;
    for (const line of data.toString("utf8", 0, whole).split("\n").filter(Boolean)) {
      const answer = JSON.parse(line);
      this.#dropped = this.#dropped.concat(answer.dropped);
      if (answer.number > this.#latest.number) this.#latest = answer;
    }
  }

  /** Starts the shipper process. @returns {string | undefined} Why it cannot be started. */
  #start() {
    if (!fs.existsSync(MAIN)) return "otel-agent-replay is bundled, so mark it as external to your bundler";
    try {
      within(null, () => this.#spawn());
      return undefined;
    } catch (error) {
      return `the shipper process cannot be started (${causeOf(error)})`;
    }
  }

  #spawn() {
    if (this.#repliesFd < 0) {
      const file = path.join(this.#folder, `${newSpanId()}.partial`);
      this.#repliesFd = fs.openSync(file, "ax+", 0o600);
      fs.unlinkSync(file);
    }
    const inherited = Object.entries(this.#settings.env).filter(([name]) => !NOT_INHERITED.test(name));
    const child = spawn(process.execPath, [MAIN, String(process.pid)], {
      cwd: this.#settings.cwd,
      env: { ...Object.fromEntries(inherited), ELECTRON_RUN_AS_NODE: "1" },
      detached: true,
      stdio: ["pipe", this.#repliesFd, "ignore"],
    });
    const onStopped = () => {
      if (this.#child !== child) return;
      this.#child = undefined;
      within(null, () => setTimeout(() => this.#child ?? this.#start(), RESTART_MS).unref());
    };
    child.on("error", onStopped).on("exit", onStopped).unref();
    /** @type {import("node:net").Socket | null} */ (child.stdin)?.on("error", onStopped).unref();
    this.#child = child;
  }
}

module.exports = { Shipper };
