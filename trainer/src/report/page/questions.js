// A transcript's lines as questions with their attempts, and the card that shows one.

/** @typedef {Omit<Line, "solved"> & {solved: boolean | null}} Attempt It may be neither solved nor wrong. */
/** @typedef {{line: Line, attempts: Attempt[], outcome: string, isWritten: boolean}} Question */

const BY_SUCCESS = ["never solved", "mixed", "always solved"];
const BY_REWARD = ["rewards differ", "rewards alike"];

/** @param {Attempt} attempt */
const isSolved = ({ solved }) => solved === true;
/** @param {Attempt} attempt */
const isWrong = ({ solved }) => solved === false;
/** @param {Attempt} attempt */
const isJudged = ({ solved }) => solved !== null;
/** @param {Line | Attempt} line */
const isCutOff = (line) => line.cut_off === true;

/** @param {number} p */
const outcomeAt = (p) => (p === 0 ? "never solved" : p === 1 ? "always solved" : "mixed");

/** In self-play p is read from the reason, because a repeated question has no attempts of its own. @param {Line} line */
function statedOutcome({ reason }) {
  const p = /^valid, p = ([\d.]+)/.exec(reason)?.[1];
  if (p !== undefined) return outcomeAt(Number(p));
  return reason.startsWith("invalid") ? "invalid" : "unscored";
}

/** @param {Attempt[]} attempts */
function outcomeOfAttempts(attempts) {
  const judged = attempts.filter(isJudged);
  if (judged.length) return outcomeAt(judged.filter(isSolved).length / judged.length);
  const rewards = known(attempts.map(({ reward }) => reward));
  if (!rewards.length) return "unscored";
  return rewards.every((reward) => areAlike(reward, rewards[0])) ? "rewards alike" : "rewards differ";
}

/** An older run's lines do not say, which leaves the threshold. @param {Line} line @param {Run["success"]} success */
function solvedByRule({ solved, reward }, success) {
  return solved ?? (reward === null || success === null ? null : reward >= success);
}

/** @param {Run} run @returns {Question[]} */
function joinAttempts(run) {
  const [isWritten, canBeSolved] = [isSelfPlay(run), tellsSolved(run)];
  /** @type {Map<string, Attempt[]>} */
  const byPlace = new Map();
  const questions = [];
  for (const line of run.transcripts) {
    const place = [line.step, line.turn, line.context, line.index].join();
    if (line.role === "learner") {
      byPlace.get(place)?.push({ ...line, solved: canBeSolved ? solvedByRule(line, run.success) : null });
    } else {
      /** @type {Attempt[]} */
      const attempts = [];
      questions.push({ line, attempts });
      byPlace.set(place, attempts);
    }
  }
  const hasKinds = isWritten || new Set(questions.map(({ line }) => line.kind)).size > 1;
  return questions.map(({ line, attempts }) => ({
    // In plain GRPO, rows that name no kind all get the same one.
    line: hasKinds ? line : { ...line, kind: null },
    attempts,
    outcome: isWritten ? statedOutcome(line) : outcomeOfAttempts(attempts),
    isWritten,
  }));
}

/** @param {Line | Attempt} line */
const verdict = ({ reward, reason }) => (reward === null ? reason : `reward ${Number(reward.toFixed(3))}: ${reason}`);

/** @param {Line | Attempt} line */
const cutOffMark = (line) => (isCutOff(line) ? html("p", { class: "cut-off" }, "Cut off at the token limit") : null);

/** @param {string} caption @param {string | null} text */
const quote = (caption, text) => (text ? [note(caption), html("pre", {}, text)] : []);

/** @param {Attempt} attempt */
function attemptItem(attempt) {
  const attributes = { class: isSolved(attempt) ? "solved" : "" };
  // An environment may give each attempt another prompt.
  const prompt = quote("Its own prompt", attempt.question);
  return html("li", attributes, ...prompt, note(verdict(attempt)), html("pre", {}, attempt.text), cutOffMark(attempt));
}

/** @param {Attempt[]} attempts @param {Attempt[]} shown @param {boolean} open */
function attemptList(attempts, shown, open) {
  const cutOff = attempts.filter(isCutOff).length;
  const reward = mean(attempts.map((attempt) => attempt.reward));
  const tally = [
    counted(attempts.length, "attempt"),
    attempts.some(isJudged) ? `${attempts.filter(isSolved).length} solved` : "",
    !attempts.some(isJudged) && reward !== null ? `mean reward ${rewardText(reward)}` : "",
    cutOff ? `${cutOff} cut off` : "",
    shown.length < attempts.length ? `${shown.length} shown` : "",
  ];
  const summary = html("summary", {}, tally.filter(Boolean).join(", "));
  return html("details", open ? { open: "" } : {}, summary, html("ol", {}, ...shown.map(attemptItem)));
}

/** @param {Question} question @param {Attempt[]} shown Of its attempts. @param {boolean} open */
function questionCard({ line, attempts, outcome, isWritten }, shown, open) {
  const place = isWritten
    ? [`step ${line.step}`, `${line.turn} turn`, `context ${line.context}`, line.kind, verdict(line)]
    : [`step ${line.step}`, `row ${line.context}`, line.kind];
  const repeat = outcome === "invalid" || outcome === "unscored" ? "" : "Its attempts are under an equal question.";
  return html(
    "article",
    {},
    html("header", {}, html("strong", {}, outcome), place.filter(Boolean).join(" · ")),
    ...quote("As written", line.text),
    cutOffMark(line),
    ...quote(isWritten ? "As the Learner reads it" : "Prompt", line.question),
    attempts.length ? attemptList(attempts, shown, open) : note(repeat),
  );
}
