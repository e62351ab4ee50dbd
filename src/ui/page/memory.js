// Searches the problems and solutions that all of a user's repositories share.

import { post } from "./api.js";
import { empty, h } from "./dom.js";

const TONES = { verified: "good", confirmed: "good", proposed: "plain", open: "alert", refuted: "bad" };

function hit({ id, problem, solution, status, score, good, origin, shown, helped }) {
  const facts = [`score ${score.toFixed(2)}${good ? "" : " (weak)"}`, `from ${origin}`, shown > 0 && `helped ${helped} of ${shown} times`, id];
  const head = h("p", h(`span.badge.${TONES[status]}`, status), " ", h("span.faint", facts.filter(Boolean).join(" · ")));
  return h(`li.section.${TONES[status]}`, head, h("h3", "Problem"), h("pre", problem), solution != null && [h("h3", "Solution"), h("pre", solution)]);
}

export function memoryView() {
  const text = h("input", { type: "search", required: "", placeholder: "An error, or a task", "aria-label": "Search the memory" });
  const [hits, status] = [h("ul.cards"), h("div", { role: "status" })];
  let asked = 0;
  const onsubmit = async (event) => {
    event.preventDefault();
    const own = ++asked;
    status.replaceChildren(empty("Searching. The first search may download the model."));
    const found = await post("memory", { text: text.value }).catch((error) => ({ hits: [], problem: error.message }));
    if (own !== asked) return;
    status.replaceChildren(h("p.faint", found.problem ?? (found.hits.length ? `Found by ${found.by}.` : "Nothing like it is known.")));
    hits.replaceChildren(...found.hits.map(hit));
  };
  return { element: h("div.narrow", h("h1", "Memory"), h("form.tools", { onsubmit }, text, h("button.primary", "Search")), status, hits), update() {} };
}
