// Which figures apply to a run, and how each is read from an evaluation and written.

/** @typedef {(result: Evaluation) => Maybe} Reading */
/** @typedef {{name: string, of: Reading, text: (value: Maybe) => string, percent: boolean}} Measure */

/** @param {Run} run */
const isSelfPlay = (run) => run.target !== null;

/** @param {Arm[]} arms */
const runsOf = (arms) => arms.flatMap((arm) => arm.runs);

/** Only self-play has a warm-up. @param {Arm[]} arms */
const hasWarmup = (arms) => runsOf(arms).some(isSelfPlay);

/** @param {Run[]} runs */
const evaluationsOf = (runs) => runs.flatMap((run) => run.curve).filter(({ n }) => n > 0);

/** A score without an accuracy means that the rewards do not say what is right. @param {Run[]} runs */
const hasAccuracy = (runs) => evaluationsOf(runs).every((result) => result.accuracy !== null);

/** Self-play always does, since it aims at a success rate. @param {Run} run */
function tellsSolved(run) {
  if (isSelfPlay(run)) return true;
  const rewarded = run.metrics.filter(({ learner }) => learner.reward != null);
  // A step in which the deciding function stayed out of every attempt has no share solved, but still has its list.
  const allTell = rewarded.every(({ learner }) => learner.solved != null || learner.success_rates !== undefined);
  return hasAccuracy([run]) && rewarded.length > 0 && allTell;
}

/** Sums of rewards differ by rounding. @param {Maybe} a @param {Maybe} b */
const areAlike = (a, b) => Math.abs((a ?? 0) - (b ?? 0)) < 1e-9;

/** @param {Maybe} share */
const percent = (share) => (share == null ? "–" : (100 * share).toFixed(1));

/** @param {Maybe} reward */
function rewardText(reward) {
  if (reward == null) return "–";
  if (areAlike(reward, 0)) return "0.000";
  // Three decimals would show a small penalty as none.
  return Math.abs(reward) < 0.001 ? reward.toExponential(1) : reward.toFixed(3);
}

/** Seeds may differ in how many problems could be scored. @param {Maybe[]} counts One for each seed. */
function sizeText(counts) {
  if (!known(counts).length) return "–";
  const ends = [Math.min(...known(counts)), Math.max(...known(counts))];
  return [...new Set(ends)].map((count) => count.toLocaleString("en")).join("–");
}

/** @type {Measure} */
const ACCURACY = {
  name: "accuracy",
  of: (result) => result.accuracy,
  text: (share) => (share == null ? "–" : `${percent(share)}%`),
  percent: true,
};

/** @param {string} name @param {Reading} of @returns {Measure} */
const rewardMeasure = (name, of) => ({ name, of, text: rewardText, percent: false });

/** What the arms are compared on. @param {Arm[]} arms */
const mainMeasure = (arms) => (hasAccuracy(runsOf(arms)) ? ACCURACY : rewardMeasure("reward", ({ score }) => score));

/** @param {{rewards?: Record<string, number>}[]} records */
const rewardNames = (records) => [...new Set(records.flatMap(({ rewards }) => Object.keys(rewards ?? {})))].sort();

/** Each reward function, and then their total unless it only repeats a lone one. @param {Evaluation[]} results */
function rewardMeasures(results) {
  const parts = rewardNames(results).map((name) => rewardMeasure(name, (result) => mean([result.rewards?.[name]])));
  const repeats = parts.length === 1 && results.every((result) => areAlike(parts[0].of(result), result.score));
  const hasTotal = !repeats && results.some((result) => result.score != null);
  return hasTotal ? [...parts, rewardMeasure("total reward", (result) => result.score)] : parts;
}
