// A transcript's lines as questions with their attempts, and the card that shows one.

/** @typedef {{line: Line, attempts: Line[], outcome: string}} Question */

const OUTCOMES = ["invalid", "never solved", "mixed", "always solved", "unscored"];

/** @param {Line} attempt */
const isSolved = ({ reward }) => reward !== null && reward >= 1;
/** An attempt that could not be scored is neither solved nor wrong. @param {Line} attempt */
const isWrong = ({ reward }) => reward !== null && reward < 1;
/** @param {Line} line */
const isCutOff = (line) => line.cut_off === true;

/**
 * Read from the reason, because a repeated question shares a result and has no attempts of its own.
 * @param {Line} line
 */
function outcomeOf(line) {
  const p = /^valid, p = ([\d.]+)/.exec(line.reason)?.[1];
  if (p === undefined) return line.reason.startsWith("invalid") ? "invalid" : "unscored";
  return Number(p) === 0 ? "never solved" : Number(p) === 1 ? "always solved" : "mixed";
}

/** @param {Line[]} lines */
function joinAttempts(lines) {
  /** @type {Question[]} */
  const questions = [];
  /** @type {Map<string, Question>} */
  const byPlace = new Map();
  for (const line of lines) {
    const place = [line.step, line.turn, line.context, line.index].join();
    if (line.role === "scaffolder") {
      questions.push({ line, attempts: [], outcome: outcomeOf(line) });
      byPlace.set(place, questions[questions.length - 1]);
    } else {
      byPlace.get(place)?.attempts.push(line);
    }
  }
  return questions;
}

/** @param {Line} line */
const verdict = ({ reward, reason }) => (reward === null ? reason : `reward ${Number(reward.toFixed(3))}: ${reason}`);

/** @param {Line} line */
const cutOffMark = (line) => (isCutOff(line) ? html("p", { class: "cut-off" }, "Cut off at the token limit") : null);

/** @param {Line} attempt */
function attemptItem(attempt) {
  const attributes = { class: isSolved(attempt) ? "solved" : "" };
  return html("li", attributes, note(verdict(attempt)), html("pre", {}, attempt.text), cutOffMark(attempt));
}

/** @param {Line[]} attempts @param {Line[]} shown @param {boolean} open */
function attemptList(attempts, shown, open) {
  const cutOff = attempts.filter(isCutOff).length;
  const tally = [
    counted(attempts.length, "attempt"),
    `${attempts.filter(isSolved).length} solved`,
    cutOff ? `${cutOff} cut off` : "",
    shown.length < attempts.length ? `${shown.length} shown` : "",
  ];
  const summary = html("summary", {}, tally.filter(Boolean).join(", "));
  return html("details", open ? { open: "" } : {}, summary, html("ol", {}, ...shown.map(attemptItem)));
}

/** @param {Question} question @param {Line[]} shown Of its attempts. @param {boolean} open */
function questionCard({ line, attempts, outcome }, shown, open) {
  /** @param {string} caption @param {string | null} text */
  const quote = (caption, text) => (text ? [note(caption), html("pre", {}, text)] : []);
  const place = [`step ${line.step}`, `${line.turn} turn`, `context ${line.context}`, line.kind, verdict(line)];
  const repeat = outcome === "invalid" || outcome === "unscored" ? "" : "Its attempts are under an equal question.";
  return html(
    "article",
    {},
    html("header", {}, html("strong", {}, outcome), place.filter(Boolean).join(" · ")),
    ...quote("As written", line.text),
    cutOffMark(line),
    ...quote("As the Learner reads it", line.question),
    attempts.length ? attemptList(attempts, shown, open) : note(repeat),
  );
}
