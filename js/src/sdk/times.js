"use strict";
// Converts between nanoseconds and OpenTelemetry's HrTime, a pair of seconds and nanoseconds.

const SECOND = 1_000_000_000n;

/** @param {bigint} time @returns {[number, number]} */
function toHrTime(time) {
  return [Number(time / SECOND), Number(time % SECOND)];
}

/** @param {[number, number]} time */
function nanoseconds([seconds, rest]) {
  return BigInt(seconds) * SECOND + BigInt(rest);
}

module.exports = { nanoseconds, toHrTime };
