// Shows the diff of one file, and takes comments on its lines.

import { commentBoxes, controlOf } from "./comment.js";
import { counted, h, visible } from "./dom.js";
import { addComment, draftsOf } from "./drafts.js";
import { parseHunks, splitAtChange } from "./hunks.js";

/**
 * @typedef {import("./hunks.js").Line} Line
 * @typedef {import("./drafts.js").Comment} Comment
 *
 * @typedef {object} ChangedFile The server's `ChangedFile`, with its version.
 * @property {string} path
 * @property {string | null} old_path
 * @property {"added" | "deleted" | "modified" | "renamed"} kind
 * @property {string | null} old_mode
 * @property {string | null} new_mode
 * @property {boolean} is_binary
 * @property {number} added
 * @property {number} removed
 * @property {string} hunks
 * @property {string} version
 *
 * @typedef {object} FileBox
 * @property {ChangedFile} file
 * @property {HTMLDetailsElement} element
 * @property {(comments: Comment[]) => void} showComments Takes the comments on this version of the file.
 */

const LINES_AT_ONCE = 1000;
/** The rest of a longer line, as of a minified file, is shown on request. */
const LINE_CHARACTERS = 2000;
const QUOTE_CHARACTERS = 300;
const SIGNS = { added: "+", removed: "−", same: "" };
const KIND_TONES = { added: "good", deleted: "bad", renamed: "busy" };
const MODES = { 100644: "ordinary file", 100755: "executable", 120000: "symlink", 160000: "submodule" };
const STEPS = { ArrowUp: -1, ArrowDown: 1 };

/** @type {(counts: {added: number, removed: number}) => HTMLElement} */
export const lineCounts = ({ added, removed }) => h("span.counts", h("span.good", `+${added.toLocaleString("en")}`), " ", h("span.bad", `−${removed.toLocaleString("en")}`));

/** @type {(text: string, length: number) => string} */
const startOf = (text, length) => text.slice(0, length).toWellFormed();

/** @type {(line: Line) => {side: "old" | "new", number: number}} */
const positionOf = (line) => (line.kind === "removed" ? { side: "old", number: line.oldNumber } : { side: "new", number: line.newNumber });

/**
 * @param {ChangedFile} file
 * @returns {string | false} What there is to say of the file's mode.
 */
function modeNote({ old_mode, new_mode }) {
  const name = (mode) => MODES[mode] ?? mode;
  if (old_mode && new_mode) return `${name(old_mode)} → ${name(new_mode)}`;
  const mode = old_mode ?? new_mode;
  return mode != null && mode !== "100644" && name(mode);
}

/**
 * @param {ChangedFile} file
 * @returns {string}
 */
function whyNoLines(file) {
  if (file.is_binary) return "This file is binary or larger than 8 MiB, or it is a submodule, so it has no lines to show.";
  return ["added", "deleted"].includes(file.kind) ? "This file is empty." : "The content of this file is unchanged.";
}

/**
 * @param {Line} line
 * @param {boolean} marksCrlf
 * @returns {HTMLElement}
 */
function code({ text, counterpart, hasCrlf }, marksCrlf) {
  const ending = hasCrlf && marksCrlf && h("span.ending", { title: "This line ends with CRLF" }, "␍");
  if (text.length > LINE_CHARACTERS) {
    const onclick = () => element.replaceWith(h("span.code", visible(text), ending));
    const element = h("span.code", visible(startOf(text, LINE_CHARACTERS)), h("button", { onclick }, `Show ${counted(text.length - LINE_CHARACTERS, "more character")}`));
    return element;
  }
  if (!counterpart || counterpart.text.length > LINE_CHARACTERS) return h("span.code", visible(text), ending);
  const { before, changed, after } = splitAtChange(visible(text), visible(counterpart.text));
  const isPartlyChanged = changed !== "" && (before + after).trim() !== "";
  return h("span.code", before, isPartlyChanged ? h("mark", changed) : changed, after, ending);
}

/**
 * Draws a file's lines, a part at a time. The Tab key stops at only one of them, and the arrow keys move between them.
 * @param {ChangedFile} file
 * @param {(line: Line) => void} onComment
 * @returns {{element: HTMLElement, rowAt: (position: {side: string, number: number}) => HTMLElement | undefined}}
 */
