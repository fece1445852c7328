"use strict";
// Runs and records one call of a tool, unless a replay has its result.

const { isDeepStrictEqual, types } = require("node:util");
const { hideOurFrames, rethrow } = require("../../errors.js");
const { Call, contained, processSession, within } = require("../../session.js");
const { Encoder, NotRebuildableError, TooLargeError, plain } = require("../../values.js");
const callers = require("../callers.js");
const { hasPrintedTooMuch, printedMembers } = require("../stdout_log.js");
const { ServedTool } = require("./served_tool.js");
const { outerVariableChanged } = require("./function_source.js");
const { isLibraryFunction } = require("./closures.js");
const { Snapshot } = require("./tool_state.js");

/**
 * One call of a tool, as `tool()` or a framework's hook describes it.
 * @typedef {object} Invocation
 * @property {string} name
 * @property {Function} body The user's function.
 * @property {(outlets?: Record<string, Function>) => any} run Calls the function with its arguments. It is
 *   given recording stand-ins for `outlets`.
 * @property {unknown} given The arguments that a replay must match.
 * @property {string | null} callId The model's id for the call.
 * @property {AbortSignal} [signal]
 * @property {boolean} [isForModel] The result goes to a model as JSON, so it needs no methods.
 * @property {boolean} [isDispatched] A framework runs it, and the user has not marked it.
 * @property {boolean} [sharesAgents] The framework streams and counts the model calls of agents inside a tool.
 * @property {Record<string, unknown>} [reachable] Data whose changes are restored, by a label that is the same in
 *   every run.
 * @property {Record<string, Function>} [outlets] The framework's functions through which the tool streams data.
 *   A replay makes the same calls.
 */

/** The outer variable that each tool's text seems to change, or "". @type {WeakMap<Function, string>} */
const suspects = new WeakMap();

/** Starts a tool call's effect, and can run the tool and record its result. */
class ToolCall {
  call = new Call();
  #shape = "value";
  #isFinished = false;
  #arguments = null;
  #scope;
  #session;
  #invocation;
  #toolScope;
  /** @type {Snapshot | undefined} */
  #before;
  #hasSent = false;
  #runsAgain = false;
  #onRunEnd = () => this.#finish(undefined, { end: "closed" });

  /** @param {import("../../session.js").Scope} scope @param {Invocation} invocation */
  constructor(scope, invocation) {
    const { name, callId } = invocation;
    this.#scope = scope;
    this.#session = scope.session;
    this.#invocation = invocation;
    contained(scope.session, `starting the tool ${name}`, () => {
      this.#arguments = this.#encodeArguments();
      const attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": callId,
        "gen_ai.tool.call.arguments": plain(this.#arguments),
      };
      const [request, site] = [{ arguments: this.#arguments }, callers.site(scope.session.root)];
      this.call = scope.session.begin(scope, {
        kind: "tool",
        name,
        request,
        site,
        details: { call_id: callId },
        attributes,
      });
    });
    this.#toolScope = {
      ...scope,
      parent: this.call,
      tool: {
        name,
        outer: scope.tool ?? null,
        callId,
        printed: [],
        printedSize: 0,
        runAgain: () => this.#runAgain(),
        hasCalledModel: false,
      },
    };
  }

  #encodeArguments() {
    try {
      return new Encoder({ asData: true }).encode(this.#invocation.given);
    } catch (error) {
      if (!(error instanceof TooLargeError)) throw error;
      this.#session.gap(
        `The arguments of ${this.#invocation.name} were too large to record, so a replay cannot match them. ` +
          "Pass a path or an id in place of the data.",
      );
      return { $: "opaque", class: "arguments" };
    }
  }

