// Shortcuts. Everything they do can also be done with Tab and Enter.
import { h } from "./dom.js";

const HELP = { "1 to 6": "Go to a page", "j and k": "Next and previous row", Enter: "Open the row", "/": "Filter", Esc: "Leave a field, or close a dialog", "?": "This list" };

export function showHelp() {
  const dialog = h("dialog", { "aria-label": "Keyboard shortcuts", onclose: () => dialog.remove() }, h("div.stack",
    h("h2", "Keyboard shortcuts"),
    Object.entries(HELP).map(([keys, meaning]) => h("p.row.spread", meaning, h("kbd", keys))),
    h("div.row.end", h("button", { onclick: () => dialog.close() }, "Close"))));
  document.body.append(dialog);
  dialog.showModal();
}

function moveRow(by) {
  const rows = [...document.querySelectorAll("main a[data-row]")];
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + by))]?.focus();
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") document.getElementById("page").focus();
    return;
  }
  if (/^[1-9]$/.test(event.key)) document.querySelectorAll("nav a")[event.key - 1]?.click();
  else if (event.key === "j" || event.key === "k") moveRow(event.key === "j" ? 1 : -1);
  else if (event.key === "/") document.querySelector("main :is(input, select)")?.focus();
  else if (event.key === "?") showHelp();
  else return;
  event.preventDefault();
}
