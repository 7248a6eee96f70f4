// Questions with the attempts at them, to filter and page through.

/** @typedef {{line: Line, attempts: Line[], outcome: string, searched: string}} Question */

const PAGE_SIZE = 20;
const OUTCOMES = ["invalid", "never solved", "mixed", "always solved", "unscored"];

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
      questions.push({ line, attempts: [], outcome: outcomeOf(line), searched: "" });
      byPlace.set(place, questions[questions.length - 1]);
    }
    const question = byPlace.get(place);
    if (!question) continue;
    if (line !== question.line) question.attempts.push(line);
    question.searched += `${line.question ?? ""}\n${line.text}\n${line.reason}\n`.toLowerCase();
  }
  return questions;
}

/** @param {Line} line */
const verdict = ({ reward, reason }) => (reward === null ? reason : `reward ${Number(reward.toFixed(3))}: ${reason}`);

/** @param {Question} question @param {boolean} open */
function questionCard({ line, attempts, outcome }, open) {
  /** @param {Line} attempt */
  const solves = (attempt) => (attempt.reward ?? 0) >= 1;
  /** @param {string} caption @param {string | null} text */
  const quote = (caption, text) => (text ? [note(caption), html("pre", {}, text)] : []);
  const items = attempts.map((attempt) =>
    html("li", { class: solves(attempt) ? "solved" : "" }, note(verdict(attempt)), html("pre", {}, attempt.text)),
  );
  const tally = html("summary", {}, `${counted(attempts.length, "attempt")}, ${attempts.filter(solves).length} solved`);
  const place = [`step ${line.step}`, `${line.turn} turn`, `context ${line.context}`, line.kind, verdict(line)];
  const repeat =
    outcome.startsWith("invalid") || outcome === "unscored" ? "" : "Its attempts are under an equal question.";
  return html(
    "article",
    {},
    html("header", {}, html("strong", {}, outcome), place.filter(Boolean).join(" · ")),
    ...quote("As written", line.text),
    ...quote("As the Learner reads it", line.question),
    items.length ? html("details", open ? { open: "" } : {}, tally, html("ol", {}, ...items)) : note(repeat),
  );
}

/** @param {Run} run */
function transcriptBrowser(run) {
  const questions = joinAttempts(run.transcripts);
  const leftOut = run.transcripts_left_out;
  const partial = note(
    leftOut ? `Some steps are left out for size: transcripts.jsonl has ${counted(leftOut, "more line")}.` : "",
  );
  if (!questions.length) return [partial ?? note("No transcripts.")];

  /** @param {string} name @param {(question: Question) => string | null} field */
  function filter(name, field, choices = [...new Set(questions.map(field))].filter((choice) => choice !== null)) {
    const control = select(name, ["any", ...choices]);
    /** By position, because a kind may be called "any". @param {Question} question */
    const passes = (question) => control.selectedIndex === 0 || field(question) === choices[control.selectedIndex - 1];
    return { control, passes };
  }
  const filters = [
    filter("step", ({ line }) => String(line.step)),
    filter("turn", ({ line }) => line.turn),
    filter("kind", ({ line }) => line.kind),
    filter("outcome", ({ outcome }) => outcome, OUTCOMES),
  ];
  const search = html("input", { name: "text", type: "search" });
  const controls = html(
    "div",
    { class: "controls" },
    ...filters.map(({ control }) => labelled(control)),
    labelled(search),
  );
  const [previous, next] = ["Previous", "Next"].map((text) => html("button", { type: "button" }, text));
  const [status, list] = [html("span", { role: "status" }), html("div")];
  let page = 0;

  /** @param {number} wanted */
  function show(wanted) {
    page = wanted;
    const words = search.value.toLowerCase();
    const found = questions.filter((one) => filters.every(({ passes }) => passes(one)) && one.searched.includes(words));
    const pages = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    status.textContent = `${counted(found.length, "question")}, page ${page + 1} of ${pages}`;
    previous.disabled = page === 0;
    next.disabled = page === pages - 1;
    // The words may be in an attempt, so a search opens them.
    const shown = found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    list.replaceChildren(...shown.map((question) => questionCard(question, words !== "")));
    if (list.getBoundingClientRect().top < 0) controls.scrollIntoView();
  }
  controls.addEventListener("input", () => show(0));
  previous.addEventListener("click", () => show(page - 1));
  next.addEventListener("click", () => show(page + 1));
  show(0);
  return [partial, controls, html("nav", {}, previous, next, status), list];
}
