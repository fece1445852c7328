"use strict";
// CRC-32, which `node:zlib` has only from Node 20.15 on.

const zlib = require("node:zlib");

const TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

/** Computes a checksum, or goes on with one. Text is read as UTF-8. @param {Uint8Array | string} data */
function crc32(data, soFar = 0) {
  // Given no bytes, zlib may return 0 in place of `soFar`.
  if (zlib.crc32 && data.length) return zlib.crc32(data, soFar);
  let crc = ~soFar;
  for (const byte of Buffer.from(data)) crc = TABLE[(crc ^ byte) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

module.exports = { crc32 };
