// Signs in, and shows the page that the address names.
import { get, poll, request, session } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { decisionPage } from "./decision.js";
import { count, h, show } from "./dom.js";
import { explorerPage } from "./explorer.js";
import { onKey, showHelp } from "./keyboard.js";
import { decisionsPage, pendingPage, refusalsPage } from "./lists.js";
import { overviewPage } from "./overview.js";
import { field, problem } from "./parts.js";

const PAGES = [
  { path: "", title: "Overview", page: overviewPage },
  { path: "refusals", title: "Refusals", page: refusalsPage, waiting: (counts) => counts.refusals },
  { path: "approvals", title: "Approvals", page: approvalsPage, waiting: (counts) => counts.approvals + counts.escalations },
  { path: "pending", title: "Pending writes", page: pendingPage, waiting: (counts) => counts.pending_writes },
  { path: "decisions", title: "Decisions", page: decisionsPage, detail: decisionPage },
  { path: "explorer", title: "Context explorer", page: explorerPage },
];
const RETRY_MS = 2000;
const main = document.getElementById("page");
let visit = new AbortController();
let signedIn = new AbortController();

function route() {
  visit.abort();
  if (!session.name) return;
  visit = new AbortController();
  const [address, search] = location.hash.split("?");
  const [, path, id] = address.split("/");
  const chosen = PAGES.find((each) => each.path === path) ?? PAGES[0];
  for (const each of PAGES) each.link.ariaCurrent = each === chosen ? "page" : null;
  document.title = `${chosen.title} · onemoment`;
  document.querySelector("dialog")?.close();
  const page = (id && chosen.detail) || chosen.page;
  show(main, page({ id, query: Object.fromEntries(new URLSearchParams(search)), signal: visit.signal }));
  if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function enter(who) {
  Object.assign(session, who);
  signedIn = new AbortController();
  const signOut = () => request("DELETE", "sign-in").then(askForKey, (error) => main.prepend(problem(error)));
  show(document.getElementById("who"), `${who.name} · ${who.role} `, who.csrf && h("button.link", { onclick: signOut }, "· Sign out"));
  show(document.getElementById("nav"), PAGES.map((each) =>
    (each.link = h("a", { href: `#/${each.path}` }, each.title, (each.badge = h("span.count"))))));
  poll(signedIn.signal, async () => {
    const counts = await get("waiting").catch(() => null);
    if (counts) for (const each of PAGES) each.badge.textContent = each.waiting?.(counts) ? count(each.waiting(counts)) : "";
  });
  route();
}

function askForKey() {
  Object.assign(session, { name: null, role: null, csrf: null });
  for (const work of [visit, signedIn]) work.abort();
  for (const id of ["nav", "who"]) show(document.getElementById(id));
  document.querySelector("dialog")?.close();
  const [key, report] = [h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" }), h("div.stack")];
  const onsubmit = (event) => {
    event.preventDefault();
    request("POST", "sign-in", null, { Authorization: `Bearer ${key.value.trim()}` }).then(enter, (error) => show(report, problem(error)));
  };
  show(main, h("form.card.stack.narrow", { onsubmit }, h("h1", "Sign in"),
    h("p.muted", "Use an operator's or an analyst's key, from ", h("code", "onemoment keys create"), "."),
    field("Key", key), report, h("div.row", h("button.primary", "Sign in"))));
  key.focus();
}

function start() {
  get("sign-in").then(enter, (error) => {
    if (error.status === 401) return askForKey();
    show(main, problem(error));
    setTimeout(start, RETRY_MS);
  });
}

session.onSignedOut = askForKey;
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
document.getElementById("help").addEventListener("click", showHelp);
document.getElementById("skip").addEventListener("click", () => main.focus());
start();
