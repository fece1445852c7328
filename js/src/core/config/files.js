"use strict";
// Helpers for the small files that settings name, such as the config file and a key file.

const fs = require("node:fs");
const os = require("node:os");

/** Replaces a leading `~` with the user's home folder. @param {string} file */
function expandHome(file) {
  return file.replace(/^~(?=$|\/)/, () => os.homedir());
}

/** Decodes UTF-16 with a byte order mark, UTF-8, or failing those Windows-1252. @param {Buffer} data */
function decodeText(data) {
  if (data[0] === 0xff && data[1] === 0xfe) return data.toString("utf16le", 2);
  if (data[0] === 0xfe && data[1] === 0xff) {
    return Buffer.from(data.subarray(2, data.length & ~1))
      .swap16()
      .toString("utf16le");
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(data);
  } catch {
    // Without `stream`, some releases of Node decode this as Latin-1, which has no euro sign or curly quotes.
    return new TextDecoder("windows-1252").decode(data, { stream: true });
  }
}

/** Returns the first bytes of a file. @param {string} file @param {number} maxBytes */
function readStart(file, maxBytes) {
  const fd = fs.openSync(file, "r");
  try {
    const data = Buffer.allocUnsafe(maxBytes);
    return data.subarray(0, fs.readSync(fd, data));
  } finally {
    fs.closeSync(fd);
  }
}

module.exports = { decodeText, expandHome, readStart };
