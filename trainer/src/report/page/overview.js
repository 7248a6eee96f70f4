// What the arms are compared on: held-out accuracy.

/** The runs that stand for an arm. One that is half done would drag down the mean of finished ones. @param {Arm} arm */
function standing(arm) {
  const finished = arm.runs.filter((run) => run.state === "finished");
  return finished.length ? finished : arm.runs.filter((run) => run.state === "unfinished");
}

/** Only self-play has a warm-up. @param {Arm[]} arms */
const hasWarmup = (arms) => arms.some((arm) => arm.runs.some((run) => run.target !== null));

/** @param {Maybe} share */
const percent = (share) => (share == null ? "–" : (100 * share).toFixed(1));

/** Seeds may differ in how many problems could be scored. @param {Maybe[]} counts One for each seed. */
function sizeText(counts) {
  if (!known(counts).length) return "–";
  const ends = [Math.min(...known(counts)), Math.max(...known(counts))];
  return [...new Set(ends)].map((count) => count.toLocaleString("en")).join("–");
}

/** @param {Run["curve"]} curve */
const lastTokens = (curve) => curve[curve.length - 1].generated_tokens;

/** @param {Run["curve"]} curve @param {number} fraction Of the curve's last token count. */
function accuracyAt(curve, fraction) {
  const tokens = fraction * lastTokens(curve);
  const next = curve.findIndex((point) => point.generated_tokens > tokens);
  if (next <= 0) return curve[next < 0 ? curve.length - 1 : 0].accuracy;
  const [a, b] = [curve[next - 1], curve[next]];
  const along = (tokens - a.generated_tokens) / (b.generated_tokens - a.generated_tokens);
  return a.accuracy + along * (b.accuracy - a.accuracy);
}

/**
 * Seeds generate different numbers of tokens, so they are aligned by how far along each is.
 * @param {Arm} arm @param {number} index @returns {Series}
 */
function armSeries(arm, index) {
  const runs = standing(arm).filter((run) => run.curve.length);
  // A seed that has only its first evaluation would count as one that learnt nothing.
  const moved = runs.filter((run) => lastTokens(run.curve) > 0);
  const curves = (moved.length ? moved : runs).map((run) => run.curve);
  const fractions = curves.flatMap((curve) => curve.map((point) => point.generated_tokens / (lastTokens(curve) || 1)));
  const tokens = mean(curves.map(lastTokens)) ?? 0;
  const points = [...new Set(fractions)]
    .sort((a, b) => a - b)
    .map((fraction) => {
      const values = curves.map((curve) => accuracyAt(curve, fraction));
      const band = curves.length > 1 ? { low: Math.min(...values), high: Math.max(...values) } : {};
      return { x: fraction * tokens, y: mean(values), ...band };
    });
  const seeds = counted(curves.length, `${runs[0]?.state} seed`);
  const n = sizeText(curves.map((curve) => curve.at(-1)?.n));
  return { label: `${arm.name}: ${percent(points.at(-1)?.y)}% (n = ${n}, ${seeds})`, look: look(index), points };
}

/** @param {Arm[]} arms */
function heldoutChart(arms) {
  const series = arms.map(armSeries);
  const banded = series.some((one) => one.points?.some((point) => point.low !== undefined));
  const absent = arms.filter((_, i) => !series[i].points?.length).map((arm) => arm.name);
  return chart({
    id: "heldout",
    title: "Held-out accuracy against generated tokens",
    x: {
      label: `Tokens generated${hasWarmup(arms) ? " since the warm-up" : ""}`,
      covers: [0],
      whole: true,
      tight: true,
    },
    y: { label: "Held-out accuracy", percent: true },
    series,
    note:
      "n counts the scored problems of one seed. " +
      (banded ? "A line is the mean over seeds, and its band runs from the lowest seed to the highest. " : "") +
      (absent.length ? `No data for ${absent.join(", ")}.` : ""),
  });
}

/** Each seed's evaluation, after the warm-up and at the end. @param {Arm} arm */
function evaluations(arm) {
  const stages = /** @type {const} */ (["after_warmup", "final"]);
  return stages.map((stage) => standing(arm).flatMap((run) => run.summary?.heldout[stage] ?? []));
}

/** @param {Arm} arm @param {string[]} kinds */
function kindsRow(arm, kinds) {
  /** @param {(seeds: Accuracy[]) => string} describe */
  const change = (describe) => evaluations(arm).map(describe).join(" → ");
  /** @param {(result: Accuracy) => Maybe} share */
  const meanChange = (share) => change((seeds) => percent(mean(seeds.map(share))));
  const n = change((seeds) => sizeText(seeds.map((result) => result.n)));
  return [
    arm.name,
    change((seeds) => String(seeds.length)),
    [meanChange((result) => result.accuracy), html("small", {}, `n = ${n}`)],
    ...kinds.map((kind) => meanChange((result) => result.by_kind[kind])),
  ];
}

/** @param {Arm[]} arms */
function accuracyByKind(arms) {
  const results = arms.flatMap(evaluations).flat();
  const kinds = [...new Set(results.flatMap((result) => Object.keys(result.by_kind)))].sort();
  if (!kinds.length) return [note("No data.")];
  const rows = arms.map((arm) => kindsRow(arm, kinds));
  const start = hasWarmup(arms) ? "right after the warm-up" : "before training";
  return [
    table(["Arm", "Seeds", "All", ...kinds], rows),
    note(`% ${start} → at the end, as the mean over seeds. The kinds share a seed's n scored problems.`),
  ];
}
