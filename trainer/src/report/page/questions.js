// A transcript's lines as questions with their attempts, and the card that shows one.

/** @typedef {Line & {solved: boolean | null}} Attempt An unscored one is neither solved nor wrong. */
/** @typedef {{line: Line, attempts: Attempt[], outcome: string, isWritten: boolean}} Question */

const OUTCOMES = ["invalid", "never solved", "mixed", "always solved", "unscored"];

/** @param {Attempt} attempt */
const isSolved = ({ solved }) => solved === true;
/** @param {Attempt} attempt */
const isWrong = ({ solved }) => solved === false;
/** @param {Line} line */
const isCutOff = (line) => line.cut_off === true;

/**
 * In self-play p is read from the reason, because a repeated question has no attempts of its own.
 * @param {Question} question
 */
function outcomeOf({ line, attempts, isWritten }) {
  const stated = Number(/^valid, p = ([\d.]+)/.exec(line.reason)?.[1]);
  const solved = attempts.filter(isSolved).length;
  const p = isWritten ? stated : solved / (solved + attempts.filter(isWrong).length);
  if (Number.isNaN(p)) return line.reason.startsWith("invalid") ? "invalid" : "unscored";
  return p === 0 ? "never solved" : p === 1 ? "always solved" : "mixed";
}

/** @param {Run} run */
function joinAttempts({ transcripts, target, success }) {
  /** @type {Map<string, Question>} */
  const byPlace = new Map();
  /** @type {Question[]} */
  const questions = [];
  for (const line of transcripts) {
    const place = [line.step, line.turn, line.context, line.index].join();
    if (line.role === "learner") {
      byPlace.get(place)?.attempts.push({ ...line, solved: line.reward === null ? null : line.reward >= success });
    } else {
      questions.push({ line, attempts: [], outcome: "", isWritten: target !== null });
      byPlace.set(place, questions[questions.length - 1]);
    }
  }
  return questions.map((question) => ({ ...question, outcome: outcomeOf(question) }));
}

/** @param {Line} line */
const verdict = ({ reward, reason }) => (reward === null ? reason : `reward ${Number(reward.toFixed(3))}: ${reason}`);

/** @param {Line} line */
const cutOffMark = (line) => (isCutOff(line) ? html("p", { class: "cut-off" }, "Cut off at the token limit") : null);

/** @param {Attempt} attempt */
function attemptItem(attempt) {
  const attributes = { class: isSolved(attempt) ? "solved" : "" };
  return html("li", attributes, note(verdict(attempt)), html("pre", {}, attempt.text), cutOffMark(attempt));
}

/** @param {Attempt[]} attempts @param {Attempt[]} shown @param {boolean} open */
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

/** @param {Question} question @param {Attempt[]} shown Of its attempts. @param {boolean} open */
function questionCard({ line, attempts, outcome, isWritten }, shown, open) {
  /** @param {string} caption @param {string | null} text */
  const quote = (caption, text) => (text ? [note(caption), html("pre", {}, text)] : []);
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
