"use strict";
// Bodies are stored decompressed, so that redaction can read them.

const { BODY_BYTES } = require("../../config/limits.js");

/**
 * Decompresses a body, or as much as there is of a truncated one. Throws if it is corrupt or too large.
 * @param {string} coding @param {Buffer} body
 */
function decompress(coding, body) {
  const zlib = require("node:zlib");
  const { BROTLI_OPERATION_FLUSH, Z_SYNC_FLUSH } = zlib.constants;
  const maxOutputLength = BODY_BYTES;
  if (coding === "br")
    return zlib.brotliDecompressSync(body, { maxOutputLength, finishFlush: BROTLI_OPERATION_FLUSH });
  if (!/^(x-)?gzip$|^deflate$/.test(coding)) throw new Error(`unknown content coding ${coding}`);
  const isRaw = coding === "deflate" && (body[0] & 0x0f) !== 8;
  return (isRaw ? zlib.inflateRawSync : zlib.unzipSync)(body, { maxOutputLength, finishFlush: Z_SYNC_FLUSH });
}

/**
 * Compresses a recorded body again for a replay. Unless it is `complete`, the stream is left unfinished.
 * @param {string} coding @param {Buffer} body @param {boolean} complete
 */
function compress(coding, body, complete) {
  const zlib = require("node:zlib");
  const { BROTLI_OPERATION_FLUSH, BROTLI_PARAM_QUALITY, Z_SYNC_FLUSH } = zlib.constants;
  const open = complete ? {} : { finishFlush: coding === "br" ? BROTLI_OPERATION_FLUSH : Z_SYNC_FLUSH };
  if (coding === "br")
    return zlib.brotliCompressSync(body, { ...open, params: { [BROTLI_PARAM_QUALITY]: 1 } });
  return (coding === "deflate" ? zlib.deflateSync : zlib.gzipSync)(body, open);
}

/** Returns the content coding that a header names, or "" for none. @param {string | undefined} header */
function codingOf(header = "") {
  return header
    .trim()
    .toLowerCase()
    .replace(/^identity$/, "");
}

module.exports = { codingOf, compress, decompress };
