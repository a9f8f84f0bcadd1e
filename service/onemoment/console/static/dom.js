// Builds elements. A string child is always a text node, so users' text can never become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** h("p.muted.small", {attributes}?, ...children) */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(element, attributes, children);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces the children. Focus and open details stay with the elements of the same data-key. */
export function show(container, ...children) {
  const focused = container.contains(document.activeElement) && document.activeElement.dataset.key;
  const find = (key) => container.querySelector(`[data-key="${CSS.escape(key)}"]`);
  const opened = [...container.querySelectorAll("details[open] > [data-key]")].map((each) => each.dataset.key);
  container.replaceChildren(...present(children));
  for (const key of opened) find(key)?.parentElement.setAttribute("open", "");
  if (focused) (find(focused) ?? document.getElementById("page")).focus({ preventScroll: true });
}

export const count = (number) => Number(number).toLocaleString("en");
export const words = (code) => code.replaceAll("_", " ");

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  if (ms < 3_600_000) return `${Math.round(ms / 60_000)} min`;
  return ms < 172_800_000 ? `${Math.round(ms / 3_600_000)} h` : `${Math.round(ms / 86_400_000)} days`;
}

function since(moment) {
  const ms = Date.now() - new Date(moment);
  return ms < 10_000 ? "just now" : `${duration(ms)} ago`;
}

export const ago = (moment) => h("time.ago.muted", { datetime: moment, title: moment }, since(moment));

export function clock(moment) {
  const options = { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hour12: false };
  const date = new Date(moment);
  if (date.toDateString() !== new Date().toDateString()) Object.assign(options, { month: "short", day: "numeric" });
  return h("time.muted.small", { datetime: moment, title: moment }, date.toLocaleString("en", options));
}

setInterval(() => {
  for (const time of document.querySelectorAll("time.ago")) time.textContent = since(time.dateTime);
}, 5000);
