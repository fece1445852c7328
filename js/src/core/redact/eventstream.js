"use strict";
// The binary framing of AWS event streams, in which Bedrock streams its answers.

const { crc32 } = require("../crc32.js");

const PRELUDE = 12; // the frame's length, its headers' length, and a CRC of those two

/** @param {Buffer} data */
function startsFrame(data, at = 0) {
  if (at + PRELUDE > data.length || data.readUInt32BE(at) < data.readUInt32BE(at + 4) + PRELUDE + 4)
    return false;
  return data.readUInt32BE(at + 8) === crc32(data.subarray(at, at + 8));
}

/** Returns each whole frame, up to the first that is truncated or damaged. @param {Buffer} data */
function frames(data) {
  const found = [];
  for (let start = 0; startsFrame(data, start); ) {
    const [end, split] = [start + data.readUInt32BE(start), start + PRELUDE + data.readUInt32BE(start + 4)];
    if (end > data.length) break;
    found.push({
      start,
      end,
      headers: data.subarray(start + PRELUDE, split),
      payload: data.subarray(split, end - 4),
    });
    start = end;
  }
  return found;
}

/** @param {Buffer} headers @param {Buffer} payload */
function encodeFrame(headers, payload) {
  const frame = Buffer.concat([Buffer.alloc(PRELUDE), headers, payload, Buffer.alloc(4)]);
  frame.writeUInt32BE(frame.length, 0);
  frame.writeUInt32BE(headers.length, 4);
  frame.writeUInt32BE(crc32(frame.subarray(0, 8)), 8);
  frame.writeUInt32BE(crc32(frame.subarray(0, -4)), frame.length - 4);
  return frame;
}

/**
 * Returns the model's own event, which InvokeModel sends as base64 under `bytes`, or else the payload itself.
 * @param {Buffer} payload
 */
function unwrap(payload) {
  try {
    const encoded = payload.includes('"bytes"') && JSON.parse(payload.toString()).bytes;
    return typeof encoded === "string" ? Buffer.from(encoded, "base64") : payload;
  } catch {
    return payload;
  }
}

/**
 * Reverses `unwrap`, with `event` in place of the original event.
 * @param {Buffer} payload @param {Buffer} event
 */
function rewrap(payload, event) {
  if (unwrap(payload) === payload) return event;
  return Buffer.from(JSON.stringify({ ...JSON.parse(payload.toString()), bytes: event.toString("base64") }));
}

module.exports = { encodeFrame, frames, rewrap, startsFrame, unwrap };
