"use strict";
// Encodes JavaScript values as tagged JSON, with Python's tags wherever one fits. docs/internals/values.md lists them.

const { isUtf8 } = require("node:buffer");
const { types } = require("node:util");
const { BODY_BYTES, VALUE_DEPTH, VALUE_NODES } = require("./config/limits.js");
const {
  classOf,
  describeError,
  errorFields,
  isError,
  classNames,
  rebuildError,
  stackOf,
} = require("./errors.js");

/** @type {Record<string, number>} */
const FLOATS = { nan: Number.NaN, inf: Infinity, "-inf": -Infinity, "-0.0": -0 };

/** The value is over the limit of size or nesting. */
class TooLargeError extends Error {}
/** The recorded value cannot be decoded, because only its class name was stored. */
class NotRebuildableError extends Error {}

/**
 * Encodes bytes as JSON. Bytes that are not UTF-8 become Latin-1, in which redaction can still find a secret,
 * or base64 if they need not be `searchable`.
 * @param {Buffer} bytes
 */
function pack(bytes, { searchable = true } = {}) {
  if (isUtf8(bytes)) return { text: bytes.toString() };
  return searchable ? { latin1: bytes.toString("latin1") } : { base64: bytes.toString("base64") };
}

/** Reverses `pack`. @param {any} packed @returns {Buffer} */
function unpack(packed) {
  if (packed instanceof Uint8Array) return Buffer.from(packed);
  if (packed?.base64 !== undefined) return Buffer.from(packed.base64, "base64");
  if (packed?.latin1 !== undefined) return Buffer.from(packed.latin1, "latin1");
  return Buffer.from(packed?.text ?? "");
}

/** Encodes one value, and enforces the limits on its size. */
class Encoder {
  /** The class names of the values that could not be encoded. @type {string[]} */
  opaque = [];
  #nodes = 0;
  #characters = 0;
  #ancestors = new Set();
  #asData;
  #isOpaque;

  /**
   * With `asData`, an object with methods is stored as its fields. That suits a result that goes to a model.
   * @param {{asData?: boolean, isOpaque?: (value: object) => boolean}} [options] `isOpaque` picks objects to leave out.
   */
  constructor({ asData = false, isOpaque } = {}) {
    this.#isOpaque = isOpaque;
    this.#asData = asData;
  }

