// Shows what is known of a node's work apart from its diff: its proof, its checks, its risks and what was said of it.

import { counted, h, visible } from "./dom.js";

/** The rest of a longer list is folded. */
const MAX_LISTED = 10;
const MARKS = { good: "✓", bad: "✗", alert: "!", plain: "·" };

/** @type {(tone: string, ...content: unknown[]) => HTMLElement} */
const item = (tone, ...content) => h("div.item", h(`span.mark.${tone}`, { "aria-hidden": "true" }, MARKS[tone]), h("span", content));

/**
 * @param {string} title
 * @param {unknown[]} items
 * @returns {HTMLElement | false}
 */
function list(title, items) {
  const rest = items.slice(MAX_LISTED);
  const fold = rest.length > 0 && h("details.fold", h("summary", `${title}: ${rest.length} more`), rest);
  return items.length > 0 && h("div", h("h3", title), items.slice(0, MAX_LISTED), fold);
}

/**
 * @param {object} node A node's report.
 * @returns {HTMLElement}
 */
function figures({ proof, tests, gate }) {
  const figure = (tone, value, words) => h(`li.${tone}`, h("b", value), " ", words);
  const checks = gate?.passed && figure("good", gate.checks.length, `${gate.checks.length === 1 ? "check" : "checks"} passed`);
  if (!proof) return h("ul.figures", checks, tests != null && figure("good", tests, `${tests === 1 ? "test" : "tests"} passed`));
  const green = proof.turned_green.length;
  return h("ul.figures",
    proof.proven ? figure("good", "Proven") : figure("bad", "Unproven"),
    checks,
    figure(proof.misses.includes("kept") ? "bad" : "good", proof.kept.toLocaleString("en"), `${proof.kept === 1 ? "test" : "tests"} kept`),
    figure(green > 0 ? "good" : "plain", green, "turned green"),
    proof.wrong_versions > 0 && figure(proof.uncaught.length > 0 ? "alert" : "good", proof.caught, `of ${counted(proof.wrong_versions, "wrong version")} caught`));
}

/**
 * @param {{name: string, problem: string, before: string | null, after: string | null}} test
 * @returns {Array<HTMLElement | false>}
 */
function missedTest({ name, problem, before, after }) {
  const source = (text) => (text == null ? h("p.faint", "There is no such test.") : h("pre", visible(text.replaceAll("\r\n", "\n"))));
  const title = item("bad", h("code", name), ` ${problem}`);
  if (before === after) return [title, before != null && source(before)];
  return [title, h("div.beside", h("div", h("h3", "Before"), source(before)), h("div", h("h3", "After"), source(after)))];
}

/**
 * @param {object} node A node's report.
 * @returns {string[]}
 */
function openRisks(node) {
  const hasOnlyExitCodes = node.gate?.passed && node.proof == null && node.tests == null && node.plan == null;
  return [...(node.risks ?? []), hasOnlyExitCodes && "no check gave results by test, so only exit codes are known"].filter(Boolean);
}

/**
 * @param {object} node A node's report.
 * @returns {unknown[]}
 */
export function drawProof(node) {
  const misses = node.unproven.flatMap((miss) => (miss.tests.length > 0 ? miss.tests.map(missedTest) : [item("bad", miss.reason)]));
  const objections = [...(node.earlier_objections ?? []), node.objection].filter(Boolean);
  const claims = [node.handoff?.summary].filter(Boolean);
  return [
    node.reason && h("p.words.faint", node.reason),
    figures(node),
    list("What is unproven", misses),
    h("div.findings",
      list("Turned green", (node.proof?.turned_green ?? []).map((name) => item("good", h("code", name)))),
      list("Wrong versions that no test caught", (node.proof?.uncaught ?? []).map((version) => item("alert", version))),
      list("Open risks", openRisks(node).map((risk) => item("alert", risk))),
      list("The agent claims", claims.map((claim) => item("plain", claim)))),
    h("details.fold", h("summary", "The task"), h("pre", node.task)),
    objections.length > 0 && h("details.fold", h("summary", `Sent back ${counted(objections.length, "time")}`), objections.map((reason) => h("pre", reason))),
    node.plan != null && [h("h3", "The plan"), h("pre", visible(node.plan))],
  ];
}
