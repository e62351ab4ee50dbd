// Shows one node: its buttons, its report and its live log.

import { nodeButtons } from "./actions.js";
import { follow, get, of } from "./api.js";
import { badge, empty, h, place, rendered, show } from "./dom.js";

/** The page keeps only about this much of the end of a log. */
const LOG_CHARACTERS = 1 << 20;

export function logPane(id, name) {
  const element = h("pre.log", { tabindex: 0, "aria-label": "Log" });
  let stream, seen;
  const read = async (own) => {
    let length = 0;
    await follow(of(id, "logs", name), own.signal, (text) => {
      const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
      if (!length) element.replaceChildren();
      element.append(text);
      for (length += text.length; length > LOG_CHARACTERS && element.childNodes.length > 1; element.firstChild.remove()) length -= element.firstChild.length;
      if (isAtEnd) element.scrollTop = element.scrollHeight;
    }).catch(() => (seen = null));
    if (stream === own) stream = null;
  };
  const close = () => stream?.abort();
  return {
    element,
    close,
    update(goal) {
      if (document.hidden) return close();
      // The stream ends when the node's work does. That work may begin again, so a change of state opens a new stream.
      const state = JSON.stringify([goal.state, goal.started, goal.nodes[name]]);
      if (stream || state === seen) return;
      seen = state;
      read((stream = new AbortController()));
    },
  };
}

function reportPane(id, name) {
  const element = h("div");
  const withOpenDiff = (report) => {
    const article = rendered(report);
    article.querySelector("h3 + .fold")?.setAttribute("open", "");
    return article;
  };
  return { element, close() {}, update: async () => show(element, await get(of(id, "report", name)), withOpenDiff) };
}

export function nodePane(id, tab, name) {
  const [head, tabs, body] = [h("div.card"), h("nav.tabs", { "aria-label": "Views of the node" }), h("div")];
  const element = h("aside.section", { tabindex: -1, "aria-label": `The node ${name}` }, head, tabs, body);
  let part, pane, isNew = true;
  return {
    element,
    close: () => pane?.close(),
    go(wanted = "report") {
      if (wanted === part) return;
      pane?.close();
      pane = ((part = wanted) === "log" ? logPane : reportPane)(id, name);
      body.replaceChildren(pane.element);
      const link = (key, title) => h("a", { href: place("goals", id, tab, name, key), "aria-current": key === part && "page" }, title);
      show(tabs, part, () => [link("report", "Report"), link("log", "Log")]);
    },
    async update(goal) {
      const node = Object.hasOwn(goal.nodes, name) && goal.nodes[name];
      // The pane is updated before the buttons, so that no button acts on a newer change than the one that is shown.
      if (node) await pane.update(goal);
      const close = h("a.button", { href: place("goals", id, tab), title: "Escape" }, "Close");
      show(head, [node, goal.state], () => (node ? [h("h2", name, " ", badge(node.state)), h("div.buttons", nodeButtons(goal, name), close)] : [empty(`There is no node ${name}.`), close]));
      if (isNew) element.focus({ preventScroll: element.offsetLeft > 100 });
      isNew = false;
    },
  };
}
