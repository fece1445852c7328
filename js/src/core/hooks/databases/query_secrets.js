"use strict";
// Marks the secrets in a query and in its result, by the rules of Python's hooks/databases/query_secrets.py.

const { storedCell } = require("./cells.js");
const { Marker, PIN, SECRET, TOKEN, markFor } = require("./secret_marks.js");
const { sqlSecrets } = require("./sql_secrets.js");

/** @typedef {import("./secret_marks.js").Mark} Mark */
/** @typedef {import("./query.js").QueryRequest} QueryRequest */
/** @typedef {import("./query.js").QueryResult} QueryResult */

/** @template T @param {string} names @param {T} value @returns {[string, T][]} */
const each = (names, value) => names.split(" ").map((name) => [name, value]);

/** Redis commands that take a key's values, with the range of those among the arguments. */
const TAKE_VALUES = new Map([
  ...each("SET SETNX GETSET APPEND", [1, 2]),
  ...each("SETEX PSETEX LSET LREM JSON.SET", [2, 3]),
  ...each("LPUSH RPUSH LPUSHX RPUSHX SADD SREM SISMEMBER SMISMEMBER", [1, Infinity]),
]);
/** Those that take names and values in turn, with the index of the first name. */
const TAKE_PAIRS = new Map([...each("MSET MSETNX", 0), ...each("HSET HMSET HSETNX", 1), ["CONFIG SET", 0]]);
const GIVE_VALUES = new Set(
  "GET GETDEL GETEX GETSET GETRANGE SET JSON.GET HVALS LRANGE LINDEX LPOP RPOP SMEMBERS SPOP SRANDMEMBER".split(
    " ",
  ),
);
const GIVE_PAIRS = new Set("HGETALL HSCAN XRANGE XREVRANGE XREAD XREADGROUP CONFIG".split(" "));
/** How Postgres quotes the value that broke a constraint. */
const QUOTED_VALUES = /Key \((.*?)\)=\((.*)\)/g;
const MIN_QUOTED = 3;
const MAX_KEY = 512;

/** The secrets of one query. `request` is its request with those marked. */
class QuerySecrets {
  #marker = new Marker({ isRequest: true });
  /** @type {Map<string, Mark> | undefined} */
  #aliases;
  #original;
  #queued;

  /** @param {QueryRequest} request @param {QueryRequest[]} [queued] For Redis's EXEC, the commands that it runs. */
  constructor(request, queued = []) {
    this.#original = request;
    this.#queued = queued;
    this.request = { ...request, ...(request.system === "redis" ? this.#arguments() : this.#sql()) };
  }

  /** Returns the query's result with its secrets marked. @param {QueryResult} result @returns {QueryResult} */
  marked(result) {
    const marker = new Marker({ isRequest: false });
    const { reply, native } = result;
    if (this.#queued.length && reply?.length === this.#queued.length && Array.isArray(reply))
      return { ...result, reply: this.#queued.map((request, at) => markedReply(request, reply[at], marker)) };
    if (reply !== undefined) return { ...result, reply: markedReply(this.#original, reply, marker) };
    /** @param {QueryResult} table */
    const markedTable = (table) => {
      const marks = table.columns?.map((name) => markFor(name) ?? this.#aliases?.get(name.toLowerCase()));
      if (!marks?.some(Boolean)) return table;
      return {
        ...table,
        rows: table.rows?.map((row) => row.map((cell, at) => marker.value(cell, marks[at]))),
      };
    };
    const earlier = native?.earlier && { native: { ...native, earlier: native.earlier.map(markedTable) } };
    return { ...markedTable(result), ...earlier };
  }

  /** Returns the secrets that the text of an error gives away. @param {string} error */
  quotedIn(error) {
    const found = this.#marker.texts.filter((text) => error.includes(text));
    for (const [, columns, quoted] of error.matchAll(QUOTED_VALUES)) {
      const [names, values] = [columns.match(/[\w.]+/g) ?? [], quoted.split(", ")];
      if (names.length === values.length) found.push(...values.filter((_, at) => markFor(names[at])));
      else if (names.some(markFor)) found.push(quoted);
    }
    return found.filter((text) => text.length >= MIN_QUOTED);
  }

  #sql() {
    const { statement, literals, parameters, aliases } = sqlSecrets(this.#original.statement);
    this.#aliases = aliases;
    /** @type {Partial<QueryRequest>} */
    const marked = { statement };
    if (literals.length) {
      marked.literals = literals.map(([value, mark]) =>
        this.#marker.value(Buffer.isBuffer(value) ? storedCell(value) : value, mark),
      );
    }
    if (parameters.size && this.#original.parameters)
      marked.parameters = this.#original.parameters.map((item, at) =>
        this.#marker.value(item, parameters.get(at)),
      );
    return marked;
  }

  #arguments() {
    const { statement: command, parameters: given = [] } = this.#original;
    const [start, end] = TAKE_VALUES.get(command) ?? [0, 0];
    const firstName = command === "XADD" ? given.length % 2 : (TAKE_PAIRS.get(command) ?? Infinity);
    /** @param {number} at */
    const markAt = (at) => {
      if (command === "AUTH") return at === given.length - 1 ? SECRET : null;
      if (at >= start && at < end) return keyMark(given[0]);
      if (at <= firstName || (at - firstName) % 2 === 0) return null;
      return keyMark(given[at - 1]) ?? (command[0] === "H" ? keyMark(given[0]) : null);
    };
    return { parameters: given.map((item, at) => this.#marker.value(item, markAt(at))) };
  }
}

/** @param {QueryRequest} request @param {any} reply @param {Marker} marker */
function markedReply({ statement: command, parameters: given = [] }, reply, marker) {
  if (reply === "OK" || reply === "QUEUED") return reply;
  if (GIVE_VALUES.has(command)) return marker.value(reply, keyMark(given[0]));
  if (command === "HGET") return marker.value(reply, keyMark(given.at(-1)) ?? keyMark(given[0]));
  if ((command === "MGET" || command === "HMGET") && Array.isArray(reply)) {
    const [names, mark] = command === "MGET" ? [given, null] : [given.slice(1), keyMark(given[0])];
    return reply.map((item, at) => marker.value(item, keyMark(names[at]) ?? mark));
  }
  if (!GIVE_PAIRS.has(command.split(" ")[0])) return reply;
  return markedPairs(reply, marker, command === "HGETALL" ? keyMark(given[0]) : null);
}

/**
 * Marks the values in every list of names and values that a reply holds.
 * @param {any} reply @param {Marker} marker @param {Mark | null} mark @returns {any}
 */
function markedPairs(reply, marker, mark) {
  if (!Array.isArray(reply)) return reply;
  return reply.map((item, at) =>
    at % 2 && !Array.isArray(item)
      ? marker.value(item, keyMark(reply[at - 1]) ?? mark)
      : markedPairs(item, marker, mark),
  );
}

/**
 * Returns the mark for what is under a key such as `user:7:api_key`, or less surely `api_key:7:name`.
 * @param {unknown} key @returns {Mark | null}
 */
function keyMark(key) {
  if (typeof key !== "string" || key.length >= MAX_KEY) return null;
  const others = key.split(/[:/.|]/).map(markFor);
  const last = others.pop() ?? null;
  if (last || !others.some(Boolean)) return last;
  return others.every((mark) => !mark || mark === PIN) ? PIN : TOKEN;
}

module.exports = { QuerySecrets };
