"use strict";
// Reads a Postgres statement for the parameters, literals and result columns that hold secrets. It follows
// Python's hooks/databases/sql_secrets.py.

const { KEYWORDS, LABEL_KEYWORDS } = require("../../redact/names.js");
const { SECRET, markFor } = require("./secret_marks.js");

/** @typedef {import("./secret_marks.js").Mark} Mark */
/** @typedef {{kind: string, text: string, word: string, start: number}} Token `word` is in lower case. */
/**
 * Where the secrets of a statement are. Nothing in it may be changed, since it is cached.
 * @typedef {object} SqlSecrets
 * @property {string} statement With `?` in place of each of `literals`.
 * @property {[string | Buffer, Mark | undefined][]} literals Those that are secret, or binary.
 * @property {Map<number, Mark>} parameters By position, from 0.
 * @property {Map<string, Mark>} aliases The result columns that are a secret column under another name.
 */

const TOKEN = new RegExp(
  String.raw`--[^\n]*|/\*.*?(?:\*/|$)` +
    String.raw`|(?<string>[Ee]'[^'\\]*(?:(?:''|\\.)[^'\\]*)*'|[XxNn]?'[^']*(?:''[^']*)*'` +
    String.raw`|\$(?<tag>[A-Za-z_]*)\$.*?\$\k<tag>\$)` +
    String.raw`|(?<parameter>\$\d+)|(?<number>\d[\w.]*)|(?<name>[\w\x80-\uffff]+|"[^"]*(?:""[^"]*)*")` +
    String.raw`|(?<sign>::\s*\w+(?:\[\])?|->>?|[<>!:=]+|\S)`,
  "gs",
);
const KINDS = ["string", "parameter", "number", "name", "sign"];
const HINT = new RegExp(String.raw`${KEYWORDS}|${LABEL_KEYWORDS}|'\\+x|x'`, "i");
const COMPARISONS = new Set("= == <> != := => like ilike in is to".split(" "));
const CLAUSES = new Set(
  (
    "and or where from select order group having limit offset returning on when then else end union join " +
    "values set for valid , )"
  ).split(" "),
);
const HEX_LITERAL = /^(?:[Ee]?'\\\\?x|[Xx]')((?:[\dA-Fa-f]{2}){6,})'$/;
/** @type {Record<string, string>} */
const ESCAPES = { n: "\n", r: "\r", t: "\t", 0: "\0" };
const [MAX_CACHED, MAX_CACHED_CHARACTERS] = [512, 4096];

/** The marks of each table that this process has created with a secret column. @type {Map<string, (Mark | null)[]>} */
const tables = new Map();
/** @type {Map<string, SqlSecrets>} */
const cache = new Map();

/** @param {string} statement @returns {SqlSecrets} */
function sqlSecrets(statement) {
  if (statement.length > MAX_CACHED_CHARACTERS) return read(statement);
  const found = cache.get(statement) ?? read(statement);
  if (cache.size >= MAX_CACHED) cache.clear();
  cache.set(statement, found);
  return found;
}

/** @param {string} statement @returns {SqlSecrets} */
function read(statement) {
  /** @type {SqlSecrets} */
  const found = { statement, literals: [], parameters: new Map(), aliases: new Map() };
  const lowered = statement.toLowerCase();
  if (!HINT.test(lowered) && ![...tables.keys()].some((table) => lowered.includes(table))) return found;
  const tokens = [...statement.matchAll(TOKEN)].flatMap(({ 0: text, groups, index: start }) => {
    const kind = KINDS.find((each) => groups?.[each]);
    return kind ? [{ kind, text, word: text.toLowerCase(), start }] : [];
  });
  const marks = new Reader(tokens, found.aliases).read();
  let [kept, copied] = ["", 0];
  for (const [at, { kind, text, start }] of tokens.entries()) {
    const mark = marks.get(at);
    if (kind === "parameter" && mark) found.parameters.set(Number(text.slice(1)) - 1, mark);
    if (kind !== "string" && kind !== "number") continue;
    const binary = HEX_LITERAL.exec(text);
    if (!mark && !binary) continue;
    found.literals.push([binary ? Buffer.from(binary[1], "hex") : decoded(text), mark]);
    kept += `${statement.slice(copied, start)}?`;
    copied = start + text.length;
  }
  return { ...found, statement: kept + statement.slice(copied) };
}

/** Returns the value of a string or number. @param {string} literal */
function decoded(literal) {
  if (literal[0] === "$") {
    const tagSize = literal.indexOf("$", 1) + 1;
    return literal.slice(tagSize, -tagSize);
  }
  if (!literal.endsWith("'")) return literal;
  const text = literal.slice(literal.indexOf("'") + 1, -1).replaceAll("''", "'");
  return /^e/i.test(literal) ? text.replace(/\\(.)/g, (_, sign) => ESCAPES[sign] ?? sign) : text;
}

