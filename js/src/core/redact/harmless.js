"use strict";
// Decides which values stay although they stand under a secret's name. A placeholder in place of an ordinary
// value sends a replayed agent down another branch.

const { isAmbiguous, wordsOf } = require("./names.js");
const { Pattern, rule, words } = require("./patterns.js");
const { patterns } = require("./rules.json");
const { isUpper } = require("./strings.js");
const { isWordy } = require("./vault.js");

const STATUSES = words("statuses");
const TOKEN_OWNERS = new Set([...words("token_owners"), ...words("secret_keys")]);
const WORD = new Pattern(`(?:${patterns.symbol}|${patterns.short_word})\\Z`);
const PREFERENCE = new Pattern(`(?:${patterns.preference})\\Z`);
const PASSWORD_NAME = rule("password_name");
const CREDENTIAL_COOKIE = rule("credential_cookie");
const MAX_LENGTH = 40;

/** @type {Set<string>} */
let exempt = new Set();

/** @param {string} name */
const plain = (name) => name.toLowerCase().replace(/[_-]/g, "");

/** Sets the names that the user has exempted, for every redactor of this process. @param {string[]} names */
function exemptNames(names) {
  exempt = new Set(names.map(plain));
}

/** Returns the names that the user has exempted. */
const exemptedNames = () => [...exempt];

/** True if the user has said that what stands under this name is no secret. @param {string} name */
const isExempt = (name) => exempt.size > 0 && exempt.has(plain(name));

/**
 * True for a name such as `token`, `sell_token` or `authorization`, which is also used for plain data.
 * @param {string} name
 */
function isOftenOrdinary(name) {
  const named = wordsOf(name);
  const isAKindOfToken =
    named.at(-1) === "token" && !isUpper(name) && !named.some((word) => TOKEN_OWNERS.has(word));
  const isUnclear = isAmbiguous(name) || named.join(" ") === "authorization" || isAKindOfToken;
  return isUnclear && !PASSWORD_NAME.search(name);
}

/**
 * True for a status, or under a name that is often ordinary, for a symbol or a short word. Any text can be a
 * password, so none is spared under a password's name.
 * @param {string} name @param {string} value
 */
function cannotBeSecret(name, value) {
  if (value.length > MAX_LENGTH) return false;
  if (STATUSES.has(value.toLowerCase())) return !PASSWORD_NAME.search(name);
  if (!isOftenOrdinary(name)) return false;
  // A phrase must end in a status, as `not_required` does. `valid-token` is a credential.
  const last = value.toLowerCase().split(/[ _-]/).at(-1) ?? "";
  return Boolean(WORD.match(value)) || (STATUSES.has(last) && isWordy(value));
}

/** True for an exempt cookie, or a preference such as `lang=en`. @param {string} name @param {string} value */
function isHarmlessCookie(name, value) {
  if (isExempt(name)) return true;
  const isPreference = WORD.match(value) || STATUSES.has(value) || PREFERENCE.match(value);
  return Boolean(isPreference) && !CREDENTIAL_COOKIE.search(name);
}

module.exports = { cannotBeSecret, exemptNames, exemptedNames, isExempt, isHarmlessCookie, isOftenOrdinary };
