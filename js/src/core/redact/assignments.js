"use strict";
// Finds values that are assigned to secret names in free text: .env, YAML, logs, URLs, printed objects, prose
// and source.

const { RULE, findCookies, findInField } = require("./fields.js");
const { finding, shifted } = require("./findings.js");
const { cannotBeSecret, isExempt } = require("./harmless.js");
const { KEYWORDS, LABEL_KEYWORDS, isAmbiguous, isSecretName, isSecretParameter } = require("./names.js");
const { rule, whole } = require("./patterns.js");
const { unquote } = require("./spellings.js");
const { countUpTo, hasDigit, isLower, isPrintable, isUpper, size, stripEnd } = require("./strings.js");
const { isDummy, isWordy } = require("./vault.js");

/**
 * @typedef {import("./findings.js").Finding} Finding
 * @typedef {import("./patterns.js").Match} Match
 * @typedef {{start: number, name: string, operator: string, valueStart: number, inQuery: boolean}} Assignment
 * @typedef {[findings: Finding[], readTo: number]} ValueResult
 * @typedef {"python" | "javascript"} Language
 */

const KEYWORD = new RegExp(`(${KEYWORDS})|${LABEL_KEYWORDS}`, "gi");
const BEFORE_A_PASSWORD = /(?:with|and|using|with the|and the) $/;
const REST_OF_NAME = rule("rest_of_name");
const QUOTED = rule("quoted");
const WORD = rule("word");
const PARAMETER = rule("parameter");
const REST_OF_LINE = rule("rest_of_line");
const LINE_OPENING = rule("line_opening");
const COOKIES = rule("cookies");
const REFERENCE = rule("reference");
const CODE = rule("code");
const IDENTIFIER = whole("identifier");
const TEXT_IN = { python: rule("python_text"), javascript: rule("javascript_text") };

/**
 * Returns each secret name that is followed by something like an assignment, in order, and the offset of
 * each keyword.
 * @param {string} text
 */
function scan(text) {
  const hits = [];
  /** @type {Map<string, Assignment>} */
  const found = new Map();
  /** @type {Record<string, number>} */
  const readTo = {};
  KEYWORD.lastIndex = 0;
  for (let hit = KEYWORD.exec(text); hit; hit = KEYWORD.exec(text)) {
    KEYWORD.lastIndex = hit.index + 1;
    hits.push(hit.index);
    const keyword = hit[0].toLowerCase();
    const rest = !hit[1] || hit.index < readTo[keyword] ? null : REST_OF_NAME.match(text, hit.index);
    if (!rest) continue;
    readTo[keyword] = rest.start + (rest.group(1) ?? "").length;
    const made = rest.group(1) !== "tokens" && assignmentAt(text, rest, readTo[keyword]);
    if (made) found.set(`${made.start} ${made.name}`, made);
  }
  const assignments = [...found.values()].sort((a, b) => a.start - b.start || (a.name < b.name ? -1 : 1));
  return { assignments, hits };
}

/**
 * Reads the whole name around a keyword. Returns undefined unless it is a secret's name.
 * @param {string} text @param {Match} rest @param {number} end of the name @returns {Assignment | undefined}
 */
function assignmentAt(text, rest, end) {
  let operator = rest.group(2) ?? "";
  const before = text.slice(Math.max(0, rest.start - 64), rest.start);
  const lead = stripEnd(before, /[\w-]/);
  let name = before.slice(lead.length) + rest.group(1);
  if (lead.endsWith("\\") && "nrt".includes(name[0])) name = name.slice(1);
  if (operator === " " && !name.startsWith("--")) {
    if (name.toLowerCase() !== "password" || !BEFORE_A_PASSWORD.test(lead)) return undefined;
    operator = " is "; // "sign in with password hunter22" is judged as "the password is hunter22".
  }
  const start = end - name.length;
  if (name.toLowerCase() === "key" && /(?:api|access|secret|private) $/i.test(lead)) name = "api key";
  const inQuery = operator === "=" && /(?:[?&]|&amp;)$/.test(lead);
  const secret = inQuery ? isSecretParameter(name) : isSecretName(name);
  return secret && !isExempt(name) ? { start, name, operator, valueStart: rest.end, inQuery } : undefined;
}

/** Returns the secret values that are assigned in a text. @param {string} text @param {Assignment[]} candidates */
function findAssigned(text, candidates) {
  let readTo = 0;
  return candidates.flatMap((assignment) => {
    if (assignment.start < readTo) return [];
    const reading = read(assignment, text);
    readTo = reading[1];
    return reading[0];
  });
}

/**
 * Returns the secrets in one assignment's value, and the offset where the value ends.
 * @param {Assignment} assignment @param {string} text @returns {ValueResult}
 */
function read(assignment, text) {
  const at = assignment.valueStart;
  const quoted = QUOTED.matchWithOffsets(text, at);
  if (quoted) {
    const findings = inQuotes(assignment, quoted);
    return [findings, findings.at(-1)?.end ?? at];
  }
  if (assignment.inQuery) return inQuery(assignment, text);
  const cookies = /cookie$/i.test(assignment.name) && COOKIES.match(text, at);
  return cookies ? [shifted(findCookies(cookies.text), at), cookies.end] : unquoted(assignment, text);
}

/**
 * Returns the secret values in source code. Each lies within one string literal or comment, so that the code
 * stays valid after redaction.
 * @param {string} source @param {Language} language @param {Assignment[]} candidates
 */
