"use strict";
// Finds the secret part of a value whose name says that it is secret.

const { finding, hasPlaceholder } = require("./findings.js");
const { cannotBeSecret, isExempt, isHarmlessCookie } = require("./harmless.js");
const { isAmbiguous } = require("./names.js");
const { rule, words } = require("./patterns.js");
const { hasDigit, strip } = require("./strings.js");
const { isWordy } = require("./vault.js");

const RULE = "secret-named field";
const SCHEME = rule("scheme", false);
const COOKIE = rule("cookie", false);
const COOKIE_ATTRIBUTES = words("cookie_attributes");

/**
 * Returns the whole value as a secret, except for an authentication scheme and the names and attributes of
 * cookies.
 * @param {string} name @param {string} value
 */
function findInField(name, value) {
  if (isExempt(name)) return [];
  if (/cookies?$/i.test(name) && COOKIE.match(value)) return findCookies(value);
  const start = SCHEME.match(value)?.end ?? 0;
  const secret = strip(value.slice(start));
  if (!secret || hasPlaceholder(secret) || (!start && cannotBeSecret(name, secret))) return [];
  return [finding(value.indexOf(secret, start), secret, RULE, !(isAmbiguous(name) && isWordy(secret)))];
}

/** @param {string} header */
function findCookies(header) {
  return [...COOKIE.all(header)].flatMap((cookie) => {
    const [name, value] = [cookie.group(1) ?? "", cookie.group(2)];
    if (!value || COOKIE_ATTRIBUTES.has(name.toLowerCase()) || hasPlaceholder(value)) return [];
    if (isHarmlessCookie(name, value)) return [];
    // A cookie with no digit may be a preference, so it is not removed from other text.
    return [finding(cookie.startOf(2), value, "cookie", hasDigit(value))];
  });
}

module.exports = { RULE, findCookies, findInField };
