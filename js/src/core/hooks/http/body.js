"use strict";
// Passes the body of a fetch response to the agent chunk by chunk, from the network or from a recording.

const { decode } = require("../../values.js");
const { END } = require("../../session.js");
const { unlessAborted, wasInterrupted } = require("../playback.js");

/**
 * Where a body's chunks come from.
 * @typedef {object} Source
 * @property {() => Promise<Uint8Array | null | undefined>} next Resolves to null at the end of the body, and
 *   to undefined where the recording stops before that.
 * @property {(reason: unknown) => Promise<void> | void} cancel
 * @property {(signal: AbortSignal) => Promise<void>} [stall] The agent wants more than the recording holds.
 */

/** About as much as fetch itself reads ahead. It lets a step end even if the agent never reads the body. */
const READ_AHEAD_BYTES = 64 * 1024;

/** @param {ReadableStream<Uint8Array>} stream @returns {Source} */
function fromNetwork(stream) {
  const reader = stream.getReader();
  return { next: async () => (await reader.read()).value ?? null, cancel: (reason) => reader.cancel(reason) };
}

/** @param {import("../../session.js").Served} answer @returns {Source} */
function fromRecording(answer) {
  let position = 0;
  return {
    async next() {
      const { chunks, error } = answer.outcome;
      if (position < chunks.length) {
        await answer.turn(++position);
        return new Uint8Array(chunks[position - 1]);
      }
      if (wasInterrupted(answer)) return undefined;
      await answer.turn(END);
      if (error) throw decode(error);
      return null;
    },
    cancel() {},
    stall: (signal) => answer.stall(signal),
  };
}

/**
 * Returns the stream that the agent reads, and reports each chunk and the ending to the exchange.
 * @param {import("./exchange.js").Exchange} exchange
 * @param {Source} source
 * @param {AbortSignal | null} signal
 */
function relay(exchange, source, signal) {
  /** @type {Uint8Array[]} */
  const queue = [];
  const stopped = new AbortController();
  let queued = 0;
  /** @type {{error: unknown} | "end" | "short" | null} */
  let ending = null;
  /** @type {Promise<void> | null} */
  let reading = null;

  function abort() {
    exchange.finish({ error: signal?.reason, end: "closed" });
    stopped.abort(signal?.reason);
  }

  /** @param {{error: unknown} | "end" | "short"} how */
  function end(how) {
    ending = how;
    if (how !== "short") signal?.removeEventListener("abort", abort);
  }

  /** @param {Uint8Array | null | undefined} chunk */
  function onChunk(chunk) {
    reading = null;
    if (chunk) {
      exchange.received(chunk);
      if (chunk.length) queue.push(chunk);
      queued += chunk.length;
      readAhead();
    } else {
      end(chunk === null ? "end" : "short");
      if (chunk === null) exchange.finish();
    }
  }

  /** @param {unknown} error */
  function onError(error) {
    reading = null;
    end({ error });
    exchange.finish({ error, end: signal?.aborted ? "closed" : "cut" });
  }

  function readAhead() {
    if (reading || ending || stopped.signal.aborted || queued >= READ_AHEAD_BYTES) return;
    reading = source.next().then(onChunk, onError);
  }

  // A network stream fails by itself when it is aborted, so only a recording needs the listener.
  if (source.stall) signal?.addEventListener("abort", abort, { once: true });
  readAhead();
  return new ReadableStream({
    type: "bytes",
    async pull(controller) {
      while (!queue.length && reading)
        await (source.stall ? unlessAborted(reading, stopped.signal) : reading);
      if (signal?.aborted) {
        abort();
        throw signal.reason;
      }
      if (stopped.signal.aborted) return;
      const chunk = queue.shift();
      if (chunk) {
        queued -= chunk.length;
        // Enqueueing transfers the chunk's memory, which a Buffer may share with others, so a Buffer is
        // copied.
        controller.enqueue(Buffer.isBuffer(chunk) ? new Uint8Array(chunk) : chunk);
        readAhead();
      } else if (ending === "short") {
        await unlessAborted(Promise.resolve(source.stall?.(stopped.signal)), stopped.signal);
      } else if (ending && ending !== "end") {
        throw ending.error;
      } else {
        controller.close();
        controller.byobRequest?.respond(0);
      }
    },
    cancel(reason) {
      exchange.finish({ end: "closed" });
      stopped.abort(reason);
      signal?.removeEventListener("abort", abort);
      return ending ? undefined : source.cancel(reason);
    },
  });
}

module.exports = { fromNetwork, fromRecording, relay };