/** @param {string} text */
const bare = (text) => text.replace(/^["']|["']$/g, "");

/** Finds the tokens that are compared with a secret column, or are put into one. */
class Reader {
  /** @type {Map<number, Mark>} */
  #marks = new Map();
  #tokens;
  #aliases;

  /** @param {Token[]} tokens @param {Map<string, Mark>} aliases */
  constructor(tokens, aliases) {
    this.#tokens = tokens;
    this.#aliases = aliases;
  }

  /** Returns the marks by the index of each token. */
  read() {
    for (const [at, { kind, word }] of this.#tokens.entries()) {
      if ((word === "into" || word === "insert") && !this.#is(at + 1, "into", "(")) this.#insert(at + 1);
      else if (word === "table") this.#create(this.#is(at + 1, "if") ? at + 4 : at + 1);
      else if (word === "identified") this.#expression(at + 2, SECRET);
      else if (kind === "name" || this.#is(at - 1, "->", "->>")) this.#column(at, this.#markOf(at));
    }
    return this.#marks;
  }

  /** Returns a token in lower case. Past either end there is `;`. @param {number} at */
  #word(at) {
    return this.#tokens[at]?.word ?? ";";
  }

  /** @param {number} at @param {string[]} words */
  #is(at, ...words) {
    return words.includes(this.#word(at));
  }

  /** Returns the mark for a value under the name that a token is. @param {number} at */
  #markOf(at) {
    const token = this.#tokens[at];
    return token?.kind === "name" || token?.kind === "string" ? markFor(bare(token.text)) : null;
  }

  /** @param {number} at @param {Mark | null} mark */
  #column(at, mark) {
    if (!mark) return;
    const before = this.#is(at - 1, ".") ? at - 3 : at - 1;
    if (before > 0 && this.#is(before, "=", "<>", "!=")) this.#marks.set(before - 1, mark);
    let after = at + 1;
    while (this.#is(after, ")", "not") || this.#word(after).startsWith("::")) after += 1;
    if (COMPARISONS.has(this.#word(after))) this.#expression(after + 1, mark);
    else if (this.#is(after, "as") && !this.#is(at + 1, ")"))
      this.#aliases.set(bare(this.#word(after + 1)), mark);
    else if (["string", "parameter"].includes(this.#tokens[after]?.kind)) this.#marks.set(after, mark); // PASSWORD 'x'
  }

  /**
   * Marks the expression that starts here, except for its subqueries. Returns where it ends.
   * @param {number} start @param {Mark | null | undefined} columnMark
   */
  #expression(start, columnMark) {
    /** @type {(Mark | null | undefined)[]} */
    const outer = [];
    let [at, mark, cases] = [start, columnMark, 0];
    for (; !this.#is(at, ";"); at += 1) {
      const word = this.#word(at);
      if (word === "(" || word === "[") outer.push(mark);
      else if (outer.length) mark = this.#is(at, ")", "]") ? outer.pop() : word === "select" ? null : mark;
      else if (word === "case" || (cases && word === "end")) cases += word === "case" ? 1 : -1;
      else if (!cases && CLAUSES.has(word)) break;
      const isCondition = cases && !this.#is(at - 1, "then", "else");
      if (mark && !isCondition && this.#tokens[at].kind !== "name") this.#marks.set(at, mark);
    }
    return at;
  }

  /** Returns the name of a table without its schema, and the index after it. @param {number} start */
  #table(start) {
    let at = start;
    while (this.#is(at + 1, ".")) at += 2;
    return { table: bare(this.#word(at)), end: this.#is(at + 1, "as") ? at + 3 : at + 1 };
  }

  /** Returns the marks of the columns that a bracket lists or defines, and the index after it. @param {number} start */
  #columns(start) {
    /** @type {(Mark | null)[]} */
    const marks = [];
    let [at, depth] = [start, 0];
    while (!this.#is(at, ";")) {
      depth += Number(this.#is(at, "(")) - Number(this.#is(at, ")"));
      at += 1;
      if (depth === 0) break;
      if (depth === 1 && this.#is(at - 1, "(", ",")) marks.push(this.#markOf(at));
    }
    return { marks, at };
  }

  /** @param {number} start */
  #create(start) {
    const { table, end } = this.#table(start);
    const marks = this.#is(end, "(") ? this.#columns(end).marks : [];
    if (!marks.some(Boolean)) return;
    tables.set(table, marks);
    cache.clear();
  }

  /** @param {number} start */
  #insert(start) {
    const { table, end } = this.#table(start);
    let { marks, at } = this.#is(end, "(") ? this.#columns(end) : { marks: tables.get(table) ?? [], at: end };
    if (!marks.some(Boolean)) return;
    // Libraries insert many rows with a SELECT from UNNEST or from VALUES.
    while (!this.#is(at, "values", "unnest", ";"))
      at = this.#is(at, "select") ? this.#row(at + 1, marks) : at + 1;
    while (this.#is(at, "values", "unnest", ",") && this.#is(at + 1, "(")) at = this.#row(at + 2, marks) + 1;
  }

  /**
   * Marks a list of expressions, one for each column. Returns where it ends.
   * @param {number} start @param {(Mark | null)[]} marks
   */
  #row(start, marks) {
    let at = this.#expression(start, marks[0]);
    for (let column = 1; this.#is(at, ","); column += 1) at = this.#expression(at + 1, marks[column]);
    return at;
  }
}

module.exports = { sqlSecrets };
