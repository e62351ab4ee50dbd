// Builds elements. Every string becomes a text node, so nothing that an agent wrote is ever markup.

const ESCAPES = /\u001b(\[[0-?]*[ -/]*[@-~]|\][^\u0007\u001b]*(\u0007|\u001b\\))/g;
const CONTROLS = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

export function plain(text) {
  return String(text).replace(ESCAPES, "").replace(/\r\n?/g, "\n").replace(CONTROLS, "\ufffd");
}

/** Builds an element, as in `h("a.big", {href, onclick}, "text", [more])`. An attribute or a child that is null or false is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isDrawn = ["svg", "path", "marker", "title"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name === "style") Object.assign(element.style, value);
      else if (value !== false && value != null) element.setAttribute(name, plain(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  const shown = children.flat(Infinity).filter((child) => child != null && child !== false);
  return shown.map((child) => (child instanceof Node ? child : plain(child)));
}

/**
 * Prepares text from a file. Unlike `plain`, it drops nothing, so that no part of a line is hidden from its reviewer.
 * @param {string} text
 * @returns {string}
 */
export const visible = (text) => text.replaceAll("\r", "␍").replace(CONTROLS, "\ufffd");

/** @type {(millis: number) => Promise<void>} */
export const sleep = (millis) => new Promise((wake) => setTimeout(wake, millis));

const drawn = new WeakMap();
const FOCUSABLE = "a, button, summary";

/** Draws again only if the data has changed, and keeps the focus, the scroll and what was unfolded. */
export function show(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  // A control is identified by its card as well as its label, so that the focus never moves to the same button of another node.
  const name = (one) => `${one.closest("[data-key]")?.dataset.key} ${one.getAttribute("href") ?? one.textContent}`;
  const focused = element.contains(document.activeElement) && name(document.activeElement);
  const folds = () => [...element.querySelectorAll("details")].map((fold) => [`${fold.parentElement.id} ${fold.firstChild.textContent}`, fold]);
  const before = new Map(folds());
  const left = element.querySelector(".wide")?.scrollLeft;
  element.replaceChildren(...nodes([draw(data)]));
  for (const [title, fold] of folds()) fold.open = before.get(title)?.open ?? fold.open;
  if (left) element.querySelector(".wide")?.scrollTo(left, 0);
  if (focused) ([...element.querySelectorAll(FOCUSABLE)].find((one) => name(one) === focused) ?? element.closest("aside, main")).focus({ preventScroll: true });
}

/** Turns a report's HTML into an element. The server renders and escapes it just as it does for a report file. */
export function rendered({ html }) {
  return new DOMParser().parseFromString(html, "text/html").body.firstChild;
}

const LOOKS = {
  accepted: ["good", "✓"], landed: ["good", "✓"], rejected: ["bad", "✗"], error: ["bad", "!"], paused: ["alert", "?"],
  stale: ["alert", "↻"], running: ["busy", "▸"], verifying: ["busy", "◆"], waiting: ["plain", "○"], blocked: ["plain", "⊘"], cancelled: ["plain", "–"],
};

export const tone = (state) => LOOKS[state][0];
export const mark = (state) => h(`span.mark.${tone(state)}`, { "aria-hidden": "true" }, LOOKS[state][1]);
export const badge = (state) => h(`span.badge.${tone(state)}`, mark(state), state);
export const empty = (...words) => h("p.empty", words);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const place = (...parts) => `#/${parts.filter((part) => part != null).map(encodeURIComponent).join("/")}`;

export function table(titles, rows) {
  return h("div.wide", h("table", h("tr", titles.map((title) => h("th", title))), rows.map((row) => h("tr", row.map((cell) => h("td", cell))))));
}

export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  if (millis < 1000) return `${Math.round(millis)}ms`;
  if (millis < 10000) return `${(millis / 1000).toFixed(1)}s`;
  if (seconds < 60) return `${seconds}s`;
  return seconds < 3600 ? `${Math.floor(seconds / 60)}m ${seconds % 60}s` : `${Math.floor(seconds / 3600)}h ${Math.floor((seconds % 3600) / 60)}m`;
}

export const dollars = (usd) => (usd == null ? null : `$${usd.toFixed(usd > 0 && usd < 0.1 ? 4 : 2)}`);

/** Returns the cost in dollars if that is known, or else in tokens. Returns null if nothing is known to be spent. */
export function cost({ usd, input_tokens, output_tokens, partial }) {
  const tokens = input_tokens + output_tokens;
  return usd || tokens ? `${partial ? "≥" : ""}${dollars(usd) ?? counted(tokens, "token")}` : null;
}

/** Sums up a node's proof, as in "341 kept · 2 turned green · 5 of 6 wrong versions caught". */
export function proofLine({ proven, kept, turned_green, caught, wrong_versions }) {
  const green = turned_green.length > 0 && `${turned_green.length} turned green`;
  const pinned = wrong_versions > 0 && `${caught} of ${counted(wrong_versions, "wrong version")} caught`;
  return [`${kept} kept`, green, pinned, !proven && "unproven"].filter(Boolean).join(" · ");
}
