"use strict";
// Ids and timestamps. The real functions are saved at load time, before any hook or fake timer replaces them.

const { randomFillSync } = require("node:crypto");
const { realNow: wallClock } = require("../real_date.js");

const monotonicClock = process.hrtime.bigint;
const MAX_DRIFT_NS = 5_000_000n;
const pool = Buffer.alloc(1024);
let used = pool.length;
let offset = 0n;

/** @param {number} bytes */
function randomHex(bytes) {
  if (used + bytes > pool.length) {
    randomFillSync(pool);
    used = 0;
  }
  used += bytes;
  return pool.toString("hex", used - bytes, used);
}

/**
 * Returns nanoseconds since the epoch. The wall clock has only milliseconds, so this uses the monotonic
 * clock, and resets its offset when the two drift apart.
 */
function now() {
  const wall = BigInt(Math.trunc(wallClock())) * 1_000_000n;
  const monotonic = monotonicClock();
  const ahead = monotonic + offset - wall;
  if (ahead < 0n || ahead > MAX_DRIFT_NS) offset = wall - monotonic;
  return monotonic + offset;
}

module.exports = { newSpanId: () => randomHex(8), newTraceId: () => randomHex(16), now };
