"use strict";
// Delivers a recorded outcome to the agent, in the recorded order.

const { END } = require("../session.js");
const { decode } = require("../values.js");

/** @typedef {import("../session.js").Served} Served */

/**
 * True if, in the recording, the agent abandoned the call or the process ended first.
 * @param {Served} answer
 */
function wasInterrupted({ outcome }) {
  return outcome.end === "unfinished" || outcome.end === "closed";
}

/**
 * Rejects with the signal's reason as soon as it is aborted.
 * @template T
 * @param {Promise<T>} work
 * @param {AbortSignal | null} [signal]
 * @returns {Promise<T>}
 */
function unlessAborted(work, signal) {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
    if (signal.aborted) abort();
  });
}

/**
 * Waits for the outcome's turn, then returns the recorded value or throws the recorded error.
 * @param {Served} answer @param {AbortSignal | null} [signal]
 */
async function result(answer, signal) {
  if (wasInterrupted(answer)) await unlessAborted(answer.stall(signal ?? undefined), signal);
  await unlessAborted(answer.turn(END), signal);
  if (answer.outcome.error) throw decode(answer.outcome.error);
  return answer.outcome.value;
}

module.exports = { result, unlessAborted, wasInterrupted };