function findAssignedInSource(source, language, candidates) {
  const extents = candidates.length ? [...TEXT_IN[language].all(source, 0, "g")] : [];
  const starts = extents.map((extent) => extent.start);
  const textEnd = (/** @type {number} */ at) => extents[countUpTo(starts, at) - 1]?.end ?? -1;
  let readTo = 0;
  return candidates.flatMap((assignment) => {
    const at = assignment.valueStart;
    if (assignment.start < readTo) return [];
    const quoted = QUOTED.matchWithOffsets(source, at);
    if (quoted) {
      const colon = assignment.operator.trim() === ":" && textEnd(assignment.start) <= assignment.start;
      const isOther = colon && (language === "python" || isOption(assignment, quoted, source));
      if (quoted.end > textEnd(at) || quoted.text.includes("{") || isOther) return [];
      readTo = quoted.end;
      return inQuotes(assignment, quoted);
    }
    if (!assignment.inQuery || at >= textEnd(at)) return [];
    const reading = inQuery(assignment, source);
    readTo = reading[1];
    return reading[0];
  });
}

/**
 * True for a harmless value after a colon, as in `credentials: "include"` or `known ? user.token :
 * "anonymous"`.
 * @param {Assignment} assignment @param {Match} quoted @param {string} source
 */
function isOption(assignment, quoted, source) {
  const value = quoted.group(quoted.lastGroup()) ?? "";
  const before = source.slice(Math.max(0, assignment.start - 2), assignment.start);
  return size(value) < 6 || isDummy(value) || /(?:[?.]|\? )$/.test(before);
}

/** @param {Assignment} assignment @param {Match} quoted */
function inQuotes(assignment, quoted) {
  const group = quoted.lastGroup();
  const value = quoted.group(group) ?? "";
  const namesAVariable = isUpper(value) && value.includes("_") && isWordy(value);
  if (
    namesAVariable ||
    repeatsName(assignment, value) ||
    REFERENCE.match(value) ||
    isParserTerm(assignment, value)
  ) {
    return [];
  }
  return shifted(findInField(assignment.name, value), quoted.startOf(group));
}

/** @param {Assignment} assignment @param {string} text @returns {ValueResult} */
function inQuery(assignment, text) {
  const at = assignment.valueStart;
  const value = stripEnd(PARAMETER.match(text, at)?.text ?? "", /[.:]/);
  if (!value || REFERENCE.match(value) || value === "$" || cannotBeSecret(assignment.name, value))
    return [[], at + value.length];
  const contextual = isSecretName(assignment.name) || hasDigit(value);
  return [[finding(at, value, "secret URL parameter", contextual, unquote(value))], at + value.length];
}

/** @param {Assignment} assignment @param {string} text @returns {ValueResult} */
function unquoted(assignment, text) {
  const at = assignment.valueStart;
  const word = /** @type {Match} it matches the empty string */ (WORD.matchWithOffsets(text, at));
  const opening = text.slice(Math.max(0, assignment.start - 80), assignment.start);
  const line = LINE_OPENING.search(opening) && REST_OF_LINE.match(text, at);
  const start = line ? at : word.startOf(1);
  const value = line ? (line.group(1) ?? "") : stripEnd(word.group(1) ?? "", /[.:?]/);
  if (CODE.match(text, start) || REFERENCE.match(value) || value === "" || value === "$")
    return [[], word.end];
  if (start === at && cannotBeSecret(assignment.name, value)) return [[], word.end];
  if (!looksSecret(assignment, value, Boolean(line), start > at)) return [[], word.end];
  const secret = assignment.operator === "=" && !isUpper(assignment.name) ? unquote(value) : value;
  return [[finding(start, value, RULE, true, secret)], start + value.length];
}

/**
 * True if an unquoted value looks like a secret. It may be prose or code, so the less the syntax looks like
 * an assignment, the more random the value must look.
 * @param {Assignment} assignment @param {string} value @param {boolean} alone @param {boolean} hasScheme
 */
function looksSecret(assignment, value, alone, hasScheme) {
  const { name, operator } = assignment;
  if (isDummy(value) || !isPrintable(value) || isParserTerm(assignment, value)) return false;
  if (repeatsName(assignment, value)) return false;
  if (IDENTIFIER.match(value) && !(isUpper(name) && alone)) return operator === "=" && !isSecretName(value);
  if (operator === "=") return true;
  if (size(value) < 4) return false;
  const looksRandom = hasDigit(value) || (size(value) >= 16 && !isLower(value));
  if (["is", "is:"].includes(operator.trim()))
    return looksRandom && size(value) >= 6 && !/^\d+-?[a-z]+$/.test(value);
  return looksRandom || alone || operator === " " || (hasScheme && !isLower(value));
}

/**
 * True if the value only repeats the name, as in `this.password = password`.
 * @param {Assignment} assignment @param {string} value
 */
function repeatsName(assignment, value) {
  return assignment.name.toLowerCase().replaceAll("_", "").endsWith(value.toLowerCase().replaceAll("_", ""));
}

/**
 * True if this is a parser's token or a map's key, and not a credential.
 * @param {Assignment} assignment @param {string} value
 */
function isParserTerm(assignment, value) {
  return isAmbiguous(assignment.name) && (size(value) < 6 || isWordy(value));
}

module.exports = { findAssigned, findAssignedInSource, scan };
