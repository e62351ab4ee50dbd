// Has Jest, Vitest and Mocha report each test to gatework. Node loads this before every program.
"use strict";

const fs = require("fs");
const path = require("path");

// Tests replace functions such as these with mocks.
const { appendFileSync, existsSync, readFileSync } = fs;
const toJson = JSON.stringify;

const root = process.env.GATEWORK_TESTS_ROOT || ".";
const program = process.argv[1] || "";
const keepsGoing = existsSync(path.join(__dirname, "keep-going"));

/** @returns {Record<string, string[]> | undefined} The names of the tests to run, by file. */
function readSelection() {
  const file = path.join(__dirname, "only-tests.json");
  return existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : undefined;
}

/**
 * Names a new file of results. A runner that a test starts from now on reports nothing.
 * @param {string} format
 * @returns {string}
 */
function beginResults(format) {
  delete process.env.GATEWORK_TESTS;
  const folder = path.join(__dirname, "results");
  const number = String(fs.readdirSync(folder).length + 1).padStart(4, "0");
  return path.join(folder, `${number}-${process.pid}.${format}`);
}

/**
 * Has the runner exit with 0 after a failed test, so that the rest of the check runs too.
 * @param {string} results
 * @param {RegExp} failedTest
 */
function forgiveFailures(results, failedTest) {
  if (!keepsGoing) return;
  const emit = process.emit;
  // The runners set their exit code in listeners of their own, so this has to come after those.
  process.emit = function (event, ...details) {
    const isHandled = emit.call(this, event, ...details);
    if (event === "exit") {
      const hasFailure = existsSync(results) && failedTest.test(readFileSync(results, "utf8"));
      if (hasFailure || readSelection()) process.exitCode = 0;
    }
    return isHandled;
  };
}

/**
 * Jest and Vitest take the same arguments to select tests.
 * @returns {string[]}
 */
function selectingArguments() {
  const selection = readSelection();
  if (!selection) return [];
  const files = Object.keys(selection).map((file) => path.join(root, file));
  const names = Object.values(selection).flat();
  const patterns = names.map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return [...files, `--testNamePattern=(${patterns.join("|")})$`];
}

/** @param {RegExp} option */
function hasOption(option) {
  return process.argv.some((argument) => option.test(argument));
}

function runEveryTest() {
  if (!keepsGoing) return;
  const bail = process.argv.findIndex((argument) => /^(--bail|-b)(=|$)/.test(argument));
  if (bail >= 0) process.argv.splice(bail, /^\d+$/.test(process.argv[bail + 1]) ? 2 : 1);
  process.argv.push("--bail=0");
}

function amendJest() {
  if (hasOption(/^--(json|outputFile)/)) return;
  const results = beginResults("jest");
  // Jest reads its arguments at once. The tests may read them too, and must see only the check's own.
  const ownArguments = [...process.argv];
  setImmediate(() => (process.argv = ownArguments));
  if (!hasOption(/^(-t|--testNamePattern)/)) process.argv.splice(2, 0, ...selectingArguments());
  process.argv.splice(2, 0, "--json=true", `--outputFile=${results}`, "--testLocationInResults=true");
  runEveryTest();
  forgiveFailures(results, /"status":"failed"/);
}

function amendVitest() {
  // A reporter on the command line replaces those of the settings, which may write the check's report.
  if (existsSync(path.join(__dirname, "has-junit")) || hasOption(/^--outputFile/)) return;
  const results = beginResults("vitest");
  if (!hasOption(/^(-t|--testNamePattern)/)) process.argv.push(...selectingArguments());
  if (!hasOption(/^--reporter/)) process.argv.push("--reporter=default");
  process.argv.push("--reporter=json", `--outputFile.json=${results}`);
  runEveryTest();
  forgiveFailures(results, /"status":"failed"/);
}

// Mocha takes one reporter only, so this listens to its runner instead.
function amendMocha() {
  const { EventEmitter } = require("events");
  const emit = EventEmitter.prototype.emit;
  /** @type {object | undefined} */
  let runner;
  let results = "";
  EventEmitter.prototype.emit = function (event, ...details) {
    if (event === "start" && process.env.GATEWORK_TESTS && this.suite && this.runSuite) {
      runner = this;
      results = beginResults("lines");
      prepareMochaSuite(this.suite, readSelection());
      forgiveFailures(results, /"outcome":"failed"/);
    } else if (this === runner && ["pass", "fail", "pending"].includes(event)) {
      appendFileSync(results, `${toJson(describeMochaTest(event, details[0], details[1]))}\n`);
    }
    return emit.call(this, event, ...details);
  };
}

/**
 * @param {any} suite
 * @param {Record<string, string[]> | undefined} selection
 */
function prepareMochaSuite(suite, selection) {
  if (keepsGoing) suite.bail(false);
  if (selection) {
    const namesIn = (/** @type {string} */ file) => selection[path.relative(root, file)] || [];
    suite.tests = suite.tests.filter((test) => namesIn(test.file || "").includes(test.title));
  }
  for (const inner of suite.suites) prepareMochaSuite(inner, selection);
}

/**
 * @param {string} event
 * @param {any} test
 * @param {Error} [error]
 * @returns {object}
 */
function describeMochaTest(event, test, error) {
  let outcome = { pass: "passed", fail: "failed", pending: "skipped" }[event];
  if (test.type === "hook") outcome = "not_loaded";
  return {
    runner: "mocha",
    suite: path.relative(root, test.file || root),
    groups: test.titlePath().slice(0, -1),
    name: test.title,
    outcome,
    message: error ? String(error).slice(0, 1000) : "",
  };
}

// `node --test` starts a process for each file, and most files have no selected test.
function exitUnlessSelected() {
  delete process.env.GATEWORK_TESTS_ONLY;
  const selection = readSelection();
  if (selection && !(path.relative(root, program) in selection)) process.exit(0);
}

if (process.env.GATEWORK_TESTS_ONLY && process.env.NODE_TEST_CONTEXT) {
  exitUnlessSelected();
} else if (process.env.GATEWORK_TESTS) {
  if (/\/jest(\.js)?$/.test(program)) amendJest();
  else if (/\/vitest(\.mjs)?$/.test(program)) amendVitest();
  else if (/\/_?mocha(\.js)?$|\/mocha\/lib\/cli\//.test(program) && !process.env.MOCHA_WORKER_ID) amendMocha();
}
