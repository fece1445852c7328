"use strict";
// Redirects file writes to a private layer over the disk, where later reads see them. The Python helper keeps
// that layer.

const { randomBytes } = require("node:crypto");
const fs = require("node:fs");
const { tmpdir } = require("node:os");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { absolute, isWriting } = require("../hooks/ambient/file_calls.js");
const { replace } = require("./guard.js");

const { existsSync, readdirSync } = fs;
/** How each function uses its first arguments, which are paths. "look" reads without following a link. */
const USES = {
  ...withUses("readFile stat access exists opendir openAsBlob", ["read"]),
  ...withUses("lstat readlink", ["look"]),
  ...withUses("writeFile truncate chmod chown utimes lchmod lchown lutimes", ["write"]),
  ...withUses("copyFile cp", ["read", "write"]),
  appendFile: ["append"],
  link: ["write", "write"],
  symlink: ["", "write"],
  open: ["open"],
};

/** @param {string} names @param {string[]} uses @returns {Record<string, string[]>} */
function withUses(names, uses) {
  return Object.fromEntries(names.split(" ").map((name) => [name, uses]));
}

/** Patches node:fs to use the layer. */
class Overlay {
  #ask;
  #usedMarker;
  #bypassedPrefixes;

  /** @param {string} scratch @param {(given: object) => any} ask */
  constructor(scratch, ask) {
    this.#ask = ask;
    this.#usedMarker = path.join(scratch, "used");
    this.#bypassedPrefixes = [scratch + path.sep, path.join(tmpdir(), "tsx-")];
  }

  install() {
    for (const [name, uses] of Object.entries(USES)) {
      this.#replace(name, (args) => {
        const moved = args.map((given, at) => this.#redirect(given, uses[at], name, args[1]));
        return { args: moved };
      });
    }
    for (const name of ["unlink", "rmdir", "rm"]) {
      this.#change(name, (file, [options]) => {
        const how = { folder: name === "rmdir", recursive: Boolean(options?.recursive), follow: false };
        try {
          this.#apply(name, "remove", [file], how);
        } catch (error) {
          if (!(options?.force && Reflect.get(Object(error), "code") === "ENOENT")) throw error;
        }
      });
    }
    this.#replace("rename", (args) => {
      const paths = args.slice(0, 2).map(absolute);
      if (paths.includes(null) || paths.every((file) => this.#isBypassed(file))) return { args };
      this.#apply("rename", "move", paths, { follow: false });
      return {};
    });
    this.#change("mkdir", (file, [options]) => {
      const recursive = Boolean(options?.recursive);
      const first = this.#apply("mkdir", "mkdir", [file], { recursive });
      return (recursive && first) || undefined;
    });
    this.#change("mkdtemp", (_, __, prefix) => {
      const made = `${prefix instanceof URL ? fileURLToPath(prefix) : prefix}${randomBytes(3).toString("hex")}`;
      this.#apply("mkdtemp", "mkdir", [absolute(made)], { recursive: false });
      return made;
    });
    this.#replace("realpath", (args) => {
      const file = absolute(args[0]);
      const isNew = this.#mayBeInLayer(file) && !existsSync(String(file)) && fs.existsSync(String(file));
      return isNew ? { result: file } : { args };
    });
    this.#replace("readdir", (args) => {
      const folder = absolute(args[0]);
      return this.#mayBeInLayer(folder) ? { result: this.#list(String(folder), args[0], args[1]) } : { args };
    });
  }

  /**
   * True if the path bypasses the layer: it is in our scratch folder or tsx's cache, or is not a path at all.
   * @param {string | null} file
   */
  #isBypassed(file) {
    return file === null || this.#bypassedPrefixes.some((prefix) => file.startsWith(prefix));
  }

  /**
   * True if the layer may hold the path. The `used` file appears once anything has been written to the layer.
   * @param {string | null} file
   */
  #mayBeInLayer(file) {
    return !this.#isBypassed(file) && existsSync(this.#usedMarker);
  }

  /**
   * Returns the path that a call should use in place of the given one.
   * @param {any} given @param {string | undefined} use @param {string} name @param {any} flags
   */
  #redirect(given, use, name, flags) {
    const file = use ? absolute(given) : null;
    if (this.#isBypassed(file)) return given;
    if (use === "write" || use === "append" || isWriting(use === "open" ? flags : flags?.flag)) {
      return this.#apply(name, "write", [file], { appending: use === "append" || flags === "a" });
    }
    return (
      (this.#mayBeInLayer(file) && this.#apply(name, "read", [file], { follow: use !== "look" })) || given
    );
  }

  /**
   * Implements `readdir` over the disk and the layer together.
   * @param {string} folder @param {any} given @param {any} options @returns {any[]}
   */
  #list(folder, given, options) {
    /** @type {[string, string][]} */
    const names = this.#apply("scandir", "list", [folder]);
    const places = [...new Set(names.map(([, place]) => place))];
    const entries = new Map(
      places.flatMap((place) =>
        readdirSync(place, { withFileTypes: true }).map((it) => [path.join(place, it.name), it]),
      ),
    );
    return names.sort().flatMap(([name, place]) => {
      const entry = entries.get(path.join(place, name));
      if (!entry) return [];
      const within = path.join(given instanceof URL ? folder : String(given), name);
      const below =
        options?.recursive && entry.isDirectory() ? this.#list(path.join(folder, name), within, options) : [];
      if (!options?.withFileTypes) return [name, ...below.map((inner) => path.join(name, inner))];
      const parent = { value: path.dirname(within), enumerable: true };
      return [Object.defineProperties(entry, { parentPath: parent, path: parent }), ...below];
    });
  }

  /**
   * Asks the helper to act on the layer. A failure is thrown as Node's own system error.
   * @param {string} syscall @param {string} action @param {(string | null)[]} paths @param {object} [options]
   */
  #apply(syscall, action, paths, options) {
    const { result, code, errno, text } = this.#ask({ action, paths, ...options });
    if (!code) return result;
    const call = /File$/.test(syscall) ? "open" : syscall;
    const error = new Error(`${code}: ${text.toLowerCase()}, ${call} '${paths[0]}'`);
    throw Object.assign(error, { errno: -errno, code, syscall: call, path: paths[0] });
  }

  /**
   * Replaces a function that changes one path with `make`.
   * @param {string} name @param {(file: string, rest: any[], given: any) => unknown} make
   */
  #change(name, make) {
    this.#replace(name, (args) => {
      const file = absolute(args[0]);
      return this.#isBypassed(file) ? { args } : { result: make(String(file), args.slice(1), args[0]) };
    });
  }

  /**
   * Patches the sync, promise and callback forms of a function. `decide` returns either the arguments for the
   * real function, or the result.
   * @param {string} name @param {(args: any[]) => {args?: any[], result?: unknown}} decide
   */
  #replace(name, decide) {
    /** @this {any} @param {any[]} args @param {Function} original */
    function direct(args, original) {
      const decided = decide(args);
      return decided.args ? original.apply(this, decided.args) : decided.result;
    }
    replace(fs, `${name}Sync`, direct);
    replace(fs.promises, name, async function (args, original) {
      return direct.call(this, args, original);
    });
    replace(fs, name, function (args, original) {
      const callback = args.at(-1);
      if (typeof callback !== "function" || name === "exists") return direct.call(this, args, original);
      let decided;
      try {
        decided = decide(args);
      } catch (error) {
        return process.nextTick(callback, error);
      }
      return decided.args
        ? original.apply(this, decided.args)
        : process.nextTick(callback, null, decided.result);
    });
  }
}

module.exports = { Overlay };
