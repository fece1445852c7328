"use strict";
// Puts large content, which the recorder wrote ahead in pieces, back into the attribute that it belongs to.

const { pack, unpack } = require("../../core/values.js");

/** @typedef {Map<string, Buffer[]>} Spills The pieces that no attribute has referred to yet, by spill. */

const REFERENCE = /\{"\$spill":"([0-9a-f]{16})\/(\d+)\/bytes"\}/g;

/** @param {Spills} spills @param {{spill: string, at: number, bytes: any}} record */
function addPiece(spills, { spill, at, bytes }) {
  const pieces = [...((at && spills.get(spill)) || []), unpack(bytes)];
  if (at || pieces[0].length) spills.set(spill, pieces);
  else spills.delete(spill);
}

/**
 * Replaces the references in a record's attributes. Throws if a spill is not whole.
 * @param {Spills} spills @param {Record<string, any>} attributes
 */
function expand(spills, attributes = {}) {
  for (const [name, value] of spills.size ? Object.entries(attributes) : []) {
    if (typeof value !== "string") continue;
    attributes[name] = value.replace(REFERENCE, (reference, id, size) => {
      const pieces = spills.get(id);
      if (!pieces) return reference; // The app's own data, or a loss that the run already has a gap for.
      spills.delete(id);
      const content = Buffer.concat(pieces);
      if (content.length !== Number(size)) throw new Error("a piece is missing");
      return JSON.stringify(pack(content, { searchable: false }));
    });
  }
}

module.exports = { addPiece, expand };
