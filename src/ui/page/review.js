// Shows a goal's review: the work of each node, a list of the files, and a bar with the decisions.

import { approveButton, canApprove, goalButtons } from "./actions.js";
import { commentBoxes, keepingCaret } from "./comment.js";
import { lineCounts } from "./diff.js";
import { counted, h, mark, show } from "./dom.js";
import { draftsOf, textOf, whereIs } from "./drafts.js";
import { canSendBack, requestChanges } from "./request.js";
import { workSection } from "./work.js";

/** @typedef {import("./drafts.js").Comment} Comment */

/** This many nodes start open. The work of another is fetched once it is opened. */
const OPEN_NODES = 20;
/** The list of files names this many for each node. */
const LISTED_FILES = 200;
const KIND_LETTERS = { added: ["good", "A"], deleted: ["bad", "D"], modified: ["plain", "M"], renamed: ["busy", "R"] };

/** @type {(node: string, version: string) => string} */
const fileKey = (node, version) => `${version} ${node}`;

/** @param {HTMLDetailsElement} fold */
function reveal(fold) {
  for (let one = fold; one; one = one.parentElement.closest("details")) one.open = true;
  fold.scrollIntoView();
  fold.firstChild.focus({ preventScroll: true });
}

/**
 * Shows the comments whose version of a file is no longer in the diff. They are never put on the new one.
 * @param {string} goalId
 * @returns {{element: HTMLElement, showComments: (comments: Comment[]) => void}}
 */
function outdatedSection(goalId) {
  const words = "The diff of each file has changed since you commented on it. These comments are sent only if you choose that when you request changes.";
  const element = h("section.outdated.section.alert", { hidden: "" }, h("h2", "Comments on an earlier version"), h("p.faint", words));
  const insert = (_, box) => element.appendChild(box).closest("main");
  const context = (comment) => [h("p.path", whereIs(comment), h("span.gist", `in ${comment.node}`)), comment.quote != null && h("pre", comment.quote)];
  const showBoxes = commentBoxes(goalId, insert, context);
  return {
    element,
    showComments(comments) {
      showBoxes(comments);
      element.hidden = comments.length === 0;
    },
  };
}

/**
 * @param {string} id The goal's id.
 * @returns {{element: HTMLElement, go: (node?: string) => void, update: (goal: object) => Promise<void>, close: () => void}}
 */
