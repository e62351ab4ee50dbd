// Shows one goal: its verdict, one of its tabs, and beside that tab the chosen node.

import { goalButtons } from "./actions.js";
import { get, of } from "./api.js";
import { boardPane } from "./board.js";
import { badge, cost, duration, empty, h, place, proofLine, rendered, show } from "./dom.js";
import { graphPane } from "./graph.js";
import { logPane, nodePane } from "./node.js";
import { queueLines } from "./queue.js";
import { reviewPane } from "./review.js";
import { timelinePane } from "./timeline.js";

/** The verdict gives the proofs of this many nodes. The graph has them all. */
const MAX_PROOFS = 5;

const TABS = new Map([
  ["graph", ["Graph", graphPane]], ["review", ["Review", reviewPane]], ["timeline", ["Timeline", timelinePane]], ["report", ["Report", reportPane]],
  ["board", ["Board", boardPane]], ["log", ["Assembly log", (id) => logPane(id, null)]],
]);

function reportPane(id) {
  const element = h("div");
  const draw = (report, names) => {
    const article = rendered(report);
    for (const link of article.querySelectorAll('a[href^="#node-"]')) link.href = place("goals", id, "graph", names[link.hash.slice(6)]);
    return article;
  };
  return {
    element,
    async update() {
      const [report, graph] = await Promise.all([get(of(id, "report")), get(of(id, "graph"))]);
      show(element, report, () => draw(report, graph.nodes));
    },
  };
}

/**
 * @param {object} goal
 * @param {boolean} isAboveReview The review has the proofs, the risks and the buttons itself.
 * @returns {Array<HTMLElement | false>}
 */
function verdict(goal, isAboveReview) {
  const nodes = Object.values(goal.nodes);
  const accepted = nodes.filter((node) => node.state === "accepted").length;
  const figures = [`${accepted} of ${nodes.length} accepted`, goal.ended && duration(goal.ended - goal.started), cost(goal.usage), `${goal.pipeline} on ${goal.base ?? goal.base_commit.slice(0, 10)}`];
  const proven = Object.entries(goal.nodes).filter(([, node]) => node.proof).slice(0, MAX_PROOFS);
  const proofs = proven.map(([name, node]) => `Proof of ${name}: ${proofLine(node.proof)}`);
  const findings = isAboveReview ? [] : [...proofs, ...goal.risks.map((risk) => `Open risk: ${risk}`)];
  const lines = [goal.reason, ...queueLines(goal), ...findings, ...goal.warnings];
  const words = h("div", h("h1", goal.id, " ", badge(goal.state)), h("p.faint", figures.filter(Boolean).join(" · ")), lines.map((line) => line && h("p.words", line)));
  return [words, !isAboveReview && h("div.buttons", goalButtons(goal))];
}

export function goalView(id) {
  const [head, tabs, body] = [h("div.card"), h("nav.tabs", { "aria-label": "Views of the goal" }), h("div.split")];
  let tab, name, pane, side;
  const closeSide = (event) => {
    if (event.key !== "Escape" || !side || document.querySelector("dialog")) return;
    pane.element.querySelector('[aria-current="true"]')?.focus();
    location.hash = place("goals", id, tab);
  };
  addEventListener("keydown", closeSide);
  return {
    element: h("div", head, tabs, body),
    go(wanted, node, part) {
      wanted = TABS.has(wanted) ? wanted : "graph";
      if (wanted !== tab) {
        pane?.close?.();
        pane = TABS.get((tab = wanted))[1](id);
        body.replaceChildren(pane.element);
      }
      // The review has a section for each node, so it needs no pane beside it.
      if (tab === "review") {
        pane.go(node);
        node = undefined;
      }
      if (node !== name || !side?.element.isConnected) {
        side?.close();
        side?.element.remove();
        side = (name = node) == null ? null : nodePane(id, tab, name);
        if (side) body.append(side.element);
      }
      side?.go(part);
      show(tabs, tab, () => [...TABS].map(([key, [title]]) => h("a", { href: place("goals", id, key), "aria-current": key === tab && "page" }, title)));
    },
    async update(goals) {
      const goal = goals.find((one) => one.id === id);
      show(head, [{ ...goal, last_event: 0 }, tab], () => (goal ? verdict(goal, tab === "review") : empty(`There is no goal ${id}.`)));
      body.hidden = tabs.hidden = !goal;
      if (goal) await Promise.all([pane.update(goal, name), side?.update(goal)]);
    },
    close() {
      removeEventListener("keydown", closeSide);
      pane?.close?.();
      side?.close();
    },
  };
}
