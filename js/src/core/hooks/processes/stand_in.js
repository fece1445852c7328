"use strict";
// Replays a recorded child through a ChildProcess that starts nothing. Each part of its output is released
// once the agent has written the input that preceded it.

const { Readable, Writable } = require("node:stream");
const { setImmediate } = require("node:timers");
const { END } = require("../../session.js");
const { decode, unpack } = require("../../values.js");
const { codeAndSignal } = require("./effect.js");

/** @param {any} child @param {import("../../session.js").Served} answer @param {unknown[]} stdio */
function standIn(child, answer, stdio) {
  const { error } = answer.outcome;
  const value = answer.outcome.value ?? { exit_code: null };
  const { turns = [], awaits_end: awaitsEnd = false, signals = 0 } = value.pace ?? {};
  let [stdinBytes, signalCount, isReferenced] = [0, 0, true];
  let changed = new AbortController();
  const wake = () => changed.abort();

  /**
   * Waits for a condition. After `unref()`, the wait must not keep the process alive.
   * @param {() => boolean} isDue
   */
  async function waitUntil(isDue) {
    while (!isDue()) {
      changed = new AbortController();
      const { signal } = changed;
      await new Promise(setImmediate);
      if (isReferenced) await answer.stall(signal);
      else if (!signal.aborted) await new Promise((resolve) => signal.addEventListener("abort", resolve));
    }
  }

  /** @param {Buffer} chunk @param {string} _encoding @param {() => void} done */
  function write(chunk, _encoding, done) {
    stdinBytes += chunk.length;
    wake();
    done();
  }
  const pipes = [
    new Writable({ write }).on("finish", wake),
    new Readable({ read() {} }),
    new Readable({ read() {} }),
  ];
  child.stdio = pipes.map((pipe, at) => {
    const isPiped = ["pipe", "overlapped"].includes(String(stdio[at] ?? "pipe"));
    return isPiped ? Object.assign(pipe, { ref: () => pipe, unref: () => pipe }) : null;
  });
  [child.stdin, child.stdout, child.stderr] = child.stdio;
  child.pid = error ? undefined : (value.pid ?? 0);
  child._handle?.close();
  // ChildProcess implements kill(), ref() and unref() through its native `_handle`.
  child._handle = {
    kill(/** @type {number} */ number) {
      if (number) signalCount += 1;
      wake();
      return 0;
    },
    ref() {},
    unref() {
      isReferenced = false;
      wake();
    },
  };

  async function play() {
    const outputs = [null, unpack(value.stdout), unpack(value.stderr)];
    const sent = [0, 0, 0];
    await new Promise(setImmediate);
    if (!error) child.emit("spawn");
    for (const [number, turn] of turns.entries()) {
      // Redaction changes sizes, so the last turn takes whatever is left.
      const isLast = number === turns.length - 1;
      await waitUntil(() => stdinBytes >= turn[0] || child.stdin?.writableEnded !== false || signalCount > 0);
      for (const at of [1, 2]) {
        const part = outputs[at]?.subarray(sent[at], isLast ? undefined : turn[at]);
        sent[at] = turn[at];
        if (part?.length) child.stdio[at]?.push(part);
      }
    }
    await waitUntil(
      () => Boolean(error) || (value.exit_code !== null && signalCount >= Math.min(signals, 1)),
    );
    await waitUntil(() => !awaitsEnd || signalCount > 0 || child.stdin?.writableEnded !== false);
    await answer.turn(END);
    process.nextTick(exit);
  }

  function exit() {
    const failure = error && decode(error);
    [child.exitCode, child.signalCode] = failure ? [failure.errno, null] : codeAndSignal(value.exit_code);
    child._handle = null;
    child.stdin?.destroy();
    const open = [child.stdout, child.stderr].filter((pipe) => pipe && !pipe.destroyed);
    const closed = open.map((pipe) => new Promise((resolve) => pipe.once("close", resolve).push(null)));
    if (failure) child.emit("error", failure);
    else child.emit("exit", child.exitCode, child.signalCode);
    // Node also resumes them, so that a pipe that nobody reads still closes.
    for (const pipe of open) pipe.resume();
    Promise.all(closed).then(() =>
      process.nextTick(() => child.emit("close", child.exitCode, child.signalCode)),
    );
  }

  play();
}

module.exports = { standIn };
