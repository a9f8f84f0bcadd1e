// Two charts over the overview's sixty buckets.
import { count, duration, svg } from "./dom.js";

const BUCKETS = 60;
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 190, 50, 8, 8, 22];
const STEP = (WIDTH - LEFT - RIGHT) / BUCKETS;
const x = (bucket) => LEFT + (bucket + 0.5) * STEP;

/** The first of 4, 8, 20, 40, 80 ... that holds the value, so that each quarter is a round number. */
function ceiling(value) {
  for (let power = 1; ; power *= 10) for (const top of [4, 8, 20]) if (top * power >= value) return top * power;
}

function timeOf({ start, bucket_s }, bucket) {
  const options = { hour: "2-digit", minute: "2-digit", hour12: false, ...(bucket_s > 1440 && { weekday: "short" }) };
  return new Date(+new Date(start) + bucket * bucket_s * 1000).toLocaleString("en", options);
}

function frame(overview, label, greatest, format, draw) {
  const top = ceiling(greatest);
  const y = (value) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - TOP - BOTTOM);
  const levels = [0, 1, 2, 3, 4].map((quarter) => (top * quarter) / 4).map((value) => [
    svg("line", { class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const times = [4, 16, 28, 40, 52].map((bucket) =>
    svg("text", { x: x(bucket), y: HEIGHT - 4, "text-anchor": "middle" }, timeOf(overview, bucket)));
  return svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, levels, times, draw(y));
}

export function refusalChart(overview, kinds) {
  const totals = Array(BUCKETS).fill(0);
  const bars = kinds.flatMap((kind) => overview.outcomes.filter((row) => row.ending === kind))
    .map((row) => ({ ...row, from: totals[row.bucket], to: (totals[row.bucket] += row.attempts) }));
  const greatest = Math.max(...totals);
  return frame(overview, `Refusals over time, at most ${greatest} in one interval`, greatest, count, (y) => bars.map((bar) =>
    svg("rect", { class: bar.ending, x: x(bar.bucket) - STEP * 0.38, width: STEP * 0.76, y: y(bar.to), height: y(bar.from) - y(bar.to), rx: 1 },
      svg("title", {}, `${timeOf(overview, bar.bucket)}: ${count(bar.attempts)} ${bar.ending}`))));
}

export const seriesClass = (number) => `series-${number % 4}`;

export function lagChart(overview) {
  const greatest = Math.max(100, ...overview.lag.map((sample) => sample.lag_ms));
  return frame(overview, `Source lag over time, at most ${duration(greatest)}`, greatest, duration, (y) =>
    overview.sources.map(({ source }, number) => {
      // A gap in the samples means that no service was running, so the line breaks there.
      const runs = [];
      for (const sample of overview.lag.filter((each) => each.source === source)) {
        if (sample.bucket - runs.at(-1)?.at(-1).bucket <= 2) runs.at(-1).push(sample);
        else runs.push([sample]);
      }
      return svg("g", { class: seriesClass(number) }, runs.map((run) => {
        const points = run.map((sample) => `${x(sample.bucket)},${y(sample.lag_ms)}`).join(" ");
        return [
          svg("polygon", { class: "area", points: `${x(run[0].bucket)},${y(0)} ${points} ${x(run.at(-1).bucket)},${y(0)}` }),
          svg("polyline", { class: "line", points }),
          run.map((sample) => svg("circle", { cx: x(sample.bucket), cy: y(sample.lag_ms), r: sample === run.at(-1) ? 3 : 5, opacity: +(sample === run.at(-1)) },
            svg("title", {}, `${timeOf(overview, sample.bucket)}: ${source} ${duration(sample.lag_ms)}`))),
        ];
      }));
    }));
}
