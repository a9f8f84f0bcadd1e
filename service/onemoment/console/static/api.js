// Talks to the service, and keeps what is on the page up to date.
import { show } from "./dom.js";
import { problem } from "./parts.js";

const POLL_MS = 2000;
const TIMEOUT_MS = 60_000;

export const session = { name: null, role: null, csrf: null, onSignedOut: () => {} };
export const mayOperate = () => session.role === "operator";

// A number that a double would round keeps its digits, as text.
const exactly = (_, value, context) =>
  typeof value === "number" && context?.source && String(value) !== context.source ? context.source : value;

function showConnection(isLive) {
  const status = document.getElementById("connection");
  const text = isLive ? "Live" : "Reconnecting";
  status.classList.toggle("live", isLive);
  if (status.textContent !== text) status.textContent = text;
}

/** Resolves to the reply, or rejects with {code, detail, hint}. */
export async function request(method, path, body, headers = {}) {
  if (session.csrf) headers["Onemoment-CSRF"] = session.csrf;
  if (body) headers["Content-Type"] = "application/json";
  let response, reply;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`../v1/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    reply = JSON.parse((await response.text()) || "null", exactly);
  } catch {
    showConnection(false);
    throw { code: "unreachable", detail: "The service does not answer.", hint: "Trying again is safe." };
  }
  showConnection(reply?.code !== "store_unreachable");
  if (response.status === 401 && session.name) session.onSignedOut();
  if (!response.ok) throw { ...reply, status: response.status };
  return reply;
}

export const get = (path, query) => request("GET", query ? `${path}?${new URLSearchParams(query)}` : path);
export const post = (path, body = {}) => request("POST", path, body);

/** Runs `step` until the signal aborts: less often if it is slow, and never in a hidden tab. Gives "run it now". */
export function poll(signal, step) {
  let timer;
  let latest = 0;
  async function run() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const started = performance.now();
    if (turn === 1 || !document.hidden) await step(() => turn === latest && !signal.aborted);
    if (turn === latest) timer = setTimeout(run, Math.min(30_000, Math.max(POLL_MS, 5 * (performance.now() - started))));
  }
  run();
  return run;
}

/** Keeps `container` showing `render(await load())`. After a failure the last good view stays, under the error. */
export function live(signal, container, load, render) {
  let shown, data;
  return poll(signal, async (isCurrent) => {
    const [loaded, error] = await load().then((reply) => [reply], (failure) => [data, failure]);
    const text = JSON.stringify([loaded, error]);
    if (!isCurrent() || text === shown) return;
    [shown, data] = [text, loaded];
    show(container, error && problem(error), data && render(data));
  });
}
