// Shows draft comments, each as text or in its editor.

import { h, show } from "./dom.js";
import { changeComment, removeComments, whereIs } from "./drafts.js";

/** @typedef {import("./drafts.js").Comment} Comment */

/**
 * @param {string} id
 * @returns {HTMLElement | null} The comment's editor, or else its first button.
 */
export const controlOf = (id) => document.querySelector(`[data-comment="${CSS.escape(id)}"] :is(textarea, button)`);

/**
 * Keeps a box on the page for each of some comments. A box stays in place while its comment exists, so typing is never disturbed.
 * @param {string} goalId
 * @param {(comment: Comment, box: HTMLElement) => HTMLElement} insert Puts a new box on the page, and returns what gets the focus once the box is gone.
 * @param {(comment: Comment) => unknown} [drawContext] Draws what stands above a comment's text.
 * @returns {(comments: Comment[]) => void} Brings the boxes up to date.
 */
export function commentBoxes(goalId, insert, drawContext) {
  const boxes = new Map();
  return (comments) => {
    const ids = new Set(comments.map((comment) => comment.id));
    for (const [id, { box, origin }] of boxes) {
      if (ids.has(id)) continue;
      if (box.contains(document.activeElement)) origin.focus();
      box.remove();
      boxes.delete(id);
    }
    for (const comment of comments) {
      if (!boxes.has(comment.id)) {
        const box = h("div.comment", { "data-comment": comment.id, role: "group", "aria-label": `Comment on ${whereIs(comment)}` });
        boxes.set(comment.id, { box, origin: insert(comment, box) });
      }
      const { box } = boxes.get(comment.id);
      const isOpen = comment.typed != null;
      show(box, [comment.text, isOpen], () => [drawContext?.(comment), (isOpen ? editor : saved)(goalId, comment)]);
      // Another tab may have typed.
      const field = box.querySelector("textarea");
      if (field && field.value !== comment.typed) field.value = comment.typed;
    }
  };
}

/**
 * @param {string} goalId
 * @param {Comment} comment
 * @returns {HTMLElement[]}
 */
function saved(goalId, { id, text }) {
  const edit = () => {
    changeComment(goalId, id, { typed: text });
    controlOf(id).focus();
  };
  const buttons = h("div.buttons", h("button", { onclick: edit }, "Edit"), h("button", { onclick: () => removeComments(goalId, [id]) }, "Remove"));
  return [h("div.card", h("div", h("span.badge.alert", "draft")), buttons), h("p.words", text)];
}

/**
 * @param {string} goalId
 * @param {Comment} comment
 * @returns {HTMLElement[]}
 */
function editor(goalId, comment) {
  const { id } = comment;
  const closeWith = (text) => {
    if (!text) return removeComments(goalId, [id]);
    changeComment(goalId, id, { text, typed: null });
    controlOf(id).focus();
  };
  const save = () => closeWith(field.value.trim());
  const cancel = () => closeWith(comment.text);
  const onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      save();
    }
    // Escape is easily pressed by mistake, so it never discards what was typed.
    if (event.key === "Escape" && field.value.trim() === comment.text) cancel();
  };
  const oninput = () => changeComment(goalId, id, { typed: field.value });
  const field = h("textarea", { rows: 3, "aria-label": `Comment on ${whereIs(comment)}`, placeholder: "What should change here?", onkeydown, oninput });
  const buttons = h("div.buttons", h("button", { onclick: cancel }, "Cancel"), h("button.primary", { onclick: save }, "Save comment"));
  return [field, h("div.card", h("span.faint", "Ctrl+Enter saves it."), buttons)];
}

/**
 * Runs something that may draw an editor anew or elsewhere, and puts the caret back into it.
 * @param {() => void} redraw
 */
export function keepingCaret(redraw) {
  const field = document.activeElement;
  const id = field.matches(".comment textarea") && field.closest(".comment").dataset.comment;
  redraw();
  if (!id || document.activeElement === field) return;
  const successor = controlOf(id);
  successor?.focus();
  successor?.setSelectionRange?.(field.selectionStart, field.selectionEnd);
}
