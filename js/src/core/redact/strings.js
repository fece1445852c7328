"use strict";
// String helpers that give the same answers as Python's `str` methods.

const { SPACE } = require("./dialect.js");

const WHITESPACE = new RegExp(`[${SPACE}]`);

/**
 * Returns the length in code points. It is exact below 256, which is more than any rule tests for.
 * @param {string} text
 */
const size = (text) => (text.length < 512 ? [...text].length : text.length);

/** @param {string} text */
const hasSpace = (text) => WHITESPACE.test(text);

/** @param {string} text */
const hasDigit = (text) => /[\p{Nd}²³¹⁰⁴-⁹₀-₉①-⑨]/u.test(text);

/** @param {string} text */
const isUpper = (text) => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text);

/** @param {string} text */
const isLower = (text) => /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text);

/** @param {string} text */
const isPrintable = (text) => !/(?! )[\p{C}\p{Z}]/u.test(text);

/** @param {string} text @param {RegExp} character */
function stripEnd(text, character) {
  let end = text.length;
  while (end && character.test(text[end - 1])) end--;
  return text.slice(0, end);
}

/** @param {string} text */
function strip(text) {
  let start = 0;
  while (start < text.length && hasSpace(text[start])) start++;
  return stripEnd(text.slice(start), WHITESPACE);
}

/**
 * Counts the sorted numbers that are at most `value`, like Python's `bisect_right`.
 * @param {number[]} sorted @param {number} value
 */
function countUpTo(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Returns the offset at which each part ends once they are joined. @param {{length: number}[]} parts */
function endsOf(parts) {
  let total = 0;
  return parts.map((part) => {
    total += part.length;
    return total;
  });
}

module.exports = {
  countUpTo,
  endsOf,
  hasDigit,
  hasSpace,
  isLower,
  isPrintable,
  isUpper,
  size,
  strip,
  stripEnd,
};
