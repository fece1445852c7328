"use strict";
// Turns the messages that pg-protocol has parsed into a query's result, and back. Cells stay the server's raw
// text, so the driver's own type parsers build every value.

const { QUERY_ANSWER_BYTES } = require("../../config/limits.js");
const { rawCell, storedCell } = require("./cells.js");

/** @typedef {import("./query.js").QueryResult} QueryResult */
/** @typedef {Record<string, any>} Message */

const FIELD_MEMBERS = ["tableID", "columnID", "dataTypeID", "dataTypeSize", "dataTypeModifier", "format"];
const CHANGED_ROWS = /^(?:INSERT \d+|UPDATE|DELETE|MERGE) (\d+)$/;

/** Gathers the messages that answer one request. */
class Answer {
  size = 0;
  /** One for each statement. `native.ends` is the name of its last message. @type {Record<string, any>[]} */
  #tables = [];
  /** @type {Record<string, any>} */
  #native = {};
  /** @type {QueryResult["error"]} */
  #error;
  #columns;

  /** @param {string[]} [columns] For a cursor, those that an earlier answer described. */
  constructor(columns) {
    this.#columns = columns;
  }

  #table() {
    if (!this.#tables.length || this.#tables.at(-1)?.native.ends) this.#tables.push({ native: {} });
    return this.#tables[this.#tables.length - 1];
  }

  /** @param {string} name @param {Message} message */
  add(name, message) {
    this.size += message.length ?? 0;
    if (this.size > QUERY_ANSWER_BYTES) this.#tables = [];
    else if (name === "dataRow") {
      const table = this.#table();
      table.columns ??= this.#columns;
      table.rows ??= [];
      table.rows.push(message.fields.map(storedCell));
    } else if (name === "rowDescription") {
      /** @type {Message[]} */
      const fields = message.fields;
      const table = Object.assign(this.#table(), { columns: fields.map((field) => field.name), rows: [] });
      table.native.fields = fields.map((field) => FIELD_MEMBERS.map((member) => field[member]));
    } else if (name === "commandComplete") {
      const [table, count] = [this.#table(), CHANGED_ROWS.exec(message.text)?.[1]];
      Object.assign(table.native, { ends: name, tag: message.text });
      if (count) table.count = Number(count);
    } else if (name === "portalSuspended" || name === "emptyQuery") this.#table().native.ends = name;
    else if (name === "noData") this.#table().native.noData = true;
    else if (name === "readyForQuery") this.#native.status = message.status;
    else if (name === "notice") {
      this.#native.notices ??= [];
      this.#native.notices.push(fieldsOf(message));
    } else if (name === "errorMessage") {
      this.#error = { type: message.code, message: message.message };
      this.#native.error = fieldsOf(message);
    }
  }

  /** Returns the result of the last statement, with any others in `native.earlier`. @returns {QueryResult} */
  result() {
    const [last, earlier] = [this.#tables.at(-1), this.#tables.slice(0, -1)];
    const native = { ...last?.native, ...this.#native, ...(earlier.length && { earlier }) };
    return { ...last, ...(this.#error && { error: this.#error }), native };
  }
}

/** An error or notice has every field, and those that the server left out are undefined. @param {Message} message */
function fieldsOf(message) {
  return Object.fromEntries(Object.entries(message).map(([name, value]) => [name, value ?? null]));
}

/** @param {object} message @param {Message} fields */
function withFields(message, fields) {
  for (const [name, value] of Object.entries(fields)) Reflect.set(message, name, value ?? undefined);
  return message;
}

/**
 * Yields the event name and message of all that a result holds, up to `readyForQuery`.
 * @param {QueryResult} result @param {any} classes The exports of pg-protocol's `messages`.
 * @returns {Generator<[string, any]>}
 */
function* messagesOf(result, classes) {
  const { earlier = [], notices = [], error } = result.native ?? {};
  for (const fields of notices) yield ["notice", withFields(new classes.NoticeMessage(), fields)];
  for (const { columns, rows = [], native } of [...earlier, result]) {
    if (native.fields) {
      const fields = native.fields.map(
        (/** @type {any[]} */ members, /** @type {number} */ at) =>
          new classes.Field(columns[at], ...members),
      );
      yield ["rowDescription", { name: "rowDescription", fieldCount: fields.length, fields }];
    }
    if (native.noData) yield ["noData", classes.noData];
    for (const row of rows) yield ["dataRow", new classes.DataRowMessage(0, row.map(textOf))];
    if (native.ends) yield [native.ends, { name: native.ends, text: native.tag }];
  }
  if (error) yield ["errorMessage", withFields(new classes.DatabaseError(result.error?.message), error)];
}

/** @param {any} cell */
const textOf = (cell) => (cell === null || typeof cell === "string" ? cell : rawCell(cell).toString());

module.exports = { Answer, messagesOf };
