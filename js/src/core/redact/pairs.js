"use strict";
// Decides which members of an object are secret: by their key, or by a name or label beside them.

const { RULE, findInField } = require("./fields.js");
const { NUMBER, PAIR, hasPlaceholder } = require("./findings.js");
const { isAmbiguous, isSecretLabel, isSecretName } = require("./names.js");
const { rule, words } = require("./patterns.js");
const { hasSpace, size } = require("./strings.js");
const { isWordy } = require("./vault.js");

/**
 * Why a value is secret: the name that it stands under or beside, and the rule.
 * @typedef {{name: string, rule: string}} SecretField
 */
/**
 * The known secrets that are numbers, and the references of a browser's password fields.
 * @typedef {{numbers: string[], references: Set<string>}} Known
 */

const [NAMES, LABELS, REFERENCES] = [words("pair_names"), words("pair_labels"), words("pair_references")];
const [VALUES, TEXTS, CONTROLS] = [words("pair_values"), words("pair_texts"), words("controls")];
const SNAPSHOT_FIELD = rule("snapshot_field");
const LOGPROB_FIELDS = ["logprob", "logProbability", "log_probability"];
const MAX_NUMBER = 1e15;

/** Matches the secret part of a value. @param {SecretField} field @param {string} value */
const findInMember = (field, value) =>
  findInField(field.name, value).map((found) =>
    found.rule === RULE ? { ...found, rule: field.rule } : found,
  );

/** Returns a key as the word lists spell it. @param {string} key */
const plainKey = (key) => key.toLowerCase().replace(/[_-]/g, "");

/** @param {string} key */
const isLabelKey = (key) =>
  plainKey(key) === "type" || [NAMES, LABELS, REFERENCES].some((keys) => keys.has(plainKey(key)));

/** True for a secret label, or for the secret name of a variable or header. @param {string} name */
const namesSecret = (name) => isSecretLabel(name) || (isSecretName(name) && /^[\w.-]+$/.test(name));

/** Returns the digits of a positive integer, and "" for anything else. @param {any} value */
const digitsOf = (value) => (Number.isInteger(value) && value > 0 && value < MAX_NUMBER ? String(value) : "");

/** Returns the secret members by key. @param {Record<string, unknown>} owner @param {Known} known */
function secretFields(owner, { numbers, references }) {
  /** @type {Map<string, SecretField>} */
  const found = new Map();
  for (const name of Object.keys(owner)) {
    if (name === "token" && LOGPROB_FIELDS.some((field) => field in owner)) continue;
    const value = owner[name];
    const digits = digitsOf(value);
    const text = typeof value === "string" ? value : digits || undefined;
    if (digits) {
      const isKnown = numbers.includes(digits) && !/(?:tokens|count|id)$/i.test(name);
      if (isKnown || isCode(name, digits)) found.set(name, { name, rule: NUMBER });
    } else if (isSecretName(name)) found.set(name, { name, rule: RULE });
    else if (text && /^[0-9]+$/.test(text) && isCode(name, text)) found.set(name, { name, rule: PAIR });
    const key = text === undefined ? "" : plainKey(name);
    const label = (VALUES.has(key) || TEXTS.has(key)) && labelOf(owner, key, text ?? "", references);
    const field = label && paired(label, value);
    if (field) found.set(name, field);
  }
  return found;
}

/**
 * Returns the field for a value beside a secret label, unless the value is plainly no secret.
 * @param {string} name @param {unknown} value @returns {SecretField | null}
 */
function paired(name, value) {
  if (digitsOf(value)) return isCode(name, digitsOf(value)) ? { name, rule: NUMBER } : null;
  if (typeof value !== "string" || /^(?:true|false)$/i.test(value)) return null;
  return isAmbiguous(name) && (size(value) < 6 || isWordy(value)) ? null : { name, rule: PAIR };
}

/** Returns the field of the second item, if the items are a secret's name and its value. @param {unknown} items */
function listedPair(items) {
  if (!Array.isArray(items) || items.length !== 2) return null;
  const [name, value] = items;
  if (typeof name !== "string" || !namesSecret(name) || name.split(" ").length > 3) return null;
  return typeof value === "string" && isWordy(value) && namesSecret(value) ? null : paired(name, value);
}

/**
 * Updates `references` from the text fields in a snapshot by Playwright MCP or Chrome DevTools MCP.
 * @param {string} text @param {Set<string>} references
 */
function notePasswordFields(text, references) {
  for (const found of SNAPSHOT_FIELD.all(text, 0, "g")) {
    const update = isSecretLabel(found.group(2) || found.group(3) || "") ? "add" : "delete";
    references[update](found.group(1) || found.group(4) || "");
  }
}

/**
 * True if a number under this name is a secret, and not a count, a chip's pin or a model's token.
 * @param {string} name @param {string} digits
 */
function isCode(name, digits) {
  if (!isSecretLabel(name) || hasPlaceholder(digits)) return false;
  return digits.length >= (/pass/i.test(name) ? 2 : /token/i.test(name) ? 6 : 3);
}

/**
 * Returns the secret name or label that the object gives its value, or "".
 * @param {Record<string, any>} owner @param {string} valueKey @param {string} value
 * @param {Set<string>} references
 */
function labelOf(owner, valueKey, value, references) {
  if (CONTROLS.has(owner.type)) return "";
  for (const [name, label] of Object.entries(owner)) {
    if (typeof label !== "string") continue;
    const key = plainKey(name);
    if ((REFERENCES.has(key) && references.has(label)) || (key === "type" && label === "password"))
      return "password";
    if (LABELS.has(key) && namesSecret(label)) {
      // A question or a prompt about passwords has a sentence for an answer.
      if (!["prompt", "question"].includes(key) || !hasSpace(value)) return label;
      // A document has a name and a text too, but that text has spaces.
    } else if (NAMES.has(key) && namesSecret(label) && (VALUES.has(valueKey) || !hasSpace(value)))
      return label;
  }
  return "";
}

module.exports = {
  findInMember,
  isLabelKey,
  listedPair,
  namesSecret,
  notePasswordFields,
  paired,
  secretFields,
};
