// What the agent loop has handed to a person.
import { get, live, mayOperate, post } from "./api.js";
import { ago, h, words } from "./dom.js";
import { ask, badge, card, decisionLink, field, heading, table } from "./parts.js";
import { fields, inline, sections } from "./values.js";

const origin = (run) => h("p.muted.small", `${run.agent}, in conversation ${run.conversation}`);
const task = (run) => run.task && h("blockquote", run.task);

export function approvalsPage({ signal }) {
  const body = h("div.stack");
  const choice = (label, about, path, more, style = "") => h(`button${style}`, {
    "data-key": label + path,
    onclick: () => ask(`${label}: ${about}`, field("Note", h("input", { name: "note", maxlength: 2000 })), label,
      ({ note }) => post(path, { ...more, note: note || null }).then(refresh)),
  }, label);

  const approval = (each) => card(each.tool, [badge("pending", "needs approval"), ago(each.created_at)],
    origin(each), task(each), each.reads?.map(([context, params]) => h("p", h("code", `${context} ${inline(params)}`))),
    each.arguments && fields(each.arguments), each.effect && sections({ sections: each.effect }),
    mayOperate() && h("div.row",
      choice("Approve", each.tool, `approvals/${each.id}`, { decision: "approved" }, ".primary"),
      choice("Deny", each.tool, `approvals/${each.id}`, { decision: "denied" })));

  const escalation = (each) => card(each.reason, [badge("changed", words(each.exit)), ago(each.created_at)],
    origin(each), task(each),
    h("div.data", table({
      Step: (step) => step.kind,
      Name: (step) => (step.action_id ? decisionLink(step.action_id, step.name) : step.name),
      Outcome: (step) => step.outcome,
    }, each.steps, "It took no step.")),
    mayOperate() && h("div.row", choice("Resolve", "this escalation", `escalations/${each.run_id}/resolve`)));

  const refresh = live(signal, body, () => get("approvals"), ({ approvals, escalations }) =>
    approvals.length + escalations.length
      ? h("div.halves.top", approvals.map(approval), escalations.map(escalation))
      : h("p.card.empty", "No agent is waiting for a person."));
  return [heading("Approvals", "Runs that wait for a yes, or that gave up. An approved action is still checked."), body];
}