  /** Runs the tool, and returns what it returns. A promise or a generator is recorded as it progresses. */
  perform() {
    /** @type {any} */
    let result;
    this.#before = contained(this.#session, `reading the state of ${this.#invocation.name}`, () =>
      this.#snapshot(),
    );
    try {
      const run = () => this.#invocation.run(this.#recordedOutlets());
      const stubFor = Reflect.get(this.call, "stubFor");
      result = this.#within(stubFor ? () => require("./stubbed_tool.js").runStubbed(run, stubFor) : run);
    } catch (error) {
      rethrow(this.#failed(error));
    }
    // A query builder runs only when it is awaited. The framework is about to do that, so do it inside the
    // tool.
    if (this.#invocation.isForModel && typeof result?.then === "function")
      result = this.#within(() => Promise.resolve(result));
    if (result instanceof Promise) {
      this.#shape = "coroutine";
      return result.then(
        (value) => this.#finish(value),
        (error) => Promise.reject(this.#failed(error)),
      );
    }
    const isIterated = this.#invocation.isForModel && result?.[Symbol.asyncIterator];
    if (!isIterated && !types.isGeneratorObject(result)) return this.#finish(result);
    this.#shape = Symbol.asyncIterator in result ? "async generator" : "generator";
    this.call.opened({ shape: this.#shape });
    this.#session.state.unfinished.add(this.#onRunEnd);
    return this.#follow(result[Symbol.asyncIterator]?.() ?? result);
  }

  #snapshot() {
    const { body, reachable } = this.#invocation;
    // Captured calls share their variables, so one run's changes could hold another's data.
    const isAlone = this.#session === processSession();
    return new Snapshot({ ...reachable, closure: isAlone ? body : null }, body);
  }

  /** Each call of an outlet is a chunk, so that a replay makes it in the same order among other tools' calls. */
  #recordedOutlets() {
    const outlets = Object.entries(this.#invocation.outlets ?? {}).map(([outlet, send]) => [
      outlet,
      (/** @type {unknown[]} */ ...args) => {
        this.#guard(() => {
          if (this.#isFinished) return;
          if (!this.#hasSent) this.call.opened({ shape: "coroutine" });
          this.#hasSent = true;
          this.call.chunk({ outlet, value: this.#encode(args), ...this.#printed() });
        });
        // What the framework does with the data happens in a replay too, and so is not the tool's.
        return within(this.#scope, () => send(...args));
      },
    ]);
    return Object.fromEntries(outlets);
  }

  /** @param {() => any} run */
  #within(run) {
    return this.call.inside(this.#toolScope, run);
  }

  /**
   * Wraps a generator, so that each step runs inside the tool's scope and is recorded.
   * @param {any} iterator
   */
  #follow(iterator) {
    const isAsync = this.#shape === "async generator";
    /** @param {string} method */
    const resume = (method) => (/** @type {unknown} */ sent) => {
      /** @param {IteratorResult<unknown>} step */
      const onStep = (step) => {
        if (step.done)
          this.#finish(method === "return" ? undefined : step.value, {
            end: method === "return" ? "closed" : "complete",
          });
        else this.#guard(() => this.call.chunk({ value: this.#encode(step.value), ...this.#printed() }));
        return step;
      };
      try {
        const step = this.#within(() => iterator[method]?.(sent) ?? { done: true, value: sent });
        return isAsync
          ? Promise.resolve(step).then(onStep, (error) => Promise.reject(this.#failed(error)))
          : onStep(step);
      } catch (error) {
        rethrow(this.#failed(error));
      }
    };
    const followed = Object.create(Object.getPrototypeOf(iterator));
    const itself = { [isAsync ? Symbol.asyncIterator : Symbol.iterator]: () => followed };
    return Object.assign(followed, itself, {
      next: resume("next"),
      return: resume("return"),
      throw: resume("throw"),
    });
  }

  /** @param {() => void} run */
  #guard(run) {
    contained(this.#session, `recording the result of ${this.#invocation.name}`, run);
  }

  #printed() {
    const { tool } = this.#toolScope;
    if (hasPrintedTooMuch(tool)) {
      const { name } = this.#invocation;
      this.#session.gap(
        `The tool ${name} printed too much to record, so a replay does not print it again. ` +
          `To have it printed, replay with --run-tool ${name}.`,
      );
    }
    return printedMembers(tool.printed.splice(0));
  }

  /** @param {unknown} value */
  #encode(value) {
    const encoder = new Encoder({ asData: this.#invocation.isForModel });
    try {
      const encoded = encoder.encode(value);
      if (encoder.opaque.length)
        this.#markForRerun(`returned a ${encoder.opaque[0]}, which cannot be recorded`);
      return encoded;
    } catch (error) {
      this.#markForRerun(
        `returned a value ${error instanceof TooLargeError ? "too large to record" : "that could not be read"}`,
      );
      return null;
    }
  }

  #runAgain() {
    if (!this.#runsAgain) this.#session.note({ "agent_replay.rerun": [this.call.spanId] });
    this.#runsAgain = true;
  }

  /** Marks the call as one that a replay must run again, and says why in a gap. @param {string} reason */
  #markForRerun(reason) {
    if (this.#runsAgain) return;
    this.#runAgain();
    this.#session.gap(
      `The tool ${this.#invocation.name} ${reason}. A replay runs it again under the guard, with its HTTP calls ` +
        "and processes answered. Take and return plain data to have it answered instead.",
    );
  }

  /** Returns an outer variable that the tool's text seems to change and the snapshot does not follow, or "". */
  #suspectedChange() {
    const { body, isDispatched } = this.#invocation;
    if (!suspects.has(body)) {
      const name = outerVariableChanged(Function.prototype.toString.call(body));
      suspects.set(body, name && !(isDispatched && isLibraryFunction(body)) ? name : "");
    }
    const name = suspects.get(body);
    return name && !this.#before?.follows(body, name) ? name : "";
  }

