"use strict";
// Decides which names of variables, fields, headers and query parameters hold secrets.

const { rule, words: wordSet } = require("./patterns.js");
const { isUpper, size, stripEnd } = require("./strings.js");

/** Every secret name contains one of these, so a search of a text can start from them. */
const KEYWORDS = [...wordSet("keywords")].join("|");
const KEYWORD = new RegExp(KEYWORDS, "i");
/** A secret label contains one of these, or one of `KEYWORDS`. */
const LABEL_KEYWORDS = [...wordSet("label_keywords")].join("|");
const ANY_KEYWORD = new RegExp(`${KEYWORDS}|${LABEL_KEYWORDS}`, "i");
const SECRET_LABEL = rule("secret_label");
const MAX_LABEL = 200;
const MAX_LENGTH = 128;
const MAX_CACHED = 4096;
const QUALIFIERS = wordSet("qualifiers");
const ALWAYS = wordSet("always");
const LAST = wordSet("last");
const ENDINGS = [...wordSet("endings")];
const DESCRIPTIONS = wordSet("descriptions");
const OPEN_TOKENS = wordSet("open_tokens");
const SECRET_KEYS = wordSet("secret_keys");
const OPEN_KEYS = wordSet("open_keys");
const PASS_OWNERS = wordSet("pass_owners");
const PAT_ISSUERS = wordSet("pat_issuers");
const SIGNATURES = wordSet("signatures");

/** @type {Map<string, boolean>} */
const verdicts = new Map();

/** @param {string} name */
const wordsOf = (name) =>
  (name.match(/[A-Z]+(?![a-z])|[A-Z]?[a-z]+/g) ?? []).map((word) => word.toLowerCase());

/**
 * True if a variable, field, header or query parameter with this name holds a secret.
 * @param {string} name
 */
function isSecretName(name) {
  if (name.length > 2 * MAX_LENGTH || !KEYWORD.test(name)) return false;
  let secret = verdicts.get(name);
  if (secret === undefined) {
    if (verdicts.size >= MAX_CACHED) verdicts.clear();
    secret = size(name) <= MAX_LENGTH && classify(name);
    verdicts.set(name, secret);
  }
  return secret;
}

/**
 * True if a prompt, or a form field's label or selector, asks for a secret. `New password:` and `#login-pin`
 * do. `Password hint` and `Show password` do not.
 * @param {string} label
 */
function isSecretLabel(label) {
  if (label.length > 2 * MAX_LABEL || !ANY_KEYWORD.test(label) || size(label) > MAX_LABEL) return false;
  const phrase = label.replace(/(?<=[a-z])(?=[A-Z])|[_-]/g, " ").toLowerCase();
  return [...SECRET_LABEL.all(phrase, 0, "g")].some(
    (found) =>
      !found.group(1) ||
      !OPEN_TOKENS.has(stripEnd(phrase.slice(0, found.start), / /).split(" ").at(-1) ?? ""),
  );
}

/**
 * True if a URL parameter holds a secret. There, a plain `key` or a signature also grants access.
 * @param {string} name
 */
const isSecretParameter = (name) => SIGNATURES.has(name.toLowerCase()) || isSecretName(name);

/**
 * True if a secret name is also common for other things, as in `MEMORY_KEY = "chat_history"`.
 * @param {string} name
 */
function isAmbiguous(name) {
  const words = wordsOf(name);
  if (words.length === 1 && (words[0] === "token" || words[0] === "auth")) return true;
  return words.at(-1) === "key" && !words.some((word) => SECRET_KEYS.has(word));
}

/**
 * Decides mainly by the name's last word, after dropping qualifiers such as `prod` or `value`.
 * @param {string} name
 */
function classify(name) {
  if (name.split(" ").length > 3 || name.includes("/")) return false;
  const words = wordsOf(name);
  while (words.length > 1 && QUALIFIERS.has(words[words.length - 1])) words.pop();
  const phrase = ` ${words.join(" ")} `;
  if (!words.length || /^ (has|is|use|num) | allow credentials $/.test(phrase)) return false;
  if (phrase.endsWith(" access key id ")) return true;
  const [last, before] = [words[words.length - 1], words.at(-2) ?? ""];
  if (LAST.has(last) || ENDINGS.some((ending) => last.endsWith(ending))) {
    return !phrase.endsWith(" application credentials "); // By convention, that holds the path of a key file.
  }
  if (last === "auth") return ["", "basic", "proxy", "x"].includes(before);
  if (DESCRIPTIONS.has(last)) return false;
  if (words.some((word) => ALWAYS.has(word)) || phrase.includes(" api key ")) return true;
  if (last === "token") return !OPEN_TOKENS.has(before) && !words.includes("page");
  const isUpperCompound = isUpper(name) && before !== "";
  if (last === "key") return SECRET_KEYS.has(before) || (isUpperCompound && !OPEN_KEYS.has(before));
  if (last === "pass") return PASS_OWNERS.has(before) || isUpperCompound;
  if (last === "pat") return PAT_ISSUERS.has(before);
  return last === "pwd" && name !== "PWD" && before !== "old";
}

module.exports = {
  KEYWORDS,
  LABEL_KEYWORDS,
  isAmbiguous,
  isSecretLabel,
  isSecretName,
  isSecretParameter,
  wordsOf,
};
