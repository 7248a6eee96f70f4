// The held-out means of the user's rewards, before and after training.

const WEIGHTS_NOTE = "A function's mean is before its weight, and the total is after the weights.";

/** @param {Measure[]} measures */
const weightsNote = (measures) => (measures.length > 1 ? WEIGHTS_NOTE : "");

/** @param {Measure} measure @param {Maybe} before @param {Maybe} after */
function changeText(measure, before, after) {
  if (before == null || after == null) return "–";
  if (areAlike(before, after)) return "none";
  const change = measure.percent ? `${percent(after - before)} points` : measure.text(after - before);
  return after > before ? `+${change}` : change;
}

/** A run that is still going has its latest evaluation in place of the last. @param {Run} run */
function beforeAndAfter(run) {
  const before = run.curve.find((point) => point.step === 0);
  const after = run.curve.filter((point) => point !== before).at(-1);
  const rewards = rewardMeasures(run.curve);
  const rows = [...rewards, ...(hasAccuracy([run]) ? [ACCURACY] : [])].map((measure) => {
    const [first, last] = [before && measure.of(before), after && measure.of(after)];
    return [measure.name, measure.text(first), measure.text(last), changeText(measure, first, last)];
  });
  const start = isSelfPlay(run) ? "After the warm-up" : "Before";
  const end = after && run.state !== "finished" ? `At step ${after.step}` : "After";
  const size = `Means over ${sizeText([before?.n, after?.n])} held-out problems, with one attempt at each.`;
  return [table(["Reward", start, end, "Change"], rows), note(`${size} ${weightsNote(rewards)}`.trim())];
}

/** @param {Run} run */
function rewardsChart(run) {
  const series = rewardMeasures(run.curve).map((measure, index) => ({
    label: measure.name,
    look: look(index),
    trails: [run.curve.map((point) => ({ x: point.step, y: measure.of(point) }))],
  }));
  const x = { label: "Step", covers: [0], whole: true, tight: true };
  const y = { label: "Held-out mean", covers: [0] };
  return chart({ id: "heldout-rewards", title: "At each evaluation", x, y, series });
}

/** @param {Run} run */
function rewardsOfRun(run) {
  const figures = html("div", {}, ...beforeAndAfter(run));
  return section("reward-means", "Held-out rewards", html("div", { class: "beside" }, figures, rewardsChart(run)));
}

/** @param {Arm[]} arms */
function rewardsOfArms(arms) {
  const measures = rewardMeasures(evaluationsOf(runsOf(arms)));
  const rows = arms.map((arm) => [arm.name, ...measures.map(({ of, text }) => meanChange(arm, of, text))]);
  return section(
    "reward-means",
    "Held-out rewards",
    table(["Arm", ...measures.map(({ name }) => name)], rows),
    note(`${changeNote(arms)} ${weightsNote(measures)}`.trim()),
  );
}
