// A reporter for `node --test` that writes a line of JSON for each test.
"use strict";

const path = require("path");

/**
 * @typedef {object} TestEvent
 * @property {string} name
 * @property {number} nesting
 * @property {string} [file]
 * @property {number} [line]
 * @property {string | boolean} [skip]
 * @property {string | boolean} [todo]
 * @property {{type?: string, error?: Error}} [details]
 */

/** @param {AsyncIterable<{type: string, data: TestEvent}>} events */
module.exports = async function* report(events) {
  /** @type {string[]} */
  const started = [];
  for await (const { type, data } of events) {
    if (type === "test:start") {
      started[data.nesting] = data.name;
    } else if (type === "test:pass" || type === "test:fail") {
      const test = describe(data, type === "test:fail", started.slice(0, data.nesting));
      if (test) yield `${JSON.stringify(test)}\n`;
    }
  }
};

/**
 * @param {TestEvent} event
 * @param {boolean} hasFailed
 * @param {string[]} groups
 * @returns {object | undefined} Nothing for a suite, or for a file that has no tests.
 */
function describe(event, hasFailed, groups) {
  const file = (event.file || "").replace(/^file:\/\//, "");
  const suite = path.relative(process.env.GATEWORK_TESTS_ROOT || ".", file);
  const error = event.details && event.details.error;
  const message = error ? String(error.cause || error).slice(0, 1000) : "";
  if (event.nesting === 0 && path.resolve(event.name) === file) {
    return hasFailed ? { runner: "node", suite, outcome: "not_loaded", message } : undefined;
  }
  if (event.details && event.details.type === "suite") return undefined;
  let outcome = hasFailed ? "failed" : "passed";
  if (event.skip !== undefined || event.todo !== undefined) outcome = "skipped";
  return { runner: "node", suite, groups, name: event.name, line: event.line, outcome, message };
}
