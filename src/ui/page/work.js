// Shows one node's work in the review: its proof, and then its files.

import { get, of } from "./api.js";
import { fileBox } from "./diff.js";
import { badge, empty, h, place, show } from "./dom.js";
import { outcome } from "./home.js";
import { drawProof } from "./proof.js";

/** A file with more changed lines than this starts folded. */
const OPEN_FILE_LINES = 500;
/** Once a node's open files have this many changed lines, the others start folded. */
const OPEN_NODE_LINES = 2000;
/** A file takes about this many lines of the page besides its changed ones. */
const FILE_OVERHEAD_LINES = 8;

/**
 * @typedef {object} WorkSection
 * @property {HTMLDetailsElement} element
 * @property {import("./diff.js").FileBox[]} boxes
 * @property {string | undefined} version The version of the work that is shown. It is undefined until that is loaded.
 * @property {(goal: object) => Promise<void>} load Fetches the work, if the section is open and the work may have changed.
 * @property {(goal: object, buttons: () => unknown) => void} draw
 */

/**
 * @param {string} goalId
 * @param {string} name
 * @returns {WorkSection}
 */
export function workSection(goalId, name) {
  const [summary, proof, files] = [h("summary.card"), h("div.proof", empty("Loading…")), h("div")];
  const element = h("details.work.section", { "data-key": name, ontoggle: () => dispatchEvent(new Event("refresh")) }, summary, proof, files);
  let review, loadedFor;

  /** A file whose diff is the same keeps its box, and so stays folded or open. */
  function drawFiles() {
    const earlier = new Map(section.boxes.map((box) => [box.file.version, box]));
    const paths = new Set();
    let openLines = 0;
    section.boxes = review.files.map((file) => {
      const changed = file.added + file.removed;
      const isOpen = changed <= OPEN_FILE_LINES && openLines < OPEN_NODE_LINES;
      if (isOpen) openLines += changed + FILE_OVERHEAD_LINES;
      const box = earlier.get(file.version) ?? fileBox(file, { goalId, node: name, isOpen, isRepeated: paths.has(file.path) });
      earlier.delete(file.version);
      paths.add(file.path);
      return box;
    });
    const hasNothing = review.files.length === 0 && review.node.plan == null;
    files.replaceChildren(h("div", section.boxes.map((box) => box.element), hasNothing && empty("No file is changed.")));
    section.version = review.version;
  }

  const section = {
    element,
    boxes: [],
    version: undefined,
    async load(goal) {
      const state = JSON.stringify([goal.nodes[name], goal.started, goal.commit]);
      if (state === loadedFor || !(element.open || review)) return;
      review = await get(of(goalId, "review", name));
      loadedFor = state;
    },
    draw(goal, buttons) {
      const node = goal.nodes[name];
      const report = h("a.button", { href: place("goals", goalId, "graph", name) }, "Report");
      const title = () => h("h2", name, " ", badge(node.state), h("span.gist", outcome(node)));
      show(summary, [node, goal.state, review != null], () => [title(), h("div.buttons", report, review && buttons())]);
      if (!review) return;
      show(proof, review.node, drawProof);
      if (review.version !== section.version) drawFiles();
    },
  };
  return section;
}
