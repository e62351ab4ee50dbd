// Shows when each node worked and waited in the last run.

import { get, of } from "./api.js";
import { duration, empty, h, place, show } from "./dom.js";

const KINDS = { agent: "agent", gate: "gate", upstream: "waits for another node", turn: "waits for its turn", person: "waits for a person", trouble: "trouble" };

function draw(id, { started, ended, nodes, critical_path }, order, chosen) {
  const rows = order.filter((name) => nodes[name]?.length);
  if (!rows.length) return empty("No node had anything to do in the last run, or its events were collected.");
  const whole = Math.max(1, ended - started);
  const share = (millis) => `${(100 * millis) / whole}%`;
  const bar = ({ kind, from, to, attempt, reason }) => {
    const title = `${KINDS[kind]}${kind === "agent" ? `, attempt ${attempt}` : ""}: ${duration(to - from)}${reason ? `\n${reason}` : ""}`;
    return h(`span.span.${kind}`, { title, style: { left: share(from - started), width: share(to - from) } });
  };
  const row = (name) => {
    const sum = (...kinds) => nodes[name].filter((span) => kinds.includes(span.kind)).reduce((all, span) => all + span.to - span.from, 0);
    const sums = [["agent", sum("agent")], ["gate", sum("gate")], ["waited", sum("upstream", "turn", "person", "trouble")]];
    const isCritical = critical_path.includes(name);
    const label = h("a", { href: place("goals", id, "timeline", name), title: name, "aria-current": name === chosen && "true" }, isCritical && h("span", { title: "On the critical path" }, "★ "), name);
    return h(isCritical ? "div.lane.critical" : "div.lane", label, h("div.track", nodes[name].map(bar)), h("span.faint", sums.filter(([, millis]) => millis).map(([what, millis]) => `${what} ${duration(millis)}`).join(" · ")));
  };
  const axis = h("div.lane.axis", h("span"), h("div", [0, 1, 2, 3, 4].map((at) => h("span", at ? duration((whole * at) / 4) : "0"))), h("span"));
  const path = critical_path.length > 0 && h("p.words", h("b", "★ Critical path: "), critical_path.join(" → "));
  return [path, axis, rows.map(row), h("p.legend", Object.entries(KINDS).map(([kind, text]) => h("span", h(`span.span.${kind}`), ` ${text}`)))];
}

export function timelinePane(id) {
  const element = h("section.section.timeline");
  return {
    element,
    async update(_, name) {
      const [timeline, graph] = await Promise.all([get(of(id, "timeline")), get(of(id, "graph"))]);
      show(element, [timeline, name], () => draw(id, timeline, graph.nodes, name));
    },
  };
}
