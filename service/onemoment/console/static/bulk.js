// Starts bulk replays and shows their progress.
import { get, live, mayOperate, post } from "./api.js";
import { ago, count, h, words } from "./dom.js";
import { ask, badge, button, check, listCard, reasonField, table } from "./parts.js";
import { inline } from "./values.js";

const FINISHED_SHOWN_MS = 3_600_000;
const TONES = { committed: "committed", would_commit: "committed", needs_review: "changed", already_closed: "unavailable", pending: "pending" };

export function startBulkReplay(filter, total, onStarted) {
  ask(`Replay ${count(total)} in bulk`, [
    h("p.muted", "Each is checked on today's facts and by every guard, newest first. ",
      Object.keys(filter).length ? ["Only those with ", h("code", inline(filter)), "."] : "No filter is set."),
    reasonField(),
    check("Dry run: write nothing", { name: "dry_run", checked: true }),
    check("Include those whose facts differ from what the agent saw", { name: "accept_changes" }),
  ], "Start", async ({ reason, dry_run, accept_changes }) => {
    await post("bulk-replays", { filter, reason, dry_run: !!dry_run, accept_changes: !!accept_changes });
    onStarted();
  });
}

export function bulkReplays(signal, container) {
  const report = h("div.stack");
  const steer = (job, label, verb) => button(label, () => post(`bulk-replays/${job.id}/${verb}`).then(refresh), report);
  const refresh = live(signal, container, () => get("bulk-replays"), ({ bulk_replays: all }) => {
    const jobs = all.filter((job, at) => job.status !== "done" || (at < 3 && Date.now() - new Date(job.created_at) < FINISHED_SHOWN_MS));
    return jobs.length > 0 && [report, listCard("Bulk replays", [], table({
      Reason: (job) => [h("span.clip", job.dry_run && "Dry run: ", job.reason), job.problem && h("p.muted.small", job.problem)],
      Progress: (job) => [h("progress", { value: job.done, max: job.total || 1 }), h("p.muted.small", `${count(job.done)} of ${count(job.total)}, ${job.status}`)],
      Results: (job) => h("div.row", Object.entries(job.results).map(([result, number]) => badge(TONES[result] ?? "rule", `${count(number)} ${words(result)}`))),
      Started: (job) => [ago(job.created_at), h("span.muted", ` by ${job.operator}`)],
      "": (job) => mayOperate() && job.status !== "done" && (job.status === "running" ? steer(job, "Pause", "pause") : steer(job, "Resume", "resume")),
    }, jobs))];
  });
  return refresh;
}
