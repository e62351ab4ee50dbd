// Builds the buttons with which a person decides. An action has the same look and the same dialog in every view.

import { of, post } from "./api.js";
import { counted, h, plain } from "./dom.js";
import { draftsOf } from "./drafts.js";

let fading;

export function toast(text, isBad) {
  const element = Object.assign(document.getElementById("toast"), { textContent: plain(text), className: isBad ? "bad" : "good" });
  clearTimeout(fading);
  fading = setTimeout(() => (element.textContent = ""), isBad ? 15000 : 4000);
}

export const send = (goal, action) => post(of(goal.id), action).finally(() => dispatchEvent(new Event("refresh")));

export function dialog(...children) {
  const place = document.activeElement.closest("aside, main");
  // The focus goes back to the pane if the button that opened the dialog is gone by now.
  const onclose = () => (element.remove(), document.activeElement === document.body && place?.focus());
  const element = h("dialog", { "aria-labelledby": "asked", onclose }, children);
  document.body.append(element);
  element.showModal();
  return element;
}

/** The dialog stays open if the action is refused, so that nothing typed is lost. */
export function ask({ title, words, warning, field, label, run }) {
  const [text, problem, button] = [field && h("textarea", { rows: 5, required: "", autofocus: "" }), h("p.problem", { role: "alert" }), h("button.primary", label)];
  const onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    await run(text?.value).then(() => element.close(), (error) => (problem.textContent = plain(error.message)));
    button.disabled = false;
  };
  const back = h("button", { type: "button", onclick: () => element.close() }, "Back");
  const element = dialog(h("form", { onsubmit }, h("h2", { id: "asked" }, title), h("p.words", words), warning?.(), field && h("label", field, text), problem, h("div.buttons", back, button)));
}

function button(goal, label, action, done, { isPrimary, ...question } = {}) {
  const run = (text) => send(goal, question.field ? { ...action, text } : action).then(() => toast(done));
  const onclick = async ({ currentTarget }) => {
    if (question.title) return ask({ ...question, label, run });
    if (currentTarget.ariaBusy) return;
    currentTarget.ariaBusy = "true";
    await run().catch((error) => toast(error.message, true));
    currentTarget.ariaBusy = null;
  };
  return h(isPrimary ? "button.primary" : "button", { type: "button", onclick }, label);
}

/**
 * @param {...object} goals
 * @returns {HTMLElement | false} A warning, if the goals have comments that landing them would leave unsent.
 */
export function unsentWarning(...goals) {
  const count = goals.flatMap((goal) => draftsOf(goal.id).comments).length;
  return count > 0 && h("p.warning", `You have ${counted(count, "draft comment")}, which landing doesn't send.`);
}

/** @type {(node: object) => boolean} */
export const canApprove = (node) => node.state === "paused" && node.pending != null && node.cause !== "question";

/**
 * @param {object} goal
 * @param {string} name The node, which must wait for approval.
 * @param {string} [label]
 * @returns {HTMLElement}
 */
export function approveButton(goal, name, label = "Approve") {
  return button(goal, label, { do: "approve", node: name, pending: goal.nodes[name].pending }, `Approved ${name}.`, { isPrimary: true });
}

export function nodeButtons(goal, name) {
  const { state, cause, reason, once } = goal.nodes[name];
  if (goal.state === "landed") return [];
  if (once != null) {
    return [
      button(goal, "It happened", { do: "resolve", key: once, happened: true }, `${once} is done.`),
      button(goal, "Run it again", { do: "resolve", key: once, happened: false }, `${once} may run again.`, { title: `Let ${once} run again?`, words: "If it did happen, it will happen twice." }),
    ];
  }
  if (cause === "question") {
    return [button(goal, "Answer", { do: "answer", node: name }, `Answered ${name}.`, { isPrimary: true, title: `Answer ${name}`, words: `It ${reason}`, field: "Your answer" })];
  }
  const rejection = { title: `Send ${name} back`, words: "Its owner gets your reason and fresh attempts.", field: "What is wrong" };
  return [
    canApprove(goal.nodes[name]) && approveButton(goal, name),
    ["paused", "accepted", "stale"].includes(state) && button(goal, "Reject", { do: "reject", node: name }, `Sent ${name} back to its owner.`, rejection),
    state === "rejected" && button(goal, "Retry node", { do: "retry", node: name }, `Running ${name} again.`),
  ];
}

/** @type {(goal: object) => boolean} */
const hasWorkForLocalBranch = (goal) => goal.base != null && !goal.remote_base && goal.commit != null && goal.commit !== goal.base_commit;
export const canLand = (goal) => goal.state === "accepted" && hasWorkForLocalBranch(goal);
/** @type {(goal: object) => boolean} */
export const canLandAfterRefresh = (goal) => goal.state === "stale" && hasWorkForLocalBranch(goal);
export const canRetry = (goal) => ["rejected", "error", "stale", "cancelled"].includes(goal.state) || (goal.state === "paused" && ["budget", "client"].includes(goal.cause));

export function goalButtons(goal) {
  const landing = { isPrimary: true, title: `Land ${goal.id}?`, warning: () => unsentWarning(goal), words: `${goal.base} is fast-forwarded to the verified commit ${goal.commit?.slice(0, 10)}.` };
  const refreshing = { ...landing, words: `It is stale, so it is first verified again on ${goal.base} as that is now. No agent is called, and it lands only if it passes.` };
  const cancelling = { title: `Cancel ${goal.id}?`, words: "Its agents and gates are stopped. Finished work is kept." };
  return [
    canLand(goal) && button(goal, "Land", { do: "land" }, `Landed ${goal.id}.`, landing),
    canLandAfterRefresh(goal) && button(goal, "Land", { do: "land", refresh: true }, `Landed ${goal.id}.`, refreshing),
    canRetry(goal) && button(goal, "Retry", { do: "retry" }, `Running ${goal.id} again.`),
    ["running", "paused", "error"].includes(goal.state) && button(goal, "Cancel goal", { do: "cancel" }, `Cancelled ${goal.id}.`, cancelling),
  ];
}

export function readButton(goal) {
  const letters = ({ messages }) => {
    const all = messages.map((letter) => [h("h3", letter.by?.node ?? "person"), h("p.words", letter.text)]);
    const element = dialog(h("h2", { id: "asked" }, `Messages of ${goal.id}`), all, h("div.buttons", h("button", { onclick: () => element.close() }, "Close")));
  };
  return h("button", { onclick: () => send(goal, { do: "read" }).then(letters, (error) => toast(error.message, true)) }, "Read");
}
