// One run's metrics, step by step.

/** @typedef {{lines: Metrics[], left: number, right: number}} Column */
/** @typedef {(line: Metrics) => Maybe} Field */

const MOST_COLUMNS = 80;
const MOST_KINDS = 2 * COLOURS;

/**
 * Pools neighbouring steps, because a thousand noisy ones would hide the trend.
 * @param {Metrics[]} metrics @returns {Column[]}
 */
function pool(metrics) {
  const size = Math.ceil(metrics.length / MOST_COLUMNS);
  const columns = [];
  for (let i = 0; i < metrics.length; i += size) {
    const lines = metrics.slice(i, i + size);
    const next = metrics[i + size]?.step ?? lines[lines.length - 1].step + 1;
    columns.push({ lines, left: lines[0].step - 0.5, right: next - 0.5 });
  }
  return columns;
}

/** @param {Column[]} columns @param {[string, number, Field][]} fields Label, colour and value. @returns {Series[]} */
function lineSeries(columns, fields, combine = mean) {
  return fields.map(([label, colour, field]) => ({
    label,
    look: look(colour),
    points: columns.map(({ lines }) => ({
      x: sum(lines.map((m) => m.step)) / lines.length,
      y: combine(lines.map(field)),
    })),
  }));
}

/** @param {Column[]} columns @param {[string, Field][]} fields @param {boolean} asShares @returns {Series[]} */
function stackedSeries(columns, fields, asShares) {
  const stacks = columns.map(({ lines }) => fields.map(([, field]) => mean(lines.map(field)) ?? 0));
  return fields.map(([label], i) => ({
    label,
    look: look(i),
    boxes: columns.flatMap(({ left, right }, c) => {
      const [low, high] = [i, i + 1].map((end) => sum(stacks[c].slice(0, end)) / (asShares ? sum(stacks[c]) : 1));
      return stacks[c][i] > 0 ? [{ left, right, low, high }] : [];
    }),
  }));
}

/** @param {Metrics} m */
const successRates = (m) => m.scaffolder?.success_rates ?? m.learner.success_rates ?? [];

/** @param {Column[]} columns @param {number | null} target @returns {Series[]} */
function spreadSeries(columns, target) {
  const rates = columns.map(({ lines }) => lines.flatMap(successRates));
  // p is mostly a multiple of 1/m. Rows of any other height would leave stripes that no p can fall in.
  const all = rates.flat();
  /** @param {number} m */
  const fits = (m) => all.filter((p) => Math.abs(p * m - Math.round(p * m)) < 1e-6).length >= 0.9 * all.length;
  const rows = Array.from({ length: 13 }, (_, i) => i + 4).find(fits) ?? 10;
  const boxes = columns.flatMap(({ left, right }, c) =>
    Array.from({ length: rows + 1 }, (_, row) => {
      const share = rates[c].filter((p) => Math.round(p * rows) === row).length / rates[c].length;
      return { left, right, low: (row - 0.5) / rows, high: (row + 0.5) / rows, opacity: Math.sqrt(share) };
    }).filter((box) => box.opacity > 0),
  );
  const [average] = lineSeries(columns, [["mean", 1, (m) => m.scaffolder?.p ?? mean(successRates(m))]]);
  if (!average.points?.some((point) => point.y !== null)) return [];
  if (target === null) return [{ label: "share of prompts", look: look(0), boxes }, average];
  const aim = [columns[0].left, columns[columns.length - 1].right].map((x) => ({ x, y: target }));
  return [
    { label: "share of valid questions", look: look(0), boxes },
    { label: `target, ${target}`, look: "target", points: aim },
    average,
  ];
}

/** The commonest kinds first. @param {Metrics[]} metrics @returns {[string, Field][]} */
function kindFields(metrics) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const [kind, count] of metrics.flatMap((m) => Object.entries(m.scaffolder?.kinds ?? {}))) {
    totals.set(kind, (totals.get(kind) ?? 0) + count);
  }
  const kinds = [...totals].sort((a, b) => b[1] - a[1]).map(([kind]) => kind);
  const groups = kinds.slice(0, MOST_KINDS).map((kind, i) => (i < MOST_KINDS - 1 ? [kind] : kinds.slice(i)));
  return groups.map((group) => [
    group.length > 1 ? `${group.length} other kinds` : group[0],
    (m) => sum(Object.entries(m.scaffolder?.kinds ?? {}).map(([kind, count]) => (group.includes(kind) ? count : 0))),
  ]);
}

/** In the order of the held-out rewards, so that they share colours. @param {Metrics[]} metrics */
function rewardFields(metrics) {
  /** @param {Metrics} m @returns {Evaluation} */
  const asEvaluation = ({ learner }) => ({ accuracy: null, score: learner.reward, rewards: learner.rewards, n: 0 });
  return rewardMeasures(metrics.map(asEvaluation)).map(
    /** @returns {[string, number, Field]} */
    ({ name, of }, colour) => [name, colour, (m) => of(asEvaluation(m))],
  );
}

