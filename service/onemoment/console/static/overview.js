import { get, live } from "./api.js";
import { lagChart, refusalChart, seriesClass } from "./charts.js";
import { ago, count, duration, h } from "./dom.js";
import { card, chips, decisionLink, heading, listCard, notice, outcome, table } from "./parts.js";

const KINDS = ["changed", "rule", "unavailable"];
const WINDOWS = { 5: "5 min", 60: "1 hour", 1440: "24 hours", 10080: "7 days" };

const tile = (href, label, value, note) =>
  h("a.card.tile", { href, "data-key": label }, h("span.muted.small", label), h("strong", value), h("span.muted.small", note));

function tiles(overview, waiting) {
  const sum = (rows) => rows.reduce((total, row) => total + row.attempts, 0);
  const attempts = sum(overview.outcomes);
  const refused = sum(overview.outcomes.filter((row) => row.ending !== "committed"));
  const [slowest] = overview.sources.toSorted((a, b) => (b.lag_ms ?? Infinity) - (a.lag_ms ?? Infinity));
  const lag = slowest?.lag_ms == null ? "–" : duration(slowest.lag_ms);
  return h("div.tiles",
    tile("#/decisions", "Committed", count(attempts - refused), `of ${count(attempts)} attempts`),
    tile("#/decisions", "Refused", attempts ? `${((100 * refused) / attempts).toFixed(1)}%` : "–", `${count(refused)} attempts`),
    tile("#/refusals", "Open refusals", count(waiting.refusals), "wait for an operator"),
    tile("#/approvals", "Approvals", count(waiting.approvals), `and ${count(waiting.escalations)} escalated`),
    tile("#/explorer", "Source lag", lag, slowest ? `${slowest.source}, now` : "no source is captured"));
}

function reasons(rows) {
  return table({
    Action: (row) => h("a", {
      href: `#/decisions?${new URLSearchParams({ action: row.action, code: row.code, ...(row.guard && { guard: row.guard }) })}`,
      "data-key": `${row.action} ${row.code} ${row.guard}`, "data-row": true,
    }, row.action),
    Reason: (row) => [outcome(row), row.kind === "changed" && row.guard && h("span.muted.small", ` and ${row.guard}`)],
    Share: (row) => h(`progress.${row.kind}`, { value: row.attempts, max: rows[0].attempts, "aria-hidden": "true" }),
    Count: (row) => count(row.attempts),
  }, rows, "Nothing was refused in this time.");
}

function render([overview, waiting, { attempts }]) {
  return [
    overview.sources.filter((source) => source.problem || source.not_ready.length).map((source) =>
      notice("rule", `Source ${source.source}:`, source.problem ?? `${source.not_ready.join(", ")} not ready yet.`)),
    tiles(overview, waiting),
    h("div.halves",
      card("Refusals", KINDS.map((kind) => h(`span.key.${kind}`, kind)), refusalChart(overview, KINDS)),
      card("Source lag", overview.sources.map(({ source }, number) => h(`span.key.${seriesClass(number)}`, source)),
        overview.sources.length ? lagChart(overview) : h("p.empty", "Every source is read in place, so there is no lag."))),
    h("div.halves",
      listCard("Why attempts were refused", [], reasons(overview.reasons)),
      listCard("Latest decisions", h("a.small", { href: "#/decisions", "data-key": "all" }, "See all"), table({
        Action: (row) => decisionLink(row.action_id, row.action),
        Subject: (row) => h("span.clip", chips(row.subjects.slice(0, 1))),
        Outcome: outcome,
        When: (row) => ago(row.attempted_at),
      }, attempts, "No action has been attempted yet."))),
  ];
}

export function overviewPage({ query, signal }) {
  const minutes = Object.hasOwn(WINDOWS, query.minutes) ? query.minutes : "60";
  const body = h("div.stack");
  live(signal, body, () => Promise.all([get("overview", { minutes }), get("waiting"), get("attempts", { limit: 8 })]), render);
  const choices = Object.entries(WINDOWS).map(([value, label]) =>
    h("button", { "aria-pressed": String(value === minutes), "data-key": label, onclick: () => (location.hash = `#/?minutes=${value}`) }, label));
  return [heading("Overview", "What agents attempted, and how fresh their facts are.", choices), body];
}
