"use strict";
// Finds secrets in XML elements. Those in attributes read as assignments, or as pairs.

const { RULE } = require("./fields.js");
const { shifted } = require("./findings.js");
const { isSecretLabel, isSecretName } = require("./names.js");
const { findInMember, namesSecret, paired } = require("./pairs.js");
const { rule, whole } = require("./patterns.js");
const { size } = require("./strings.js");
const { isWordy } = require("./vault.js");

const [ELEMENT, NAME, TEMPLATE] = [rule("xml_element"), rule("xml_name"), whole("template")];
/** @type {Record<string, string>} */
const ENTITIES = { lt: "<", gt: ">", quot: '"', apos: "'", amp: "&" };

/**
 * Returns the content of each element whose tag, `name` attribute or preceding `<name>` is secret.
 * @param {string} text
 */
function findInElements(text) {
  let previousName = "";
  return [...ELEMENT.all(text)].flatMap((element) => {
    const group = element.lastGroup();
    const [tag, content] = [element.group(1) ?? "", element.group(group) ?? ""];
    const label =
      NAME.search(element.group(2) ?? "")?.group(1) ?? (/^(?:value|string)$/i.test(tag) ? previousName : "");
    previousName = /^(?:name|key)$/i.test(tag) ? content : "";
    const field = fieldOf(tag, label, content);
    if (!field || TEMPLATE.match(content)) return [];
    const findings = findInMember(field, content).map((found) =>
      group === 3
        ? found
        : { ...found, secret: found.secret.replace(/&(lt|gt|quot|apos|amp);/g, (_, name) => ENTITIES[name]) },
    );
    return shifted(findings, element.startOf(group));
  });
}

/** @param {string} tag @param {string} label @param {string} content */
function fieldOf(tag, label, content) {
  if (isSecretName(tag) || (isSecretLabel(tag) && size(content) > 2 && !isWordy(content)))
    return paired(tag, content) && { name: tag, rule: RULE };
  return namesSecret(label) && !(isWordy(content) && isSecretLabel(content)) ? paired(label, content) : null;
}

module.exports = { findInElements };
