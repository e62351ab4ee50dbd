// Shows the landing queue of each branch, and puts goals into it.

import { ask, canLand, canLandAfterRefresh, toast, unsentWarning } from "./actions.js";
import { post } from "./api.js";
import { badge, counted, h, place } from "./dom.js";

/**
 * The request names the goals that the dialog listed, so that no goal lands unseen.
 * @param {object[]} goals
 * @returns {HTMLElement | false} The button, if two or more of the goals could join a queue.
 */
export function landAllButton(goals) {
  const ready = goals.filter((goal) => goal.queue == null && (canLand(goal) || canLandAfterRefresh(goal)));
  const ids = ready.sort((one, other) => one.started - other.started).map((goal) => goal.id);
  const run = async () => {
    const { queued } = await post("queue", { goals: ids }).finally(() => dispatchEvent(new Event("refresh")));
    toast(`Queued ${counted(queued.length, "goal")} to land.`);
  };
  const onclick = () => ask({
    title: `Land ${counted(ids.length, "goal")}?`,
    words: `These join the landing queue: ${ids.join(", ")}. Each lands only once it is verified on top of those before it.`,
    warning: () => unsentWarning(...ready),
    label: "Land all",
    run,
  });
  return ids.length > 1 && h("button.primary", { type: "button", onclick }, "Land all");
}

/**
 * @param {object[]} goals
 * @returns {HTMLElement[]} A section for each branch on which goals wait to land.
 */
export function drawQueues(goals) {
  const queued = goals.filter((goal) => goal.queue != null).sort((one, other) => one.queue.place - other.queue.place);
  const byBranch = Map.groupBy(queued, (goal) => goal.queue.branch);
  const entry = (goal) => h("li", { value: goal.queue.place }, h("a", { href: place("goals", goal.id) }, goal.id), " ", badge(goal.state));
  const section = (branch) => h("section.queue", h("h3", "Waiting to land on ", h("code", branch)), h("ol.section", byBranch.get(branch).map(entry)));
  return [...byBranch.keys()].sort().map(section);
}

/**
 * @param {object} goal
 * @returns {string[]} The goal's place in the queue, and why the queue last left it out, as far as it has either.
 */
export function queueLines({ queue, left_out }) {
  const waiting = queue && `It waits to land on ${queue.branch}, at place ${queue.place} in the queue.`;
  return [waiting, left_out && `The queue left it out: ${left_out}`].filter(Boolean);
}
