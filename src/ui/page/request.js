// Requests changes: asks for a general remark, and sends each node back with that and the comments on its own work.

import { dialog, send, toast } from "./actions.js";
import { get, of } from "./api.js";
import { counted, h, plain, show, sleep } from "./dom.js";
import { changeDrafts, draftsOf, removeComments, textOf, whereIs } from "./drafts.js";

/**
 * @typedef {import("./drafts.js").Comment & {isOutdated: boolean}} Comment
 *
 * @typedef {object} Recipient A node that can be sent back.
 * @property {string} name
 * @property {boolean} isPaused
 * @property {string | undefined} version The version of its work that the review showed, if it showed any.
 * @property {Comment[]} comments
 */

const POLL_MILLIS = 500;
const REFUSED = 409;
const MAX_TRIES = 3;

/**
 * A goal of `verify` has no agent to go back to.
 * @param {object} goal
 * @param {string} name
 * @returns {boolean}
 */
export function canSendBack(goal, name) {
  const { state, cause } = goal.nodes[name];
  return goal.state !== "landed" && goal.verifies == null && ["paused", "accepted", "stale"].includes(state) && cause !== "question";
}

/** @type {(comment: Comment) => string} */
const headingOf = (comment) => whereIs(comment) + (comment.isOutdated ? ", in an earlier version of the change" : "");

/** @type {(one: Comment, other: Comment) => number} */
const byPlace = (one, other) => one.path.localeCompare(other.path) || (one.number ?? 0) - (other.number ?? 0);

/**
 * Writes the reason that a node's owner gets.
 * @param {string} remark
 * @param {Comment[]} comments
 * @returns {string}
 */
function reasonOf(remark, comments) {
  // The blank line ends the quote for a reader of Markdown.
  const quoted = ({ quote }) => (quote == null ? "" : `> ${quote}\n\n`);
  const parts = comments.map((comment) => `On ${headingOf(comment)}:\n${quoted(comment)}${textOf(comment)}`);
  return [remark, ...parts].filter(Boolean).join("\n\n");
}

/**
 * Rejects one node. The rejection of another may have begun a run that verifies this one again, and the
 * daemon refuses to reject it meanwhile. So this waits for that to end.
 * @param {object} goal
 * @param {Recipient} recipient
 * @param {{reason: string, signal: AbortSignal, onWait: (words: string) => void}} options
 * @returns {Promise<void>}
 */
async function sendBack(goal, { name, version }, { reason, signal, onWait }) {
  for (let tries = 1; ; ) {
    const node = (await get("goals")).goals.find((one) => one.id === goal.id)?.nodes[name];
    signal.throwIfAborted();
    if (["verifying", "waiting"].includes(node?.state)) {
      onWait(`${name} can be sent back once it is verified again${node.reason ? ` (it ${node.reason})` : ""}. Waiting…`);
      await sleep(POLL_MILLIS);
      continue;
    }
    if (version != null && (await get(of(goal.id, "review", name))).version !== version) {
      throw new Error("its work has changed since you read it. Go back and look at the new version");
    }
    signal.throwIfAborted();
    try {
      return await send(goal, { do: "reject", node: name, text: reason });
    } catch (error) {
      // Its gate may have started since its state was read.
      if (error.status !== REFUSED || tries++ === MAX_TRIES) throw error;
    }
  }
}

/**
 * @param {Comment} comment
 * @returns {HTMLElement}
 */
function preview(comment) {
  return h("li", h("span.path", headingOf(comment)), h("span.clipped", textOf(comment)));
}

/**
 * Opens the dialog. A comment stays a draft until its node has been sent back.
 * @param {object} goal
 * @param {Recipient[]} recipients In the plan's order.
 * @param {number} otherComments How many comments are on other nodes, and so aren't sent.
 */
