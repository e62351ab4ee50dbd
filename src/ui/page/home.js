// Shows the list of goals, and the inbox of what waits for a person.

import { canApprove, canLand, canRetry, goalButtons, nodeButtons, readButton } from "./actions.js";
import { badge, cost, counted, duration, empty, h, place, proofLine, show, table, tone } from "./dom.js";
import { drawQueues, landAllButton, queueLines } from "./queue.js";

const WHAT = { rejected: "was rejected", error: "could not go on", stale: "is stale", paused: "is paused" };
const newestFirst = (goals) => goals.toSorted((a, b) => b.started - a.started);

export function outcome({ reason, proof, tests, diff, flaky }) {
  const figures = [proof ? proofLine(proof) : tests && counted(tests, "test"), diff && `+${diff.added} −${diff.removed}`, flaky && "flaky"];
  return reason ?? figures.filter(Boolean).join(" · ");
}

/** Lists what waits for a person. Items that block work come first, and only those count in the page's badge. */
export function inbox(goals) {
  const items = newestFirst(goals).flatMap((goal) => {
    const paused = Object.entries(goal.nodes).filter(([, node]) => node.state === "paused" && goal.state !== "cancelled");
    const nodes = paused.map(([name, node]) => ({
      goal, name, state: node.state, isBlocking: true, buttons: () => nodeButtons(goal, name),
      ...(node.cause === "question"
        ? { what: "has a question", words: node.reason.replace(/^asks: /, "") }
        : { what: node.cause === "unproven" ? "is unproven" : "waits for approval", words: node.diff && node.cause !== "unproven" ? `Its gate passed: ${outcome({ ...node, reason: null })}` : node.reason }),
    }));
    // A rejected node gets a card only while its goal goes on, because a rejected goal has a card of its own.
    const rejected = Object.entries(goal.nodes).filter(([, node]) => node.state === "rejected" && ["running", "paused"].includes(goal.state));
    nodes.push(...rejected.map(([name, node]) => ({ goal, name, state: "rejected", isBlocking: false, what: WHAT.rejected, words: node.reason, buttons: () => nodeButtons(goal, name) })));
    const own = { goal, state: goal.state, buttons: () => goalButtons(goal) };
    // A goal in the landing queue waits for the queue, and not for a person.
    const isQueued = goal.queue != null;
    const withQueueLines = (words) => [words, ...queueLines(goal)].filter(Boolean).join("\n");
    return [
      ...nodes,
      goal.unread > 0 && { goal, state: "paused", isBlocking: true, what: `has ${counted(goal.unread, "message")} for you`, buttons: () => readButton(goal) },
      !isQueued && canLand(goal) && { ...own, isBlocking: true, what: "is ready to land", words: withQueueLines(`Verified at ${goal.commit.slice(0, 10)}, on ${goal.base}.`) },
      !isQueued && canRetry(goal) && WHAT[goal.state] && { ...own, isBlocking: ["error", "paused"].includes(goal.state), what: WHAT[goal.state], words: withQueueLines(goal.reason) },
    ];
  });
  return items.filter(Boolean).sort((a, b) => b.isBlocking - a.isBlocking);
}

/**
 * Work that has passed is read in the review. A failure or a question is explained by the report.
 * @param {object} goal
 * @param {string} [name] The node, unless the whole goal is meant.
 * @returns {string}
 */
function placeToReview(goal, name) {
  if (name == null) return place("goals", goal.id, ["accepted", "stale"].includes(goal.state) ? "review" : "report");
  return place("goals", goal.id, canApprove(goal.nodes[name]) ? "review" : "graph", name);
}

function card({ goal, name, state, what, words, buttons }) {
  const review = placeToReview(goal, name);
  const title = h("h2", h("a", { href: review }, name ?? goal.id), ` ${what}`, name != null && h("span.gist", `in ${goal.id}`));
  return h(`li.section.card.${tone(state)}`, { "data-key": JSON.stringify([goal.id, name, what]) }, h("div", title, words && h("p.words", words)), h("div.buttons", h("a.button", { href: review }, "Review"), buttons()));
}

function goalTable(goals) {
  if (!goals.length) return empty("No goals yet. Start one with ", h("code", "gatework run FILE"), " or ", h("code", "gatework do TEXT"), ".");
  const row = (goal) => {
    const nodes = Object.values(goal.nodes);
    const accepted = nodes.filter((node) => node.state === "accepted").length;
    const progress = h("span.tight", h("progress", { value: accepted, max: nodes.length, "aria-hidden": "true" }), ` ${accepted} of ${nodes.length}`);
    const began = h("span.tight", new Date(goal.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
    return [h("a.tight", { href: place("goals", goal.id) }, goal.id), badge(goal.state), progress, began, goal.ended && duration(goal.ended - goal.started), cost(goal.usage), h("span.clipped", { title: goal.reason }, goal.reason)];
  };
  return h("div.section", table(["Goal", "State", "Accepted", "Last run", "Took", "Cost", "Why"], newestFirst(goals).map(row)));
}

const withoutEvents = (goals) => goals.map((goal) => ({ ...goal, last_event: 0 }));

export function inboxView() {
  const [landAll, queues, cards, open] = [h("div.buttons"), h("div"), h("ul.cards"), h("div")];
  return {
    element: h("div.narrow", h("div.card.heading", h("h1", "Inbox"), landAll), cards, queues, open),
    update(goals) {
      show(landAll, withoutEvents(goals), landAllButton);
      show(queues, withoutEvents(goals), drawQueues);
      show(cards, withoutEvents(goals), (all) => {
        const { true: waiting, false: rest } = Object.groupBy(inbox(all), (item) => item.isBlocking);
        return [waiting?.map(card) ?? h("li", empty("Nothing waits for you.")), rest && [h("li", h("h3", "Could be run again")), rest.map(card)]];
      });
      const running = goals.filter((goal) => goal.state === "running");
      show(open, [withoutEvents(running), goals.length], ([shown, count]) => (shown.length > 0 || count === 0) && [h("h3", "Running"), goalTable(shown)]);
    },
  };
}

export function goalsView() {
  const list = h("div");
  return { element: h("div.narrow", h("h1", "Goals"), list), update: (goals) => show(list, withoutEvents(goals), goalTable) };
}