  /**
   * Returns the changes that a replay is to restore. For any other change, it runs the tool again. It does not if
   * the user marked the tool to be answered, or if it could stop at an unrecorded call.
   */
  #noteChanges() {
    const { name, isDispatched, sharesAgents } = this.#invocation;
    if (!isDeepStrictEqual(this.#arguments, this.#encodeArguments()))
      this.#markForRerun("changed its arguments");
    const changes = this.#before?.changes() ?? [];
    const changed = this.#before?.lost || this.#suspectedChange();
    const isTooLarge = this.#before?.isComplete === false;
    const canRun = isDispatched && !this.#session.state.hasUnrecordedCalls;
    if (canRun && (changed || isTooLarge || (sharesAgents && this.#toolScope.tool.hasCalledModel)))
      this.#runAgain();
    if (this.#runsAgain) return [];
    if (changed) {
      this.#session.gap(
        `The tool ${name} seems to change \`${changed}\`, which a replay does not do again. ` +
          `If code outside the tools uses it, replay with --run-tool ${name}.`,
      );
    } else if (isTooLarge) {
      this.#session.gap(
        `The tool ${name} can reach too much data to compare, so a replay may not repeat what it changes. ` +
          `If it changes any, replay with --run-tool ${name}.`,
      );
    }
    return changes;
  }

  /** @param {unknown} error */
  #failed(error) {
    this.#finish(undefined, {
      error: hideOurFrames(error) ?? null,
      end: this.#invocation.signal?.aborted ? "closed" : "complete",
    });
    return error;
  }

  /** @template T @param {T} result @param {import("../../session.js").Ending} [ending] */
  #finish(result, ending = {}) {
    if (this.#isFinished) return result;
    this.#isFinished = true;
    this.#session.state.unfinished.delete(this.#onRunEnd);
    this.#guard(() => {
      const encoded = "error" in ending ? null : this.#encode(result);
      const state = this.#noteChanges();
      const value = {
        shape: this.#shape,
        result: encoded,
        ...this.#printed(),
        changes: [],
        ...(state.length && { state }),
      };
      this.call.finish(value, { ...ending, attributes: { "gen_ai.tool.call.result": plain(encoded) } });
    });
    return result;
  }
}

/**
 * Calls a tool. A replay returns the recorded result, unless the tool was edited or that cannot be rebuilt.
 * @param {import("../../session.js").Scope} scope @param {Invocation} invocation
 */
function invoke(scope, invocation) {
  const { session } = scope;
  const { name } = invocation;
  const tool = new ToolCall(scope, invocation);
  const served = contained(session, `rebuilding the result of ${name}`, () => {
    const { answer } = tool.call;
    if (session.live) return null;
    const isEdited = !answer?.isFinal && session.hasChanged({ name });
    if (!answer) return isEdited ? tool.call.hasChanged() : null;
    if (isEdited) return answer.runInstead("the agent's source has changed");
    try {
      return new ServedTool(tool.call, answer, invocation);
    } catch (error) {
      if (!(error instanceof NotRebuildableError)) throw error;
      return answer.runInstead(`its recorded ${error.message} cannot be rebuilt here`);
    }
  });
  return served ? served.deliverResult() : tool.perform();
}

module.exports = { invoke };
