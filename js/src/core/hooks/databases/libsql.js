"use strict";
// Hooks the local SQLite client of `@libsql/client`, in which Mastra keeps its memory. Every statement goes through
// `executeStmt` or `executeMultiple`. A replay answers them, and gives the client an empty database in memory.

const { contained, current, processSession } = require("../../session.js");
const { decode } = require("../../values.js");
const callers = require("../callers.js");
const { recordsFrameworks } = require("../tools/missed_tools.js");
const { rawCell, storedCell, storedParameter } = require("./cells.js");
const { Query } = require("./query.js");
const { unmarked } = require("./secret_marks.js");
const { operationOf, writesData } = require("./sql_verbs.js");

/** The client asks SQLite whether a transaction is open, so a replay runs these too. */
const TRANSACTION = /^\s*(BEGIN|COMMIT|END|ROLLBACK(?!.*\bTO\b))\b/i;
/** What a store sends each time it starts, whatever the database holds. */
const SETUP = /^\s*(CREATE [\w ]+ IF NOT EXISTS |PRAGMA \w+ ?=|SELECT 1 AS checkThat)/i;

/** @param {any} value */
function stored(value) {
  if (typeof value === "bigint") return { integer: String(value) };
  if (value instanceof ArrayBuffer) return { blob: storedCell(Buffer.from(value)) };
  return typeof value === "number" && !Number.isFinite(value) ? { real: String(value) } : value;
}

/** Reverses `stored`. @param {any} cell */
function restored(cell) {
  if (Object(cell) !== cell) return cell;
  if ("blob" in cell) return new Uint8Array(rawCell(cell.blob)).buffer;
  return "integer" in cell ? BigInt(cell.integer) : Number(cell.real);
}

/** @param {any} value */
function parameter(value) {
  if (value instanceof ArrayBuffer || value instanceof Uint8Array)
    return storedParameter(Buffer.from(new Uint8Array(value)));
  return storedParameter(value instanceof Date ? value.valueOf() : value);
}

/** @param {any} given A statement's text, or an object with `sql` and `args`. */
function requestOf(given) {
  const { sql = given, args = [] } = given;
  /** @type {import("./query.js").QueryRequest} */
  const request = { system: "libsql", statement: String(sql) };
  if (!Array.isArray(args)) {
    // By name, so that redaction knows a secret.
    request.options = Object.fromEntries(Object.entries(args).map(([name, each]) => [name, parameter(each)]));
  } else if (args.length) request.parameters = args.map(parameter);
  return request;
}

/** @param {any} set The client's `ResultSet`, or undefined for a script. @returns {import("./query.js").QueryResult} */
function resultOf(set) {
  if (!set) return { native: {} };
  if (!set.columns.length)
    return { count: set.rowsAffected, native: { rowid: String(set.lastInsertRowid ?? 0) } };
  const rows = set.rows.map((/** @type {ArrayLike<unknown>} */ row) => Array.from(row, stored));
  return { columns: set.columns, rows, native: { types: set.columnTypes } };
}

/**
 * Returns a connection that gives a recorded result to any statement, from which the client builds its own rows.
 * @param {import("./query.js").QueryResult} result
 */
function answering({ columns, rows = [], count, native = {} }) {
  const statement = {
    safeIntegers() {},
    raw() {
      if (!columns) throw new TypeError("The statement returns no data."); // This is how the client finds out.
    },
    columns: () => columns?.map((name, at) => ({ name, type: native.types[at] })),
    all: () => rows.map((row) => row.map(restored)),
    run: () => ({ changes: count, lastInsertRowid: native.rowid }),
  };
  return { prepare: () => statement, exec() {} };
}

/** @param {Function} original */
function executeStmt(original) {
  return (/** @type {any} */ db, /** @type {any} */ given, /** @type {unknown} */ intMode) => {
    const scope = current();
    const request =
      scope &&
      contained(scope.session, "describing a query", () => recordsFrameworks(scope) && requestOf(given));
    if (!scope || !request) return original(db, given, intMode);
    const { session } = scope;
    const { statement } = request;
    if (session.live)
      processSession()?.refuse("use a libSQL database for real", "Use --stub-tool for this tool.");
    const query = new Query(scope, request, {
      operation: operationOf(statement),
      writes: writesData(statement) && !/^\s*PRAGMA\b/i.test(statement),
      site: contained(session, "describing a query", () => callers.site(session.root)),
      isSetup: SETUP.test(statement),
    });
    try {
      if (session.live) {
        const set = original(db, given, intMode);
        contained(session, "recording a query's result", () => {
          const result = resultOf(set);
          query.finish(result, JSON.stringify(result).length);
        });
        return set;
      }
      if (query.recorded.error) throw decode(query.recorded.error);
      const result = unmarked(query.recorded.value);
      query.finish(result);
      return original(TRANSACTION.test(statement) ? db : answering(result), given, intMode);
    } catch (error) {
      query.fail(error);
      throw error;
    }
  };
}

/** @param {Function} original */
function _createClient(original) {
  return (/** @type {any} */ config) => {
    const scope = current();
    const isAnswered = scope && processSession()?.live === false && recordsFrameworks(scope);
    return original(isAnswered ? { ...config, path: "file::memory:" } : config);
  };
}

module.exports = { _createClient, executeMultiple: executeStmt, executeStmt };
