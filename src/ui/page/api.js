// Sends requests to the `gatework ui` process that serves this page.

/** Takes the token out of the address, so that it is in no bookmark or screenshot. */
export function keepToken() {
  const token = location.hash.match(/^#token=(\w+)/)?.[1];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
}

async function request(path, options) {
  const headers = { authorization: `Bearer ${localStorage.getItem("token")}` };
  const reply = await fetch(`/api/${path}`, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("`gatework ui` doesn't answer. If you start it again, open its new address");
  });
  if (reply.ok) return reply;
  const { reason } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(reason ?? `it answered ${reply.status}`), { status: reply.status });
}

export const get = async (path) => (await request(path)).json();
export const post = async (path, body) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

/**
 * The root of the repository. It is known before any view is updated.
 * @type {string | undefined}
 */
export let repositoryRoot;

/** @returns {Promise<void>} */
export async function findRepository() {
  repositoryRoot ??= (await get("repository")).root;
}

export function of(goal, part, node) {
  return `goals/${encodeURIComponent(goal)}${part ? `/${part}` : ""}${node == null ? "" : `?node=${encodeURIComponent(node)}`}`;
}

/** Calls `take` with each piece of text, until the reply ends. */
export async function follow(path, signal, take) {
  const reader = (await request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) take(piece.value);
}
