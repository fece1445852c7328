"use strict";
// Finds secret pairs and numbers in text: JSON, printed objects, source code, and a tag's attributes.

const { RULE } = require("./fields.js");
const { decode, inDocument } = require("./literals.js");
const { isSecretLabel } = require("./names.js");
const { findInMember, isLabelKey, listedPair, namesSecret, secretFields } = require("./pairs.js");
const { rule, whole } = require("./patterns.js");
const { isWordy } = require("./vault.js");

/**
 * @typedef {import("./findings.js").Finding} Finding
 * @typedef {import("./pairs.js").Known} Known
 * @typedef {{start: number, raw: string, value: string | number}} Member
 * @typedef {{opener: string, members: Map<string, Member>, items: Member[], isFlat: boolean}} Bracket
 */

const [HINT, REST, MEMBER] = [rule("label_hint"), rule("label_rest"), rule("member")];
const TEMPLATE = whole("template");
const KEY = rule("label_key");
const [LOOK_BACK, NAME_LENGTH] = [120, 20];

/**
 * A quick test: true if a keyword at one of `hits` is in a secret label or tag, or before a number.
 * @param {string} text @param {number[]} hits
 */
function hasLabel(text, hits) {
  return hits.some((at) => {
    const word = HINT.match(text, at);
    const rest = word && REST.match(text, word.end);
    if (!rest) return false;
    const beforeNumber = rest.group(1);
    if (beforeNumber)
      return isSecretLabel(text.slice(Math.max(0, at - NAME_LENGTH), rest.start + beforeNumber.length - 1));
    let start = at - 1;
    while (start >= Math.max(0, at - LOOK_BACK) && !`"'<>`.includes(text[start])) start--;
    if (start < Math.max(0, at - LOOK_BACK)) return false;
    const label = text.slice(start + 1, rest.end);
    if (label.includes("\n") || !namesSecret(text[start] === "<" ? label.split(" ")[0] : label)) return false;
    // A word that a model streams is a short string too, but its key is not a label's.
    const key = KEY.search(text.slice(Math.max(0, start - 2 * NAME_LENGTH), start + 1))?.group(1);
    return !key || isLabelKey(key);
  });
}

/** @param {string} opener @returns {Bracket} */
const opened = (opener) => ({ opener, members: new Map(), items: [], isFlat: true });

/**
 * Returns the secret members of every object, even an unfinished one.
 * @param {string} text @param {Known} known @param {(text: string) => Finding[]} [findInside] Searches each string.
 */
function findMembers(text, known, findInside) {
  const stack = [opened("")];
  /** @type {Finding[][]} */
  const findings = [];
  for (const token of MEMBER.all(text)) {
    const [top, group] = [stack[stack.length - 1], token.lastGroup()];
    if (group === 7) {
      top.isFlat = false;
      stack.push(opened(token.text));
    } else if (group) {
      const raw = token.group(group) ?? "";
      const member = { start: token.startOf(group), raw, value: group === 6 ? Number(raw) : decode(raw) };
      const key = token.group(1) || token.group(2) || token.group(3);
      // A repeated key starts the next record of a log, which has no brackets.
      if (key && top.members.has(key)) {
        findings.push(inBracket(top, "", known));
        top.members = new Map();
      }
      if (key) top.members.set(key, member);
      else top.items.push(member);
      if (findInside && group !== 6) findings.push(inDocument(member, findInside(String(member.value))));
    } else if (stack.length > 1) {
      stack.pop();
      findings.push(inBracket(top, stack[stack.length - 1].opener, known));
    }
  }
  return findings.concat(stack.map((bracket) => inBracket(bracket, "", known))).flat();
}

/** @param {Bracket} bracket @param {string} outer @param {Known} known */
function inBracket({ opener, members, items, isFlat }, outer, known) {
  const values = Object.fromEntries([...members].map(([key, { value }]) => [key, value]));
  // Other rules find a string under a secret's name.
  const findings = [...secretFields(values, known)].flatMap(([key, field]) =>
    field.rule === RULE ? [] : inMember(/** @type {Member} */ (members.get(key)), field),
  );
  if (items.length !== 2 || !isFlat || members.size || !["[", "("].includes(opener)) return findings;
  // Outside a list of pairs, it must be a call such as `fill("#password", "hunter2")`.
  const isPair = outer === "[" || (opener === "(" && !isWordy(String(items[1].value)));
  const pair = isPair && listedPair(items.map(({ value }) => value));
  return pair ? inMember(items[1], pair) : [];
}

/** @param {Member} member @param {import("./pairs.js").SecretField} field */
function inMember(member, field) {
  const text = String(member.value);
  return TEMPLATE.match(text) ? [] : inDocument(member, findInMember(field, text));
}

module.exports = { findMembers, hasLabel };
