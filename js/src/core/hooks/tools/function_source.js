"use strict";
// Inspects a function's source text, because JavaScript exposes neither its parameters nor its closure.

const QUOTED = /\/\/.*|\/\*[\s\S]*?\*\/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`/g;
const NAME = /[A-Za-z_$][\w$]*/g;
const DECLARED =
  /\b(?:const|let|var)\b\s*(?:[\w$]+|[{[][^=;]*)|,\s*[\w$]+\s*=(?!=)|\([^()]*\)\s*(?:=>|\{)|[\w$]+\s*=>/g;
/** `++count`, which is turned into `count++` for CHANGED. */
const PREFIXED = /(\+\+|--)([A-Za-z_$][\w$.#]*)/g;
const CHANGED =
  /(?<![\w$.])([A-Za-z_$][\w$]*)(?:\.[\w$#]+|\[[^\]\n]{0,80}\]){0,8}\s*(?:\+\+|--|(?:[-+*/]|\?\?|\|\|)?=(?![=>])|\.(?:push|pop|shift|unshift|splice|set|add|clear)\()/g;

/**
 * Returns the parameter names, or null if a parameter is destructured or a rest parameter.
 * @param {string} source
 */
function parameterNames(source) {
  const [, listed, lone] =
    /^[^(=]*\(([^()]*)\)|^(?:async\s+)?([\w$]+)\s*=>/.exec(source.replace(QUOTED, "")) ?? [];
  const names = (listed ?? lone ?? "").split(",").map((each) => each.replace(/=.*/s, "").trim());
  return names.every((name) => /^[\w$]*$/.test(name)) ? names.filter(Boolean) : null;
}

/**
 * Returns the first variable from outside the function that it seems to change. This is a heuristic.
 * @param {string} source
 */
function outerVariableChanged(source) {
  const code = source.slice(0, 20_000).replace(QUOTED, '""').replace(PREFIXED, "$2$1");
  const declaring = (code.match(DECLARED) ?? []).filter((text, at) => !at || !/^\(.*\{$/s.test(text));
  const own = new Set(declaring.flatMap((text) => text.match(NAME) ?? []));
  return [...code.matchAll(CHANGED)].map((found) => found[1]).find((name) => !own.has(name));
}

/** @type {WeakMap<Function, Set<string>>} */
const words = new WeakMap();

/** Returns every word in a function's text that could be a name. @param {Function} body */
function wordsOf(body) {
  const found = words.get(body) ?? new Set(Function.prototype.toString.call(body).match(NAME));
  words.set(body, found);
  return found;
}

module.exports = { outerVariableChanged, parameterNames, wordsOf };
