"use strict";
// Node has no flock. Instead, a spool file's header names its writer, and readers check if it is still alive.

const fs = require("node:fs");
const os = require("node:os");
const { WRITER_SILENCE_SECONDS } = require("../config/limits.js");

/** @typedef {{pid: number, started: string, place: string}} Writer */

/** Identifies the scope in which a process id is unique: one boot of one container, or else one machine. */
function place() {
  try {
    const boot = fs.readFileSync("/proc/sys/kernel/random/boot_id", "utf8").slice(0, 8);
    return `${boot} ${fs.readlinkSync("/proc/self/ns/pid")}`;
  } catch {
    return os.hostname().slice(0, 40);
  }
}

/**
 * Returns a process's start time, which tells it apart from a later one with the same id. Returns "" for a
 * zombie, or if there is no /proc.
 * @param {number} pid
 */
function startTimeOf(pid) {
  try {
    const stat = fs.readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return fields[0] === "Z" ? "" : fields[19];
  } catch {
    return "";
  }
}

/** @type {Writer | undefined} */
let cachedWriter;

function thisWriter() {
  cachedWriter ??= { pid: process.pid, started: startTimeOf(process.pid), place: place() };
  return cachedWriter;
}

/**
 * True if the writer is still running. One in another container must have touched its file recently.
 * @param {Writer} writer @param {number} touchedMs The file's modification time.
 */
function isAlive(writer, touchedMs) {
  if (writer.place !== thisWriter().place) return Date.now() - touchedMs < WRITER_SILENCE_SECONDS * 1000;
  if (writer.started) return startTimeOf(writer.pid) === writer.started;
  try {
    return process.kill(writer.pid, 0);
  } catch (error) {
    return /** @type {NodeJS.ErrnoException} */ (error).code === "EPERM";
  }
}

module.exports = { isAlive, thisWriter };
