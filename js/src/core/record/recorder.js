"use strict";
// The session that records one run.

const { writeSync } = require("node:fs");
const { causeOf } = require("../config/errors.js");
const { READS_PER_RUN, WHOLE_BYTES } = require("../config/limits.js");
const { notice } = require("../hooks/ambient/held_variables.js");
const { endOf } = require("../hooks/output_log.js");
const { finishOutput } = require("../hooks/stdout_log.js");
const { reportUnseenTools } = require("../hooks/tools/missed_tools.js");
const { describeError, hideOurFrames, withCauses } = require("../errors.js");
const { Call, Session, contained } = require("../session.js");
const { appTraceNotes } = require("./app_trace.js");
const { RecordedCall } = require("./call.js");
const { PendingCalls } = require("./models/pending_calls.js");
const { requestAttributes } = require("./models/index.js");
const { FileVersions } = require("./file_versions.js");
const names = require("./names.js");
const { PieceWriter } = require("./pieces.js");
const redaction = require("./redaction.js");
const { SpillingBytes, redacted } = require("./spill_buffers.js");

/** @typedef {import("../session.js").Attributes} Attributes */
/** @typedef {import("../session.js").Effect} Effect */
/** @typedef {import("../session.js").Scope} Scope */

const CLIENT_KINDS = ["model", "http", "query"];
/** Python names the thread or task that made a read. Node has only one. */
const NO_LANE = "";
const MAX_NOTES = 1000;
const STRICT_EXIT_CODE = 70;

/** Writes a run's effects, reads and notes as spans. No method throws: a failure becomes a gap in the run. */
class Recorder extends Session {
  /** The id of the parent span for effects outside any tool. */
  scopeId = "";
  declaredFailure = false;
  /** True if other runs of its process may write to the same files. */
  sharesFiles = false;
  /** @type {import("./written_files.js").WrittenFiles | undefined} */
  #writtenFiles;
  pending = new PendingCalls();
  #pieces = new PieceWriter();
  /** @type {Map<string, [string, string, string, any[]]>} */
  #reads = new Map();
  #files = new FileVersions();
  #readsLeft = READS_PER_RUN;
  #noted = new Set();
  #rulesNoted = 0;
  #secretsChecked = 0;
  /** The latest model call's span and body. @type {[string, unknown] | undefined} */
  #lastConversation;
  #isWritingNote = false;
  /** Maps each error to the span id of the innermost effect that threw it. @type {WeakMap<object, string>} */
  #thrownBy = new WeakMap();

  /**
   * @param {import("./process.js").Process} owner @param {import("./span_log.js").SpanLog} log
   * @param {import("../redact/index.js").Redactor} redactor
   */
  constructor(owner, log, redactor) {
    super();
    this.process = owner;
    this.log = log;
    this.redactor = redactor;
    this.traceId = log.traceId;
    this.root = owner.handover.root;
  }

  /** @param {Scope} scope @param {Effect} effect */
  begin(scope, effect) {
    const call = contained(this, "recording a request", () => {
      this.process.beforeEffect();
      this.flush();
      if (this.sharesFiles || effect.kind === "process")
        this.#writtenFiles?.readClosed(effect.kind !== "process");
      for (const attributes of appTraceNotes()) this.note(attributes);
      const parent = scope.parent?.spanId || this.scopeId;
      const model =
        effect.kind === "model"
          ? {
              protocol: effect.details?.protocol,
              scope: parent,
              request: scope.tool ? null : effect.request.json,
            }
          : undefined;
      return new RecordedCall(this, this.#start(this.#withCallId(effect, parent), parent), model);
    });
    return call ?? new Call();
  }

  /**
   * Gives a tool call the id that the model used when it asked for that call.
   * @param {Effect} effect @param {string} parent @returns {Effect}
   */
  #withCallId(effect, parent) {
    if (effect.kind !== "tool" || effect.details?.call_id) return effect;
    const id = this.pending.take(effect.name, effect.request.arguments, parent) ?? null;
    const attributes = { ...effect.attributes, "gen_ai.tool.call.id": id };
    return { ...effect, attributes, details: { ...effect.details, call_id: id } };
  }

