// Shows what was spent, and what accepted work has cost.

import { get } from "./api.js";
import { cost, dollars, duration, h, place, show, table } from "./dom.js";

/** A figure that no agent reported is unknown, not zero. */
const known = (figure) => figure ?? h("span.faint", "unknown");
const spent = (usage) => (usage.calls === 0 ? "nothing" : known(cost(usage) ?? dollars(usage.usd)));
const rate = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);

function draw([{ total, agents, pipelines }, goals]) {
  const tile = (title, figure) => h("div.section", h("h3", title), h("b", figure));
  const figures = (title, all) => {
    const row = ([name, one]) => [name, spent(one.usage), one.usage.calls, one.accepted, rate(one.first_pass_rate), known(dollars(one.usd_per_accepted)), spent(one.rejected), one.calls_saved];
    return h("section.section", table([title, "Spent", "Calls", "Accepted", "First try", "Per accepted", "On failures", "Calls saved"], Object.entries(all).map(row)));
  };
  const goal = ([id, usage]) => [h("a", { href: place("goals", id) }, id), spent(usage), usage.calls, duration(usage.millis)];
  return [
    h("div.tiles", tile("Spent", spent(total.usage)), tile("On failures", spent(total.rejected)), tile("Accepted", total.accepted), tile("First try", rate(total.first_pass_rate)), tile("Calls saved", total.calls_saved)),
    goals.length > 0 && [figures("Agent", agents), figures("Pipeline", pipelines), h("section.section", table(["Goal", "Spent", "Calls", "Agents' time"], goals.map(goal)))],
  ];
}

export function spendView() {
  const body = h("div");
  const costliestFirst = (goals) => goals.map((goal) => [goal.id, goal.usage]).sort((a, b) => b[1].usd - a[1].usd);
  return { element: h("div.narrow", h("h1", "Spend"), body), update: async (goals) => show(body, [await get("stats"), costliestFirst(goals)], draw) };
}
