// Keeps the comments and the remark of a review in the browser's storage, until they are sent.
// Each change, in this tab or another, is announced by the event `drafts`.

import { repositoryRoot } from "./api.js";

/**
 * @typedef {object} Anchor What a comment is on.
 * @property {string} node
 * @property {string} version The version of the file's diff that was shown.
 * @property {string} path
 * @property {"old" | "new"} [side] A comment on a whole file has no side, number or quote.
 * @property {number} [number]
 * @property {string} [quote]
 *
 * @typedef {Anchor & {id: string, text: string, typed: string | null}} Comment
 * `typed` is what the comment's editor holds, and is null while that is closed.
 *
 * @typedef {object} Drafts
 * @property {string} remark
 * @property {Comment[]} comments
 * @property {boolean} [isUnstored] The storage refused them, so a reload would lose them.
 */

/** @type {Map<string, Drafts>} */
const known = new Map();

/**
 * Another repository may be served at the same address later, with goals of the same names.
 * @type {(goalId: string) => string}
 */
const keyOf = (goalId) => `drafts ${JSON.stringify([repositoryRoot, goalId])}`;

/**
 * @param {string} key
 * @returns {Drafts}
 */
function read(key) {
  try {
    const { remark, comments } = JSON.parse(localStorage.getItem(key));
    return { remark, comments: [...comments] };
  } catch {
    return { remark: "", comments: [] };
  }
}

/**
 * @param {string} goalId
 * @returns {Drafts}
 */
export function draftsOf(goalId) {
  const key = keyOf(goalId);
  if (!known.has(key)) known.set(key, read(key));
  return known.get(key);
}

/**
 * @param {string} goalId
 * @param {Partial<Drafts>} changes
 */
export function changeDrafts(goalId, changes) {
  const key = keyOf(goalId);
  const drafts = { ...draftsOf(goalId), ...changes, isUnstored: false };
  try {
    if (drafts.remark || drafts.comments.length > 0) localStorage.setItem(key, JSON.stringify(drafts));
    else localStorage.removeItem(key);
  } catch {
    drafts.isUnstored = true;
  }
  known.set(key, drafts);
  dispatchEvent(new Event("drafts"));
}

/**
 * Adds an empty comment whose editor is open.
 * @param {string} goalId
 * @param {Anchor} anchor
 * @returns {string} The comment's id.
 */
export function addComment(goalId, anchor) {
  const id = crypto.randomUUID();
  changeDrafts(goalId, { comments: [...draftsOf(goalId).comments, { ...anchor, id, text: "", typed: "" }] });
  return id;
}

/**
 * @param {string} goalId
 * @param {string} id
 * @param {Partial<Comment>} changes
 */
export function changeComment(goalId, id, changes) {
  changeDrafts(goalId, { comments: draftsOf(goalId).comments.map((one) => (one.id === id ? { ...one, ...changes } : one)) });
}

/**
 * @param {string} goalId
 * @param {string[]} ids
 */
export function removeComments(goalId, ids) {
  changeDrafts(goalId, { comments: draftsOf(goalId).comments.filter((one) => !ids.includes(one.id)) });
}

/**
 * What is still in an open editor counts, so that nothing typed is left behind.
 * @type {(comment: Comment) => string}
 */
export const textOf = (comment) => (comment.typed ?? comment.text).trim();

/**
 * Says where a comment is, as in "src/tax.py:12 (removed line)".
 * @param {Anchor} anchor
 * @returns {string}
 */
export function whereIs({ path, side, number }) {
  if (side == null) return path;
  return `${path}:${number}${side === "old" ? " (removed line)" : ""}`;
}

addEventListener("storage", ({ key }) => {
  if (known.delete(key)) dispatchEvent(new Event("drafts"));
});