/** @param {Column[]} columns @param {Run} run */
function runCharts(columns, run) {
  const x = { label: "Step", whole: true, tight: true, covers: columns.flatMap(({ left, right }) => [left, right]) };
  /** @param {string} id @param {string} title @param {Axis} y @param {Series[]} series */
  const byStep = (id, title, y, series, note = "") => chart({ id, title, x, y: { covers: [0], ...y }, series, note });
  /** @param {"entropy" | "logprob_gap"} name @returns {[string, number, Field][]} */
  const roles = (name) =>
    isSelfPlay(run)
      ? [
          ["Scaffolder", 0, (m) => m.scaffolder?.[name]],
          ["Learner", 1, (m) => m.learner[name]],
        ]
      : [["answers", 1, (m) => m.learner[name]]];
  const share = { label: "Share", percent: true, covers: [0, 1] };
  const p = { label: "Success rate p", covers: [0, 1], tight: true };
  const spread = spreadSeries(columns, run.target);
  const [valid, solved] = lineSeries(columns, [
    ["questions that are valid", 0, (m) => m.scaffolder?.valid],
    ["attempts that solve", 1, (m) => m.learner.solved],
  ]);
  const [written, ...lengths] = lineSeries(columns, [
    ["question as written", 0, (m) => m.scaffolder?.mean_tokens],
    [isSelfPlay(run) ? "question as the Learner reads it" : "prompt", 2, (m) => m.learner.prompt_tokens],
    ["answer", 1, (m) => m.learner.mean_tokens],
  ]);
  // A mean over pooled steps would hide a spike.
  const gaps = lineSeries(columns, roles("logprob_gap"), (all) => (known(all).length ? Math.max(...known(all)) : null));
  const reuse = "Tokens trained on the sampler's own forward pass have a gap of 0; memory.reuse_gib = 0 measures it.";
  /** @param {Metrics} m */
  const betweenRanks = (m) => (m.seconds.exchange ?? 0) + (m.seconds.waiting ?? 0);
  /** @type {[string, Field][]} */
  const phases = [
    ["sampling", (m) => m.seconds.sampling],
    ["grading", (m) => m.seconds.grading],
    ["update", (m) => m.seconds.update],
    ["exchange and waiting", betweenRanks],
    [
      "other",
      (m) => Math.max(0, m.seconds.total - m.seconds.sampling - m.seconds.grading - m.seconds.update - betweenRanks(m)),
    ],
  ];
  const rewards = lineSeries(columns, rewardFields(run.metrics));
  const rewardChart = byStep("rewards", "Rewards in training", { label: "Mean" }, rewards);
  const hasNamedRewards = rewardNames(run.metrics.map((m) => m.learner)).length > 0;
  const ofSolving = [byStep("solved", "Solved", share, [solved]), byStep("spread", "Difficulty", p, spread)];
  const ofMethod = isSelfPlay(run)
    ? [
        byStep("spread", "Difficulty against the target", p, spread),
        byStep("valid", "Valid and solved", share, [valid, solved]),
        ...(hasNamedRewards ? [rewardChart] : []),
        byStep("kinds", "Kinds of question", share, stackedSeries(columns, kindFields(run.metrics), true)),
      ]
    : [rewardChart, ...(tellsSolved(run) ? ofSolving : [])];
  return [
    ...ofMethod,
    byStep("lengths", "Lengths", { label: "Mean tokens" }, isSelfPlay(run) ? [written, ...lengths] : lengths),
    byStep("entropy", "Entropy", { label: "Nats per token" }, lineSeries(columns, roles("entropy"))),
    byStep("gap", "Gap between sampler and trainer", { label: "Log-probability" }, gaps, reuse),
    byStep("time", "Time by phase", { label: "Seconds per step" }, stackedSeries(columns, phases, false)),
  ];
}

/** @param {{run: Run, name: string}} named */
function runView({ run, name }) {
  const columns = pool(run.metrics);
  const pooled = columns[0]?.lines.length ?? 1;
  const facts = [
    // In full, because the chooser may be too narrow for it.
    `${name}: ${run.state}, ${counted(run.steps, "step")}.`,
    run.metrics.length < run.steps ? `The charts use ${run.metrics.length} of them, evenly spaced.` : "",
    pooled > 1 ? `A point is the mean of ${pooled} steps, or for the gap their largest.` : "",
  ];
  return html(
    "div",
    {},
    note(facts.join(" ")),
    alarmList([{ run, prefix: "" }]),
    html("div", { class: "charts" }, ...runCharts(columns, run)),
    html("details", { id: "settings" }, html("summary", {}, "Settings"), html("pre", {}, run.settings)),
    section("transcripts", "Transcripts", ...transcriptBrowser(run)),
  );
}