  /** @param {any} value @returns {any} */
  encode(value) {
    if (typeof value === "string") this.#characters += value.length;
    if (++this.#nodes > VALUE_NODES || this.#characters > BODY_BYTES) throw new TooLargeError();
    if (value === null || typeof value === "string" || typeof value === "boolean") return value;
    if (value === undefined) return { $: "undefined", value: null };
    if (typeof value === "bigint") return { $: "bigint", value: String(value) };
    if (typeof value === "number") {
      if (Number.isFinite(value) && !Object.is(value, -0)) return value;
      return { $: "float", value: Object.keys(FLOATS).find((name) => Object.is(FLOATS[name], value)) };
    }
    if (typeof value !== "object" || this.#ancestors.has(value) || this.#isOpaque?.(value))
      return this.#opaque(value);
    if (this.#ancestors.size >= VALUE_DEPTH) throw new TooLargeError();
    this.#ancestors.add(value);
    try {
      return this.#object(value);
    } finally {
      this.#ancestors.delete(value);
    }
  }

  /** @param {any} value */
  #object(value) {
    const prototype = Object.getPrototypeOf(value);
    if (Array.isArray(value)) return Array.from(value, (item) => this.encode(item));
    if (prototype === null || prototype === Object.prototype) {
      if (!Object.hasOwn(value, "$")) return this.#fields(value);
      return { $: "dict", items: this.#pairs(Object.entries(value)) };
    }
    if (isError(value)) return this.#error(value);
    if (types.isDate(value)) return { $: "datetime", value: value.toJSON() };
    if (types.isMap(value)) return { $: "dict", class: "Map", items: this.#pairs([...value]) };
    if (types.isSet(value)) return { $: "set", items: this.encode([...value]) };
    if (value instanceof URL) return { $: "url", value: value.href };
    if (value instanceof Headers) return { $: "dict", class: "Headers", items: this.#pairs([...value]) };
    if (types.isUint8Array(value)) {
      this.#characters += value.length;
      if (this.#characters > BODY_BYTES) throw new TooLargeError();
      return { $: Buffer.isBuffer(value) ? "bytes" : "bytearray", value: pack(Buffer.from(value)) };
    }
    const hasNoMethods = Reflect.ownKeys(prototype).length === 1 && classNames(value).length === 1;
    if (!hasNoMethods && (!this.#asData || value[Symbol.toStringTag] || value.pipe))
      return this.#opaque(value);
    const json = typeof value.toJSON === "function" ? { base: this.encode(value.toJSON()) } : null;
    return { $: "object", class: classOf(value), ...json, fields: json ? {} : this.#fields(value) };
  }

  /** @param {Error} error */
  #error(error) {
    const { type, message } = describeError(error);
    const known = this.opaque.length;
    const { shown, hidden } = errorFields(error);
    const [name, ...bases] = classNames(error);
    const encoded = {
      $: "exception",
      class: name,
      bases,
      name: String(error.name),
      text: message,
      repr: `${type}: ${message}`,
      stack: stackOf(error),
      fields: this.#fields(shown, (field) => this.#errorField(field)),
      hidden: this.#fields(hidden, (field) => this.#errorField(field)),
    };
    this.opaque.length = known;
    return encoded;
  }

  /**
   * Encodes an error's field only if it is plain data. An error may hold a whole client, with its API keys.
   * @param {any} value
   */
  #errorField(value) {
    const inner = new Encoder();
    inner.#ancestors = new Set(this.#ancestors);
    try {
      const encoded = inner.encode(value);
      return inner.opaque.length ? this.#opaque(value) : encoded;
    } catch {
      return this.#opaque(value);
    }
  }

  /** @param {object} value @param {(field: any) => any} each */
  #fields(value, each = (field) => this.encode(field)) {
    return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, each(field)]));
  }

  /**
   * Encodes a map's entries. A string key stays an object key, so that redaction can recognise a secret's
   * name.
   * @param {any[][]} pairs
   */
  #pairs(pairs) {
    return pairs.map(([key, item]) =>
      typeof key === "string" && key !== "$" ? { [key]: this.encode(item) } : this.encode([key, item]),
    );
  }

  /** @param {any} value */
  #opaque(value) {
    this.opaque.push(classOf(value));
    return { $: "opaque", class: classOf(value) };
  }
}

/** @param {any} value */
function encode(value) {
  return new Encoder().encode(value);
}

/** Encodes any thrown value as a tagged exception. @param {unknown} thrown @returns {Record<string, any>} */
function encodeError(thrown) {
  if (isError(thrown)) return encode(thrown);
  const { type, message } = describeError(thrown);
  const value = new Encoder({ asData: true }).encode(thrown);
  return { $: "exception", class: type, text: message, repr: message, thrown: value };
}

/** @param {any} item @returns {[any, any]} */
const pairOf = (item) => (Array.isArray(item) ? [item[0], item[1]] : Object.entries(item)[0]);

/** @param {Record<string, any>} fields @param {(field: any) => any} each */
function mapValues(fields, each) {
  return Object.fromEntries(Object.entries(fields ?? {}).map(([name, field]) => [name, each(field)]));
}

/**
 * Rebuilds a value from tagged JSON. Throws NotRebuildableError for an opaque one.
 * @param {any} data @returns {any}
 */
function decode(data) {
  if (data === null || typeof data !== "object") return data;
  if (Array.isArray(data)) return data.map(decode);
  switch (data.$) {
    case undefined:
      return mapValues(data, decode);
    case "undefined":
      return undefined;
    case "bigint":
      return BigInt(data.value);
    case "float":
      return FLOATS[data.value];
    case "datetime":
      return new Date(data.value ?? Number.NaN);
    case "url":
      return new URL(data.value);
    case "bytes":
      return unpack(data.value);
    case "bytearray":
      return new Uint8Array(unpack(data.value));
    case "set":
      return new Set(decode(data.items));
    case "dict": {
      const pairs = decode(data.items.map(pairOf));
      if (data.class === "Headers") return new Headers(pairs);
      return data.class === "Map" ? new Map(pairs) : Object.fromEntries(pairs);
    }
    case "object":
      return rebuildObject(data);
    case "exception": {
      if ("thrown" in data) return decode(data.thrown);
      /** @param {any} field */
      const detail = (field) => (field?.$ === "opaque" ? undefined : decode(field));
      return rebuildError(data, mapValues(data.fields, detail), mapValues(data.hidden, detail));
    }
    default:
      throw new NotRebuildableError(data.class ?? data.$);
  }
}

/**
 * JavaScript cannot look up a class by name, so the object gets a new class with the recorded name.
 * @param {any} data
 */
function rebuildObject(data) {
  const ObjectClass = { [data.class]: class {} }[data.class];
  if ("base" in data) {
    const json = decode(data.base);
    Object.assign(ObjectClass.prototype, { toJSON: () => json, toString: () => String(json) });
    return Object.assign(new ObjectClass(), typeof json === "object" ? json : null);
  }
  return Object.defineProperties(
    new ObjectClass(),
    Object.getOwnPropertyDescriptors(mapValues(data.fields, decode)),
  );
}

/**
 * Returns tagged JSON without its tags, for people and other tools to read.
 * @param {any} data @returns {any}
 */
function plain(data) {
  if (data === null || typeof data !== "object") return data;
  if (Array.isArray(data)) return data.map(plain);
  if (data.$ === undefined) return mapValues(data, plain);
  if (data.$ === "dict") return Object.fromEntries(plain(data.items.map(pairOf)));
  if (data.$ === "object") return "base" in data ? plain(data.base) : mapValues(data.fields, plain);
  if (data.$ === "exception") return data.repr;
  if (data.$ === "opaque") return `<${data.class}>`;
  if (data.$.startsWith("byte")) return data.value.text ?? `<${data.value.latin1.length} bytes>`;
  return plain(data.items ?? data.value);
}

module.exports = {
  Encoder,
  NotRebuildableError,
  TooLargeError,
  decode,
  encode,
  encodeError,
  pack,
  plain,
  unpack,
};
