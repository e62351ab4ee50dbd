// Shows a goal's board, which its people and agents share.

import { get, of } from "./api.js";
import { badge, counted, h, place, show, table } from "./dom.js";

const SHOWN_CONTRIBUTIONS = 200;
const who = (by) => by?.node ?? "person";
const words = (text) => h("span.words", text);

function draw(id, board, log) {
  const part = (title, titles, rows) => rows.length > 0 && h("section.section", h("h2", title), table(titles, rows));
  const each = (map, row) => Object.entries(map).map(([key, value]) => [key, ...row(value)]);
  const task = (one) => [h("a", { href: place("goals", id, "graph", one.node) }, one.node), badge(one.state), one.agent, h("span.clipped", { title: one.task }, one.task), one.owns.join(", ")];
  const logged = (one) => [
    h("span.tight", new Date(one.time).toLocaleTimeString()), who(one.by), one.kind,
    one.kind === "message" ? `to ${one.to ?? "person"}` : one.key ?? one.name ?? one.node,
    words(one.text ?? one.command ?? (one.kind === "decide" ? one.value : null)),
  ];
  return [
    board.objective && h("section.section", h("h2", "Objective"), h("p.words", board.objective)),
    part("Open questions", ["From", "Question"], board.questions.map((one) => [who(one.by), words(one.text)])),
    part("Decisions", ["Key", "Value", "By", "Version", "Why"], each(board.decisions, (one) => [words(one.value), one.by ?? "person", one.version, words(one.why)])),
    part("Drafts", ["Name", "Version", "Owner", "Comments"], each(board.drafts, (one) => [`${one.version}${one.final ? ", final" : ""}`, one.owner, one.comments])),
    part("Fetched", ["Key", "By", "Command", "Size"], each(board.entries, (one) => [who(one.by), words(one.command), counted(one.value.bytes, "byte")])),
    part("Once", ["Key", "State"], Object.entries(board.once)),
    part("Locks", ["Name", "Held by"], Object.entries(board.locks)),
    part("Tasks", ["Node", "State", "Owner", "Task", "Owns"], board.tasks.map(task)),
    part("Latest contributions", ["When", "Who", "What", "About", "Text"], log.toReversed().map(logged)),
  ];
}

export function boardPane(id) {
  const element = h("div");
  let log = [], after = 0;
  return {
    element,
    async update() {
      for (let page = { more: true }; page.more; ) {
        page = await get(`${of(id, "log")}?after=${after}`);
        after = page.contributions.at(-1)?.id ?? after;
        log = [...log, ...page.contributions.filter((one) => one.kind !== "read")].slice(-SHOWN_CONTRIBUTIONS);
      }
      const board = await get(of(id, "board"));
      board.tasks.forEach((task) => delete task.millis_left);
      show(element, [board, after], () => draw(id, board, log));
    },
  };
}
