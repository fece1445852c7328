"use strict";
// Exchanges JSON lines with the Python helper, over two named pipes in the replay's private folder.

const { closeSync, constants, existsSync, openSync, readSync, writeSync } = require("node:fs");
const { join } = require("node:path");
const { isMainThread, threadId } = require("node:worker_threads");

const BYTES = "\0bytes";
const { parse, stringify } = JSON;
const kill = process.kill.bind(process);
const reallyExit = Reflect.get(process, "reallyExit").bind(process);
const sleepCell = new Int32Array(new SharedArrayBuffer(4));
const NO_HELPER =
  "Node could not reach the replay's helper process, so it was stopped before it could run for real. " +
  "Start the command with node, tsx, npm or npx.";

/**
 * Ends the process at once, so that no `catch`, retry or exit handler can run.
 * @param {number} code @returns {never}
 */
function exitNow(code) {
  if (isMainThread) reallyExit(code);
  kill(process.pid, "SIGKILL");
  for (;;) Atomics.wait(sleepCell, 0, 0);
}

/** Ends the replay without a verdict. @param {string} scratch @param {string} sentence @returns {never} */
function stop(scratch, sentence) {
  try {
    writeSync(openSync(join(scratch, "report"), "a", 0o600), `${stringify(["stopped", sentence])}\n`);
  } catch {
    writeSync(2, `agent-replay: ${sentence}\n`);
  }
  return exitNow(1);
}

/** A synchronous connection to the helper. */
class Channel {
  /**
   * Called when the helper wants a captured function to be called directly.
   * @type {(name: string) => void}
   */
  onJob = () => {};
  /** True if each effect is sent with the user's frames, because a failure is being watched. */
  sendsStacks = false;
  /** Set if the loaded files are sent at the end of a run. @type {import("../sources.js").Sources | null} */
  sources = null;
  #scratch;
  #asks;
  #replies;
  #buffer = Buffer.alloc(65536);

  /** @param {string} scratch */
  constructor(scratch) {
    this.#scratch = scratch;
    const name = `${process.pid}-${threadId}-${process.hrtime.bigint()}`;
    const base = join(scratch, "node", name);
    try {
      // Ask for a pair of pipes by writing our name to the helper's `door` pipe. Opening that without
      // blocking fails once the helper has gone, so it is reopened until the pipes appear.
      for (let request = `${name}\n`; !existsSync(`${base}.asks`); request = "") {
        const door = openSync(join(scratch, "node", "door"), constants.O_WRONLY | constants.O_NONBLOCK);
        writeSync(door, request);
        closeSync(door);
        Atomics.wait(sleepCell, 0, 0, 4);
      }
      this.#asks = openSync(`${base}.asks`, constants.O_WRONLY);
      this.#replies = openSync(`${base}.replies`, constants.O_RDONLY);
    } catch {
      throw stop(scratch, NO_HELPER);
    }
  }

  /** Sends a message that has no reply. @param {string} method @param {object} given */
  tell(method, given) {
    this.#write([method, given, false]);
  }

  /**
   * Sends a message and waits for the reply. It does not return if the helper ends the replay.
   * @param {string} method @param {object} given @returns {any}
   */
  ask(method, given) {
    this.#write([method, given, true]);
    const reply = this.#read();
    if (reply.job) this.onJob(reply.job);
    return reply.value;
  }

  /** @param {unknown[]} message */
  #write(message) {
    const data = Buffer.from(`${stringify(message)}\n`);
    for (let at = 0; at < data.length; ) {
      const written = retryOnInterrupt(() => writeSync(this.#asks, data, at));
      if (!written) this.#read();
      at += written;
    }
  }

  #read() {
    const parts = [];
    do {
      const size = retryOnInterrupt(() => readSync(this.#replies, this.#buffer));
      if (!size)
        stop(
          this.#scratch,
          "The replay's helper process for Node ended early, so the replay has no verdict. " +
            "Run it again, and please report it if this repeats.",
        );
      parts.push(Buffer.from(this.#buffer.subarray(0, size)));
    } while (parts[parts.length - 1].at(-1) !== 10);
    const reply = parse(Buffer.concat(parts).toString().trimEnd().split("\n").pop() ?? "");
    return "leave" in reply ? exitNow(reply.leave) : reply;
  }
}

/**
 * Retries a read or write after EINTR. Returns 0 if the other end has closed.
 * @param {() => number} transfer
 */
function retryOnInterrupt(transfer) {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EINTR") return 0;
    }
  }
}

/**
 * Encodes bytes as base64 for the channel. They may be the value itself, or a field at its top level.
 * @param {any} value @returns {any}
 */
function packed(value) {
  /** @param {any} item */
  const each = (item) =>
    item instanceof Uint8Array ? { [BYTES]: Buffer.from(item).toString("base64") } : item;
  if (value?.constructor !== Object) return each(value) ?? null;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, each(item)]));
}

/** @param {any} item */
function unpacked(item) {
  return typeof item?.[BYTES] === "string" ? Buffer.from(item[BYTES], "base64") : item;
}

module.exports = { Channel, packed, stop, unpacked };
