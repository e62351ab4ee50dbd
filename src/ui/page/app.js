// Chooses the view for the address, and keeps it up to date.
// A view is `{element, update(goals), close?}`, and outlives any number of updates.

import { findRepository, follow, get, keepToken, repositoryRoot } from "./api.js";
import { empty, plain, sleep } from "./dom.js";
import { goalView } from "./goal.js";
import { goalsView, inbox, inboxView } from "./home.js";
import { memoryView } from "./memory.js";
import { spendView } from "./spend.js";

const PAGES = new Map([["", inboxView], ["goals", goalsView], ["memory", memoryView], ["spend", spendView]]);
const THEMES = ["auto", "light", "dark"];
/** A write to a board makes no event, so the page also polls at this interval. */
const POLL_MILLIS = 5000;

const byId = (id) => document.getElementById(id);
let view, viewKey, stream, isDue, isRefreshing, last = 0;

function route() {
  keepToken();
  let parts;
  try {
    parts = location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    parts = ["?"];
  }
  const [page, id, tab, ...rest] = parts;
  const key = JSON.stringify([page, id]);
  if (key !== viewKey) {
    view?.close?.();
    view = page === "goals" && id ? goalView(id) : PAGES.get(page)?.() ?? { element: empty("There is no such page."), update() {} };
    document.querySelector("main").replaceChildren(view.element);
    if (viewKey) document.querySelector("main").focus();
    viewKey = key;
  }
  view.go?.(tab, ...rest);
  for (const link of document.querySelectorAll("#top nav a")) link.ariaCurrent = link.hash === `#/${page}` ? "page" : null;
  refresh();
}

/** Fetches the goals and updates the view. Only one refresh runs at a time, and a slow one is followed by a longer pause. */
async function refresh() {
  isDue = true;
  if (isRefreshing) return;
  for (isRefreshing = true; isDue; ) {
    const began = performance.now();
    isDue = false;
    try {
      await findRepository();
      Object.assign(byId("repository"), { title: repositoryRoot, textContent: plain(repositoryRoot.split("/").pop()) });
      const { goals } = await get("goals");
      const waiting = inbox(goals).filter((item) => item.isBlocking).length;
      last = Math.max(0, ...goals.map((goal) => goal.last_event));
      byId("waiting").textContent = waiting || "";
      document.title = `${waiting ? `(${waiting}) ` : ""}gatework`;
      listen();
      await view.update(goals);
      byId("trouble").hidden = true;
    } catch (error) {
      Object.assign(byId("trouble"), { hidden: false, textContent: plain(`What you see may be old: ${error.message}.`) });
    }
    await sleep(Math.min(Math.max(100, performance.now() - began), 2000));
  }
  isRefreshing = false;
}

/** Follows the events, unless this tab is hidden. A browser allows only six connections to one server, across all its tabs. */
function listen() {
  if (stream || document.hidden) return;
  const own = (stream = new AbortController());
  follow(`events?after=${last}`, own.signal, (text) => /"kind":"(goal|node|note)"/.test(text) && refresh())
    .catch(() => {})
    .finally(() => stream === own && (stream = null));
}

function setTheme(theme) {
  localStorage.setItem("theme", theme);
  document.documentElement.style.colorScheme = theme === "auto" ? "" : theme;
  byId("theme").textContent = `Theme: ${theme}`;
}

byId("theme").onclick = () => setTheme(THEMES[(THEMES.indexOf(localStorage.getItem("theme")) + 1) % THEMES.length]);
addEventListener("hashchange", route);
addEventListener("refresh", refresh);
addEventListener("visibilitychange", () => {
  stream?.abort();
  stream = null;
  refresh();
});
setInterval(refresh, POLL_MILLIS);
setTheme(localStorage.getItem("theme") ?? "auto");
route();
