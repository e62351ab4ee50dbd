// Draws a goal's graph. The graph is laid out again only when its shape changes, so that it holds still while the goal runs.

import { get, of } from "./api.js";
import { h, mark, place, plain, show, tone } from "./dom.js";
import { outcome } from "./home.js";
import { layout } from "./layout.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** A node's name can't be read at a smaller scale than this. */
const LEGIBLE = 0.6;

export function graphPane(id) {
  const [canvas, states] = [h("div.canvas"), h("span.buttons")];
  const frame = h("div.frame", { role: "group", "aria-label": "The graph. Arrow keys move between nodes, and Enter opens one." }, canvas);
  const search = h("input", { type: "search", placeholder: "Find a node", "aria-label": "Find a node", oninput: () => filter(true) });
  const tool = (label, title, wanted) => h("button", { "aria-label": title, title, onclick: () => zoom((chosenScale = wanted())) }, label);
  const zooming = h("span.buttons", tool("−", "Zoom out", () => scale / 1.25), tool("+", "Zoom in", () => scale * 1.25), tool("Fit", "Fit the whole graph", () => fitting()));
  const key = (kind, text) => h("span", h("svg", { width: 28, height: 10, "aria-hidden": "true" }, h(`path.edge.${kind}`, { d: "M0 5H28" })), ` ${text}`);
  const legend = h("p.legend", key("needs", "needs"), key("serialized", "takes turns: both can write one path"));
  let drawing, links = new Map(), edges = [], scale = 1, only = null, chosenScale, chosen, nodes;

  const fitting = () => Math.min(1, (frame.clientWidth - 4) / drawing.width, (innerHeight * 0.7 - 4) / drawing.height);
  function zoom(to) {
    scale = Math.min(1.6, Math.max(0.1, to));
    canvas.style.zoom = scale;
  }

  /** Keeps the chosen node in sight when the frame or the choice changes. */
  function settle() {
    if (!drawing) return;
    zoom(chosenScale ?? Math.max(LEGIBLE, fitting()));
    const box = drawing.boxes.get(chosen);
    if (box) frame.scrollTo((box.x + box.width / 2) * scale - frame.clientWidth / 2, (box.y + box.height / 2) * scale - frame.clientHeight / 2);
  }

  function filter(scrolls) {
    const words = search.value.toLowerCase();
    for (const [name, link] of links) link.classList.toggle("dim", !name.toLowerCase().includes(words) || (only != null && nodes[name]?.state !== only));
    if (scrolls) canvas.querySelector(".node:not(.dim)")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  function light(name) {
    for (const [edge, element] of edges) element.classList.toggle("lit", edge.first === name || edge.then === name);
  }

  /** Moves the focus to the nearest box in the direction of an arrow key. The Tab key stops at only one box. */
  function move(event, from) {
    const [dx, dy] = ARROWS[event.key] ?? [];
    if (dx == null) return;
    event.preventDefault();
    const ahead = (box) => (box.x - from.x) * dx + (box.y - from.y) * dy;
    const aside = (box) => Math.abs((box.x - from.x) * dy + (box.y - from.y) * dx);
    const distance = (box) => (dx ? ahead(box) * 100 + aside(box) : ahead(box) + aside(box) * 100);
    const [next] = [...drawing.boxes.values()].filter((box) => ahead(box) > 0).sort((a, b) => distance(a) - distance(b));
    links.get(next?.name)?.focus();
  }

  function draw(graph) {
    drawing = layout(graph);
    const title = (edge) => (edge.kind === "needs" ? `${edge.then} needs ${edge.first}` : `${edge.first}, then ${edge.then}: both can write ${edge.path ?? "one path"}`);
    edges = graph.edges.map((edge, at) => [edge, h(`path.edge.${edge.kind}`, { d: drawing.paths[at], "marker-end": "url(#arrow)" }, h("title", title(edge)))]);
    links = new Map([...drawing.boxes].map(([name, box], at) => [name, h("a.node", {
      href: place("goals", id, "graph", name), tabindex: at ? -1 : 0,
      style: { left: `${box.x}px`, top: `${box.y}px`, width: `${box.width}px`, height: `${box.height}px` },
      onmouseenter: () => light(name), onmouseleave: () => light(chosen), onkeydown: (event) => move(event, box),
      onfocus: () => (light(name), links.forEach((link, other) => (link.tabIndex = other === name ? 0 : -1))),
    })]));
    Object.assign(canvas.style, { width: `${drawing.width}px`, height: `${drawing.height}px` });
    canvas.classList.toggle("dense", edges.length > 60);
    settle();
    const arrow = h("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 2, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" }, h("path", { d: "M0 0L8 4L0 8z" }));
    return [h("svg", { width: drawing.width, height: drawing.height, "aria-hidden": "true" }, arrow, edges.map(([, element]) => element)), [...links.values()]];
  }

  function drawStates() {
    const groups = [...Map.groupBy(Object.values(nodes), (node) => node.state)].map(([state, all]) => [state, all.length]).sort();
    if (!groups.some(([state]) => state === only)) only = null;
    const choose = (state) => ((only = only === state ? null : state), drawStates(), filter(true));
    show(states, [groups, only], () => groups.map(([state, count]) => h("button.chip", { "aria-pressed": String(only === state), onclick: () => choose(state) }, mark(state), `${count} ${state}`)));
  }

  addEventListener("resize", settle);
  return {
    close: () => removeEventListener("resize", settle),
    element: h("section.section", h("div.tools", search, states), frame, h("div.card.foot", legend, zooming)),
    async update(goal, name) {
      show(canvas, await get(of(id, "graph")), draw);
      nodes = goal.nodes;
      for (const [own, link] of [...links].filter(([one]) => Object.hasOwn(nodes, one))) {
        const node = nodes[own];
        link.className = `node ${tone(node.state)} ${node.state}`;
        link.title = plain(`${own}: ${node.state}\n${outcome(node)}`);
        link.ariaCurrent = own === name ? "true" : null;
        const detail = node.state === "accepted" ? outcome(node) : node.agent;
        show(link, [node.state, detail], () => [h("b", h("bdi", own)), h("span", mark(node.state), node.state, detail && h("span.faint", ` · ${detail}`))]);
      }
      if (name !== chosen) {
        light((chosen = name));
        settle();
      }
      drawStates();
      filter(false);
    },
  };
}
