"use strict";
// Runs a tool that `verify` has a stub for, as far as it can go, and returns the stub in place of its result.

const { types } = require("node:util");
const { decode } = require("../../values.js");

/** @typedef {(hasFailed: boolean) => import("../../session.js").Outcome | null} StubSource */

/**
 * Calls `run`, and returns a result of the same shape. A generator's items are held back until it has ended.
 * @param {() => any} run @param {StubSource} stubFor Gives null if what the tool did is to stand.
 */
function runStubbed(run, stubFor) {
  /** @param {unknown[]} results @param {{error: unknown}} [failure] */
  function replace(results, failure) {
    const stub = stubFor(Boolean(failure));
    if (!stub && failure) throw failure.error;
    if (!stub) return results;
    const items = stub.chunks.filter((chunk) => !chunk.outlet).map((chunk) => chunk.value);
    return (items.length ? items : [stub.value?.result]).map((item) => decode(item));
  }

  /** @param {AsyncIterable<unknown>} generator */
  async function* iterateAsync(generator) {
    const items = [];
    let failure;
    try {
      for await (const item of generator) items.push(item);
    } catch (error) {
      failure = { error };
    }
    yield* replace(items, failure);
  }

  let result;
  try {
    result = run();
    if (types.isGeneratorObject(result) && Symbol.iterator in result) {
      const items = [...result];
      return (function* () {
        yield* replace(items);
      })();
    }
  } catch (error) {
    return replace([], { error }).at(-1);
  }
  if (types.isGeneratorObject(result)) return iterateAsync(/** @type {any} */ (result));
  if (typeof result?.then !== "function") return replace([result]).at(-1);
  return Promise.resolve(result).then(
    (value) => replace([value]).at(-1),
    (error) => replace([], { error }).at(-1),
  );
}

module.exports = { runStubbed };