export function requestChanges(goal, recipients, otherComments) {
  const closing = new AbortController();
  const sent = [];
  let unsent = recipients;

  const remark = h("textarea", { rows: 4, autofocus: "", oninput: () => changeDrafts(goal.id, { remark: remark.value }) });
  remark.value = draftsOf(goal.id).remark;
  const outdatedCount = recipients.flatMap((one) => one.comments).filter((comment) => comment.isOutdated).length;
  const withOutdated = h("input", { type: "checkbox", name: "outdated", onchange: () => drawComments() });
  const commentsFor = (recipient) => recipient.comments.filter((comment) => withOutdated.checked || !comment.isOutdated).sort(byPlace);

  const commented = recipients.filter((one) => commentsFor(one).length > 0);
  const likely = commented.length > 0 ? commented : recipients.filter((one) => one.isPaused || recipients.length === 1);
  const getsRemark = new Map(recipients.map((one) => [one, h("input", { type: "checkbox", value: one.name, checked: likely.includes(one) && "" })]));
  const remarkFor = (recipient) => (getsRemark.get(recipient).checked ? remark.value.trim() : "");

  const [comments, progress, problem] = [h("div.previews"), h("p.faint", { role: "status" }), h("p.problem", { role: "alert" })];
  function drawComments() {
    const groups = unsent.map((one) => ({ name: one.name, all: commentsFor(one) })).filter(({ all }) => all.length > 0);
    show(comments, groups, () => groups.map(({ name, all }) => [h("p", h("b", counted(all.length, "comment")), " for ", h("b", name)), h("ul", all.map(preview))]));
  }

  /** @returns {Promise<void>} */
  async function sendAll() {
    // Sending a node back makes the paused nodes after it wait, and a waiting node can't be sent back. Otherwise
    // the plan's order is best, since no agent then starts on work that is about to be replaced.
    const inOrder = unsent.toSorted((one, other) => other.isPaused - one.isPaused);
    const reasons = new Map(inOrder.map((one) => [one, reasonOf(remarkFor(one), commentsFor(one))]).filter(([, reason]) => reason));
    if (remark.value.trim() && sent.length === 0 && !unsent.some(remarkFor)) throw new Error("Choose a node that gets the remark.");
    if (reasons.size === 0) throw new Error("Write a remark, or comment on a line first.");
    for (const [recipient, reason] of reasons) {
      const onWait = (words) => (progress.textContent = plain(words));
      await sendBack(goal, recipient, { reason, signal: closing.signal, onWait }).catch((error) => {
        const done = sent.length > 0 ? `Sent back: ${sent.join(", ")}. ` : "";
        throw new Error(`${done}${recipient.name} was not sent back: ${closing.signal.aborted ? "you stopped waiting" : error.message}. Its drafts are kept.`);
      });
      removeComments(goal.id, commentsFor(recipient).map((comment) => comment.id));
      sent.push(recipient.name);
      unsent = unsent.filter((one) => one !== recipient);
      getsRemark.get(recipient).disabled = true;
      drawComments();
    }
    changeDrafts(goal.id, { remark: "" });
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    problem.textContent = "";
    fields.disabled = submit.disabled = true;
    try {
      await sendAll();
      element.close();
      toast(`Sent back: ${sent.join(", ")}.`);
    } catch (error) {
      if (closing.signal.aborted) toast(error.message, true);
      problem.textContent = plain(error.message);
    }
    progress.textContent = "";
    fields.disabled = submit.disabled = false;
  }

  const choices = [...getsRemark].map(([one, box]) => h("label.choice", box, one.name));
  const fields = h("fieldset",
    h("label", "General remark", remark),
    recipients.length > 1 && h("fieldset.recipients", h("legend", "The remark goes to"), choices),
    comments,
    outdatedCount > 0 && h("label.choice", withOutdated, `Also send ${counted(outdatedCount, "comment")} on an earlier version, marked as such`),
    otherComments > 0 && h("p.warning", `This doesn't send your ${counted(otherComments, "comment")} on other nodes.`));
  const submit = h("button.primary", "Request changes");
  const back = h("button", { type: "button", onclick: () => element.close() }, "Back");
  const title = h("h2", { id: "asked" }, `Request changes to ${recipients.length === 1 ? recipients[0].name : goal.id}`);
  const words = h("p.faint", "Each node that gets the remark or a comment goes back to its owner, with fresh attempts.");
  drawComments();
  const element = dialog(h("form", { onsubmit }, title, words, fields, progress, problem, h("div.buttons", back, submit)));
  element.addEventListener("close", () => closing.abort());
}