  /** Redacts the request, and starts the effect's span. @param {Effect} effect @param {string} parent */
  #start(effect, parent) {
    const { redactor, log } = this;
    const { kind, details = {}, site } = effect;
    let pieces = effect.request.json && this.#pieces.split(effect.request.json);
    let request = JSON.stringify(redactor.value({ ...effect.request, json: pieces?.fresh }));
    if (kind === "model" && pieces && redactor.removed.size > this.#secretsChecked) {
      const secrets = [...redactor.removed].slice(this.#secretsChecked);
      this.#secretsChecked += secrets.length;
      // If earlier messages hold a new secret, write them again. The store compares the two copies.
      const whole = JSON.stringify(redactor.value(effect.request));
      if (secrets.some((each) => whole.split(each).length > request.split(each).length)) {
        this.#pieces = new PieceWriter();
        [pieces, request] = [this.#pieces.split(effect.request.json), whole];
      }
    }
    notice(this, { ...effect.request, json: pieces?.fresh });
    const name = redactor.text(effect.name);
    const standard = { ...(kind === "model" && requestAttributes(effect)), ...effect.attributes };
    const attributes = {
      ...redaction.attributes(redactor, standard),
      [names.KIND]: kind,
      [names.NAME]: name,
      [names.REQUEST]: request,
      [names.SHARED]: jsonUnlessEmpty(pieces?.shared ?? {}),
      [names.DETAILS]: jsonUnlessEmpty(redactor.value(details)),
      [names.BACKGROUND]: effect.background || null,
      [names.RETRY_OF]: effect.retryOf,
      "code.file.path": site?.file,
      "code.line.number": site?.line,
      "code.function.name": site?.function,
    };
    const operation = standard["gen_ai.operation.name"] ?? (kind === "http" ? "" : kind);
    if (kind === "model") this.pending.settle(request);
    const spanKind = CLIENT_KINDS.includes(kind) ? "client" : "internal";
    const span = log.start(`${operation} ${name}`.trim(), parent, attributes, spanKind);
    if (!log.lost) pieces?.written(span.id);
    if (kind === "model" && pieces) this.#lastConversation = [span.id, effect.request.json];
    return span;
  }

  /** @param {Scope} scope @param {string} kind @param {string} key @param {any} value */
  remember(scope, kind, key, value) {
    this.#readsLeft -= 1;
    if (this.#readsLeft >= 0) {
      const parentId = scope.parent?.spanId || this.scopeId;
      const id = `${parentId} ${kind}\n${key}`;
      const row = this.#reads.get(id);
      const hasContent = kind === "file" && Buffer.isBuffer(value.content);
      const kept = hasContent
        ? contained(this, "recording a file", () => this.#files.buffered(this, key, value))
        : value;
      if (row) row[3].push(kept ?? null);
      else this.#reads.set(id, [parentId, kind, key, [kept ?? null]]);
    } else if (this.#readsLeft === -1) {
      this.gap(
        `After ${READS_PER_RUN.toLocaleString("en-US")} reads of the clock and random numbers, later ones ` +
          "were not recorded. Move the busy loop into a tool(), or use capture() around each job.",
      );
    }
  }

  /** @type {Session["fileChanged"]} */
  fileChanged(scope, event) {
    const { WrittenFiles } = require("./written_files.js"); // Many agents write no file.
    this.#writtenFiles ??= new WrittenFiles(this.root, this.redactor.child());
    this.#writtenFiles.add(event, scope.tool?.name);
  }

  /** Writes the reads and notes that have accumulated since the last effect. */
  flush() {
    const { redactor, log } = this;
    if (this.#reads.size) {
      let inlineBytes = 0;
      /**
       * Redacts a file's content, and spills it if the rows have their fill.
       * @param {string} key @param {any} value
       */
      const file = (key, value) => {
        const buffer = value?.content ?? value?.added;
        if (buffer instanceof SpillingBytes) {
          inlineBytes += buffer.heldBytes();
          if (inlineBytes > WHOLE_BYTES) buffer.freeMemory();
        }
        return redacted(this, value, (small) => redaction.read(redactor, "file", key, [small])[0]);
      };
      // Variables come first, so that a secret among them is known when it appears elsewhere.
      const rows = [...this.#reads.values()]
        .sort((one, other) => Number(other[1] === "variable") - Number(one[1] === "variable"))
        .map(([parentId, kind, key, values]) => {
          const clean =
            kind === "file"
              ? values.map((value) => file(key, value))
              : redaction.read(redactor, kind, key, values);
          return [parentId, kind, redactor.text(key), NO_LANE, clean];
        });
      this.#reads.clear();
      log.instant("reads", this.scopeId, { [names.READS]: JSON.stringify(rows) });
    }
    if (redactor.rules.size !== this.#rulesNoted) {
      this.#rulesNoted = redactor.rules.size;
      log.instant("note", this.scopeId, { [names.REDACTED]: [...redactor.rules].sort() });
    }
    if (log.lost) {
      const sentence = `Part of this run could not be written (${causeOf(log.lost)}). Free some space and record again.`;
      log.lost = null; // It is set again if this write fails too.
      log.instant("note", this.scopeId, { [names.GAP]: sentence, [names.BLOCKS_REPLAY]: true });
    }
  }

  /** @param {Attributes} attributes */
  note(attributes) {
    this.#isWritingNote = true;
    contained(this, "writing a note", () => {
      this.declaredFailure ||= names.FAILURE in attributes;
      const isEssential =
        attributes[names.BLOCKS_REPLAY] || names.RERUN in attributes || names.FAILURE in attributes;
      const text = JSON.stringify(attributes);
      if (this.#noted.has(text) || (this.#noted.size >= MAX_NOTES && !isEssential)) return;
      this.#noted.add(text);
      this.log.instant("note", this.scopeId, redaction.attributes(this.redactor, attributes));
    });
    this.#isWritingNote = false;
  }

  /** @param {string} sentence */
  gap(sentence, { blocksReplay = false } = {}) {
    this.note({ [names.GAP]: sentence, [names.BLOCKS_REPLAY]: blocksReplay || null });
  }

  /** @param {string} activity @param {unknown} error */
  fault(activity, error) {
    const { type, stacktrace } = describeError(error);
    if (this.process.isStrict) {
      writeSync(2, `${stacktrace}\n`);
      process.removeAllListeners("exit");
      process.exit(STRICT_EXIT_CODE);
    }
    if (this.#isWritingNote) return; // The gap is a note too, and would fail in the same way.
    this.gap(
      `agent-replay failed while ${activity} (${type}), so that part is missing. ` +
        "Set AGENT_REPLAY_STRICT=1 to see the stack trace, and please report it.",
    );
  }

  /** @param {string} name @param {string} value */
  learnHeader(name, value) {
    this.redactor.learnHeader(name, value);
  }

  /** @type {Session["enter"]} */
  enter(entry, labels, { failuresOnly = false } = {}) {
    return this.process.host(entry, labels, failuresOnly);
  }

  /** Ends the process's recording, since this run lasts as long as the process. @type {Session["end"]} */
  end(error, result) {
    this.process.finish(error, result?.exitCode);
  }

  /**
   * Remembers which effect threw an error, so that the run's failure can point at that step.
   * @param {unknown} error @param {string} spanId
   */
  noteThrown(error, spanId) {
    if (Object(error) === error && !this.#thrownBy.has(Object(error)))
      this.#thrownBy.set(Object(error), spanId);
  }

  masks() {
    return { redact: (/** @type {string} */ text) => this.redactor.text(text), folders: [this.root] };
  }

  /** Ends the effects that are still in progress, and writes everything that is pending. */
  settle() {
    for (const finish of [...this.state.unfinished]) finish();
    this.flush();
  }

  /**
   * Ends the span of the whole run or process.
   * @param {import("./span_log.js").Span} span
   * @param {unknown} error
   * @param {Attributes} given
   * @param {string} [failure]
   */
  close(span, error, given, failure) {
    if (error === undefined && !failure) reportUnseenTools(this);
    if (error instanceof Error) notice(this, error.message);
    const [printed, output] = [endOf(this.state.printed), finishOutput(this)];
    const text = output.text === printed ? undefined : this.redactor.text(output.text);
    /** @type {Attributes} */
    const attributes = {
      ...given,
      [names.PRINTED]: this.redactor.text(printed) || null,
      [names.OUTPUT]: JSON.stringify({ ...output, text }),
    };
    const exception =
      error === undefined ? undefined : redaction.exception(this.redactor, hideOurFrames(error));
    if (exception) {
      attributes["error.type"] = exception["exception.type"];
      attributes[names.FAILED_AT] = this.#findThrower(error);
    }
    attributes[names.FILES] = contained(this, "reading back the written files", () =>
      JSON.stringify(this.#writtenFiles?.summary() ?? []),
    );
    this.settle();
    this.#redactLastConversation();
    this.log.end(span, attributes, { error: exception?.["exception.message"] ?? failure, exception });
  }

  /** Writes the last model call's body again, if a later step gave away a secret that it holds. */
  #redactLastConversation() {
    const secrets = [...this.redactor.removed].slice(this.#secretsChecked);
    if (!this.#lastConversation || !secrets.length) return;
    const [spanId, body] = this.#lastConversation;
    const copy = JSON.stringify([spanId, this.redactor.value(body)]);
    if (secrets.some((each) => copy.includes(each)))
      this.log.instant("note", this.scopeId, { [names.REDACTED_BODY]: copy });
  }

  /**
   * Returns the span id of the innermost effect that threw this error or one of its causes.
   * @param {any} error
   */
  #findThrower(error) {
    return this.#thrownBy.get(withCauses(error).find((link) => this.#thrownBy.has(link)));
  }
}

/** @param {object} value */
function jsonUnlessEmpty(value) {
  return Object.keys(value).length ? JSON.stringify(value) : null;
}

module.exports = { Recorder };
