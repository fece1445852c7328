"use strict";
// The binary framing of AWS event streams, in which Bedrock streams its answers.

const PRELUDE = 12; // the frame's length, its headers' length, and a CRC of those two
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

/** Computes a CRC-32, or goes on with one. `zlib.crc32` needs Node 20.15. @param {Uint8Array} data */
function crc32(data, soFar = 0) {
  let crc = ~soFar;
  for (const byte of data) crc = CRC_TABLE[(crc ^ byte) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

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

module.exports = { crc32, encodeFrame, frames, rewrap, startsFrame, unwrap };
