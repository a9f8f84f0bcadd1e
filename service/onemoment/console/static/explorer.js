// Reads any context as an agent would.
import { get, poll, post } from "./api.js";
import { clock, duration, h, show } from "./dom.js";
import { card, check, field, heading, problem } from "./parts.js";
import { fields, sections } from "./values.js";

function input(name, schema) {
  const shape = schema.anyOf?.[0] ?? schema;
  const types = [shape.type].flat();
  const choices = shape.enum ?? (types.includes("boolean") && [true, false]);
  const control = choices
    ? h("select", { name }, ["", ...choices.filter((choice) => choice !== null)].map((choice) => h("option", String(choice))))
    : h("input", { name, placeholder: types.includes("array") && '["a", "b"]' });
  return h("div.stack.tight", field(name, control), schema.description && h("p.muted.small", schema.description));
}

function result(context, earlier) {
  const sources = Object.entries(context.stamp.sources).map(([name, { position, lag_ms }]) =>
    [name, position ? `${position}, ${duration(lag_ms)} behind` : "read in place"]);
  const unembedded = Object.entries(context.stamp.search ?? {}).map(([name, { behind }]) => [`search ${name}`, `${behind} behind`]);
  return card(context.context, h("span.muted.small", "as of ", clock(context.stamp.as_of)),
    sections(context, earlier?.sections),
    h("div.stack.tight", h("h3", "Stamp"),
      fields({ receipt: context.receipt, age: duration(context.stamp.age_ms), ...Object.fromEntries([...sources, ...unembedded]) })));
}

function explorer(contexts, signal) {
  const [inputs, output] = [h("form.stack"), h("div.stack", h("p.card.empty", "Give the parameters and read."))];
  const [now, watch] = [check("Wait for the sources to catch up", {}), check("Keep reading, and mark what changes", {})];
  const chooser = h("select", { onchange: choose }, contexts.map((tool) => h("option", tool.target)));
  let asked, first;

  function choose() {
    const tool = contexts[chooser.selectedIndex];
    show(inputs, h("p.muted", tool.description), Object.entries(tool.input_schema.properties).map(([name, schema]) => input(name, schema)),
      now, watch, h("div.row", h("button.primary", "Read")));
  }

  async function read() {
    const mine = asked;
    const freshness = now.control.checked ? "now" : null;
    const shown = await post(`contexts/${mine.name}`, { params: mine.params, freshness })
      .then((context) => mine === asked && result(context, (first ??= context)), problem);
    if (mine === asked) show(output, shown);
  }

  inputs.addEventListener("submit", (event) => {
    event.preventDefault();
    asked = { name: chooser.value, params: Object.fromEntries([...new FormData(inputs)].filter(([, value]) => value !== "")) };
    first = null;
    read();
  });
  poll(signal, () => asked && watch.control.checked && read());
  choose();
  return h("div.explorer", h("section.card.stack", field("Context", chooser), inputs), output);
}

export function explorerPage({ signal }) {
  const body = h("div.stack");
  get("tools").then(({ tools }) => {
    const contexts = tools.filter((tool) => tool.kind === "context");
    show(body, contexts.length ? explorer(contexts, signal) : h("p.card.empty", "The project declares no context."));
  }, (error) => show(body, problem(error)));
  return [heading("Context explorer", "What an agent would be shown, from one snapshot."), body];
}
