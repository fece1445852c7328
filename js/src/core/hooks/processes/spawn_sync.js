"use strict";
// Records and replays spawnSync, execFileSync and execSync.

const { hideOurFrames, rethrow, withDeeperStack } = require("../../errors.js");
const { contained } = require("../../session.js");
const { decode, encodeError, unpack } = require("../../values.js");
const { begin, codeAndSignal, exitCodeOf, finish } = require("./effect.js");

/**
 * @param {import("../../session.js").Scope} scope @param {string} name The name of the hooked function.
 * @param {Function} real @param {any[]} args
 */
function runBlocking(scope, name, real, [file, ...rest]) {
  const hasArguments = name !== "execSync" && (Array.isArray(rest[0]) || (rest.length > 1 && !rest[0]));
  const words = (hasArguments && rest[0]) || [];
  const options = rest[hasArguments ? 1 : 0] ?? {};
  const { input, stdio } = options;
  const encoding = options.encoding && options.encoding !== "buffer" ? options.encoding : undefined;
  const shell = name === "execSync" || options.shell;
  const prints = ["inherit", 1, process.stdout].includes(Array.isArray(stdio) ? stdio[1] : stdio);
  const call = begin(
    scope,
    shell ? [[file, ...words].join(" ")] : [file, ...words],
    { shell, cwd: options.cwd },
    prints,
  );

  /** @param {any} data */
  const bytes = (data) =>
    typeof data === "string" ? Buffer.from(data, encoding) : data && Buffer.from(data);
  /** @param {any} packed */
  const output = (packed) =>
    packed ? (encoding ? unpack(packed).toString(encoding) : unpack(packed)) : null;

  /** @param {import("../../session.js").Served} answer */
  function serve(answer) {
    call.confirm("stdin", bytes(input) || Buffer.alloc(0));
    if (answer.outcome.end === "unfinished") answer.overrun();
    const { value, error } = answer.outcome;
    if (error) throw decode(error);
    const [stdout, stderr] = [output(value.stdout), output(value.stderr)];
    if (name !== "spawnSync") return stdout;
    const [status, signal] = codeAndSignal(value.exit_code);
    const failure = value.failure && { error: decode(value.failure) };
    return { ...failure, status, signal, output: [null, stdout, stderr], pid: value.pid, stdout, stderr };
  }

  function perform() {
    const given = options.env ?? process.env;
    const handover = call.childEnvironment();
    // Leave alone an environment that the agent built from scratch.
    if (!given.AGENT_REPLAY_SESSION || !("AGENT_REPLAY_SESSION" in handover)) return real(file, ...rest);
    return real(file, ...(hasArguments ? [words] : []), { ...options, env: { ...given, ...handover } });
  }

  /** @param {any} result @param {unknown} [error] */
  function ended({ status = null, signal = null, stdout, stderr, pid, error: failure }, error) {
    contained(scope.session, "recording a process", () => {
      const pipes = Object.entries({ stdin: input, stdout, stderr }).filter(
        ([, data]) => data || data === "",
      );
      const value = {
        exit_code: exitCodeOf(status, signal),
        ...Object.fromEntries(pipes.map(([pipe, data]) => [pipe, bytes(data)])),
        ...(error ? null : { pid, failure: failure && encodeError(hideOurFrames(failure)) }),
      };
      finish(scope, call, value, { error });
    });
  }

  try {
    const result = call.answer ? serve(call.answer) : withDeeperStack(() => call.perform(perform));
    ended(name === "spawnSync" ? result : { status: 0, stdout: result });
    return result;
  } catch (error) {
    ended(Object(error), hideOurFrames(error));
    rethrow(error);
  }
}

module.exports = { runBlocking };