export function reviewPane(id) {
  const [totals, decisions, index, list] = [h("div"), h("div.buttons"), h("nav.index", { "aria-label": "Changed files" }), h("div")];
  const outdated = outdatedSection(id);
  const element = h("div.review", h("div.bar.card", totals, decisions), index, h("div", outdated.element, list));
  /** @type {Map<string, import("./work.js").WorkSection>} */
  let sections = new Map();
  let goal, wanted;

  /** @type {(comment: Comment) => boolean} */
  const isOutdated = ({ node, version }) => !sections.get(node)?.boxes.some((box) => box.file.version === version);
  const writtenComments = () => draftsOf(id).comments.filter(textOf);

  /**
   * @param {string[]} names The nodes that may be sent back.
   * @returns {HTMLElement | false}
   */
  function requestButton(names) {
    const onclick = () => {
      const comments = writtenComments().map((comment) => ({ ...comment, isOutdated: isOutdated(comment) }));
      const recipients = names.map((name) => ({
        name, isPaused: goal.nodes[name].state === "paused", version: sections.get(name).version,
        comments: comments.filter((comment) => comment.node === name),
      }));
      requestChanges(goal, recipients, comments.filter((comment) => !names.includes(comment.node)).length);
    };
    return names.length > 0 && h("button", { onclick }, "Request changes");
  }

  /**
   * The bar can approve only where it is clear which node is meant.
   * @returns {unknown[]}
   */
  function drawDecisions() {
    const names = [...sections.keys()];
    const paused = names.filter((name) => canApprove(goal.nodes[name]));
    const approval = paused.length === 1 && approveButton(goal, paused[0], names.length > 1 ? `Approve ${paused[0]}` : "Approve");
    return [requestButton(names.filter((name) => canSendBack(goal, name))), approval, goalButtons(goal)];
  }

  /**
   * @param {string} name
   * @returns {unknown[] | false}
   */
  function nodeDecisions(name) {
    return sections.size > 1 && canApprove(goal.nodes[name]) && [canSendBack(goal, name) && requestButton([name]), approveButton(goal, name)];
  }

  function drawTotals() {
    const files = [...sections.values()].flatMap((section) => section.boxes.map((box) => box.file));
    const sum = (key) => files.reduce((total, file) => total + file[key], 0);
    const figures = {
      paths: new Set(files.map((file) => file.path)).size, added: sum("added"), removed: sum("removed"),
      unread: [...sections.values()].filter((section) => section.version == null).length,
      comments: writtenComments().length, old: writtenComments().filter(isOutdated).length, isUnstored: draftsOf(id).isUnstored,
    };
    show(totals, figures, ({ paths, unread, comments, old, isUnstored }) => [
      h("b", counted(paths, "file")), " ", lineCounts(figures),
      unread > 0 && h("span.faint", ` and ${counted(unread, "node")} not opened yet`),
      comments > 0 ? h("span.badge.alert", counted(comments, "draft comment")) : h("span.gist", "Click a line's number to comment on it."),
      old > 0 && h("span.gist", `${old} on an earlier version`),
      isUnstored && h("span.problem", { role: "alert" }, " The browser can't store your drafts, so a reload would lose them."),
    ]);
  }

  /** @param {Map<string, Comment[]>} byFile */
  function drawIndex(byFile) {
    const fileLink = (name, { file, element: fold }) => {
      const [tone, letter] = KIND_LETTERS[file.kind];
      const count = byFile.get(fileKey(name, file.version))?.length;
      return h("button", { title: file.path, onclick: () => reveal(fold) }, h(`span.mark.${tone}`, letter), h("span.name", h("bdi", file.path)), h("span.count", count));
    };
    const group = ([name, { element: fold, boxes }]) => h("div", { "data-key": name },
      h("button", { title: name, onclick: () => reveal(fold) }, mark(goal.nodes[name].state), h("b.name", h("bdi", name))),
      boxes.slice(0, LISTED_FILES).map((box) => fileLink(name, box)),
      boxes.length > LISTED_FILES && h("p.faint", `and ${boxes.length - LISTED_FILES} more`));
    const shown = [...sections].map(([name, { version }]) => [name, version, goal.nodes[name].state]);
    const counts = [...byFile].map(([key, comments]) => [key, comments.length]);
    show(index, [shown, counts], () => [...sections].map(group));
  }

  function drawDrafts() {
    if (!goal) return;
    const { comments } = draftsOf(id);
    const byFile = Map.groupBy(comments, (comment) => fileKey(comment.node, comment.version));
    for (const [name, { boxes }] of sections) {
      for (const box of boxes) box.showComments(byFile.get(fileKey(name, box.file.version)) ?? []);
    }
    outdated.showComments(comments.filter(isOutdated));
    drawTotals();
    drawIndex(byFile);
  }

  /**
   * @param {object} latest The goal.
   * @returns {Map<string, import("./work.js").WorkSection>} A section for each of its nodes.
   */
  function sectionsOf(latest) {
    const commented = new Set(draftsOf(id).comments.map((comment) => comment.node));
    return new Map(Object.entries(latest.nodes).map(([name, node], position) => {
      const section = sections.get(name) ?? workSection(id, name);
      const isNeeded = position < OPEN_NODES || name === wanted || commented.has(name) || canApprove(node);
      if (isNeeded && section.version == null) section.element.open = true;
      return [name, section];
    }));
  }

  addEventListener("drafts", drawDrafts);
  return {
    element,
    close: () => removeEventListener("drafts", drawDrafts),
    go: (node) => void (wanted = node),
    async update(latest) {
      // All work is fetched before anything is drawn, so that no button acts on a newer change than the one that is shown.
      const next = sectionsOf(latest);
      await Promise.all([...next.values()].map((section) => section.load(latest)));
      goal = latest;
      sections = next;
      keepingCaret(() => {
        const folds = [...sections.values()].map((section) => section.element);
        if (folds.length !== list.children.length || folds.some((fold, at) => list.children[at] !== fold)) list.replaceChildren(...folds);
        for (const [name, section] of sections) section.draw(goal, () => nodeDecisions(name));
        show(decisions, { ...goal, last_event: 0 }, drawDecisions);
        drawDrafts();
      });
      if (sections.size > 1 && sections.has(wanted)) reveal(sections.get(wanted).element);
      wanted = undefined;
    },
  };
}