function lineList(file, onComment) {
  const lines = parseHunks(file.hunks);
  const isAllCrlf = lines.every((line) => line.kind === "note" || line.hasCrlf);
  const rows = new Map();
  const gutters = [];
  const more = h("button.more", { onclick: () => focusOn(gutters.length) });
  const element = h("div.lines", isAllCrlf && h("div.line.note", "These lines end with CRLF."), more);
  let drawnCount = 0, tabStop;

  /** @param {number} index */
  function focusOn(index) {
    if (index >= gutters.length) drawMore();
    gutters[index]?.focus();
  }

  /** @type {(line: Line) => HTMLElement} */
  function row(line) {
    if (line.kind === "note") return h("div.line.note", line.text);
    const { side, number } = positionOf(line);
    const index = gutters.length;
    const onkeydown = (event) => {
      if (!Object.hasOwn(STEPS, event.key)) return;
      event.preventDefault();
      focusOn(index + STEPS[event.key]);
    };
    const onfocus = () => {
      tabStop.tabIndex = -1;
      (tabStop = gutter).tabIndex = 0;
    };
    const label = `Comment on ${side === "old" ? "removed " : ""}line ${number}`;
    const attributes = { "aria-label": label, tabindex: index === 0 ? 0 : -1, onclick: () => onComment(line), onkeydown, onfocus };
    const gutter = h("button.gutter", attributes, h("span", line.oldNumber), h("span", line.newNumber));
    gutters.push(gutter);
    tabStop ??= gutter;
    const drawn = h(`div.line.${line.kind}`, gutter, h("span.sign", SIGNS[line.kind]), code(line, !isAllCrlf));
    rows.set(`${side} ${number}`, drawn);
    return drawn;
  }

  function drawMore() {
    const next = lines.slice(drawnCount, drawnCount + LINES_AT_ONCE);
    drawnCount += next.length;
    more.before(...next.map(row));
    const left = lines.length - drawnCount;
    more.textContent = `Show ${counted(Math.min(left, LINES_AT_ONCE), "more line")} of the ${left.toLocaleString("en")} left`;
    more.hidden = left === 0;
  }

  drawMore();
  return {
    element,
    rowAt({ side, number }) {
      const key = `${side} ${number}`;
      while (!rows.has(key) && drawnCount < lines.length) drawMore();
      return rows.get(key);
    },
  };
}

/**
 * Builds a file's box. Its lines are drawn only once it is open, or has a comment.
 * @param {ChangedFile} file
 * @param {{goalId: string, node: string, isOpen: boolean, isRepeated: boolean}} options `isRepeated` says that the node's diff has this path further up too.
 * @returns {FileBox}
 */
export function fileBox(file, { goalId, node, isOpen, isRepeated }) {
  const startComment = (anchor) => {
    const isOpenHere = (one) => one.typed != null && one.node === node && one.version === file.version && one.side === anchor.side && one.number === anchor.number;
    const id = draftsOf(goalId).comments.find(isOpenHere)?.id ?? addComment(goalId, { node, version: file.version, path: file.path, ...anchor });
    element.open = true;
    controlOf(id).focus();
  };
  const commentOnLine = (line) => {
    const quote = visible(startOf(line.text, QUOTE_CHARACTERS)) + (line.text.length > QUOTE_CHARACTERS ? "…" : "");
    const path = line.kind === "removed" ? file.old_path ?? file.path : file.path;
    startComment({ ...positionOf(line), path, quote });
  };

  const notes = [modeNote(file), file.is_binary && "binary", isRepeated && "changed again"].filter(Boolean);
  const name = h("span.path", file.old_path != null && [h("bdi.faint", file.old_path), " → "], h("bdi", file.path));
  const kind = file.kind !== "modified" && h(`span.badge.${KIND_TONES[file.kind]}`, file.kind);
  const commentButton = h("button", { onclick: () => startComment({}) }, "Comment on file");
  const summary = h("summary", name, kind, notes.map((note) => h("span.badge.plain", note)), file.hunks !== "" && lineCounts(file), commentButton);
  const fileComments = h("div");
  const element = h("details.file", { open: isOpen && "", ontoggle: () => element.open && drawnLines() }, summary, fileComments);

  let lines;
  /** @returns {ReturnType<typeof lineList>} */
  function drawnLines() {
    if (lines) return lines;
    lines = file.hunks === "" ? { element: h("p.empty", whyNoLines(file)), rowAt() {} } : lineList(file, commentOnLine);
    element.append(lines.element);
    return lines;
  }

  const showComments = commentBoxes(goalId, (comment, box) => {
    element.open = true;
    const row = comment.side && drawnLines().rowAt(comment);
    (row || fileComments).append(box);
    return row ? row.firstChild : commentButton;
  });
  if (isOpen) drawnLines();
  return { file, element, showComments };
}
