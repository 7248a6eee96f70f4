// Filters a run's questions and attempts, and pages through them.

/** @typedef {{question: Question, shown: Attempt[]}} Match */

const PAGE_SIZE = 20;
const ATTEMPT_TESTS = new Map([
  ["wrong", isWrong],
  ["solved", isSolved],
  ["cut off", isCutOff],
]);

/** @param {Line | Attempt} line @param {string} words In lower case. */
const mentions = (line, words) =>
  [line.question, line.text, line.reason].some((text) => text?.toLowerCase().includes(words));

/** @param {Question[]} questions @param {Run} run */
function transcriptFilters(questions, run) {
  const lines = questions.map(({ line }) => line);
  const hasVerdicts = questions.some(({ attempts }) => attempts.some(isJudged));
  // An older run does not say what was cut off, and an empty list would claim that nothing was.
  const recordsCutOffs = lines.some((line) => line.cut_off !== undefined);
  const steps = lines.map((line) => String(line.step));
  const turns = isSelfPlay(run) ? lines.flatMap((line) => line.turn ?? []) : [];
  const kinds = lines.flatMap((line) => line.kind ?? []);
  const outcomes = isSelfPlay(run) ? ["invalid", ...BY_SUCCESS] : hasVerdicts ? BY_SUCCESS : BY_REWARD;
  const attempts = [...ATTEMPT_TESTS.keys()].filter((name) => (name === "cut off" ? recordsCutOffs : hasVerdicts));
  return {
    step: filterSelect("step", steps),
    turn: filterSelect("turn", turns),
    kind: filterSelect("kind", kinds),
    outcome: filterSelect("outcome", [...outcomes, "unscored", ...questions.map(({ outcome }) => outcome)]),
    attempts: filterSelect("attempts", attempts),
    text: html("input", { name: "text", type: "search", autocomplete: "off" }),
  };
}

/** @param {Question[]} questions @param {ReturnType<typeof transcriptFilters>} filters @returns {Match[]} */
function matching(questions, filters) {
  const words = filters.text.value.toLowerCase();
  const attemptTest = ATTEMPT_TESTS.get(filters.attempts.value);
  return questions.flatMap((question) => {
    const { line, attempts, outcome } = question;
    const shown = attemptTest ? attempts.filter(attemptTest) : attempts;
    const passes =
      allows(filters.step, String(line.step)) &&
      allows(filters.turn, line.turn ?? null) &&
      allows(filters.kind, line.kind) &&
      allows(filters.outcome, outcome) &&
      (!attemptTest || shown.length > 0) &&
      (words === "" || [line, ...shown].some((one) => mentions(one, words)));
    return passes ? [{ question, shown }] : [];
  });
}

/** @param {Control} control */
const offersAChoice = (control) => control instanceof HTMLInputElement || control.options.length > 1;

/** @param {Match[]} found @param {string} noun @param {string} attemptsChosen */
function foundText(found, noun, attemptsChosen) {
  const questions = counted(found.length, noun);
  if (!attemptsChosen) return questions;
  const attempts = sum(found.map(({ shown }) => shown.length));
  return `${questions}, ${counted(attempts, `${attemptsChosen} attempt`)}`;
}

/** @param {Run} run */
function transcriptBrowser(run) {
  const questions = joinAttempts(run);
  const leftOut = run.transcripts_left_out;
  const partial = note(
    leftOut ? `Some steps are left out for size: transcripts.jsonl has ${counted(leftOut, "more line")}.` : "",
  );
  if (!questions.length) return [partial ?? note("No transcripts.")];

  const filters = transcriptFilters(questions, run);
  const noun = isSelfPlay(run) ? "question" : "prompt";
  const controls = Object.values(filters).filter(offersAChoice);
  const panel = html("div", { class: "controls" }, ...controls.map(labelled));
  const [previous, next] = ["Previous", "Next"].map((text) => html("button", { type: "button" }, text));
  const [status, list] = [html("span", { role: "status" }), html("div")];
  let page = 0;

  /** @param {number} wanted */
  function show(wanted) {
    const found = matching(questions, filters);
    const pages = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    page = Math.min(wanted, pages - 1);
    status.textContent = `${foundText(found, noun, filters.attempts.value)}, page ${page + 1} of ${pages}`;
    // A button that is really disabled would drop the keyboard's focus.
    previous.setAttribute("aria-disabled", String(page === 0));
    next.setAttribute("aria-disabled", String(page === pages - 1));
    // What the reader looks for is then among the attempts.
    const open = filters.text.value !== "" || filters.attempts.value !== "";
    const onPage = found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    list.replaceChildren(...onPage.map(({ question, shown }) => questionCard(question, shown, open)));
  }

  /** @param {number} wanted */
  function turnTo(wanted) {
    show(wanted);
    rememberView(controls, page);
    if (list.getBoundingClientRect().top < 0) panel.scrollIntoView();
  }

  /** @param {HTMLButtonElement} button @param {number} by */
  const turnWith = (button, by) => {
    if (button.getAttribute("aria-disabled") === "false") turnTo(page + by);
  };
  panel.addEventListener("input", () => turnTo(0));
  previous.addEventListener("click", () => turnWith(previous, -1));
  next.addEventListener("click", () => turnWith(next, 1));
  for (const control of controls) restore(control);
  show(rememberedPage());
  return [partial, panel, html("nav", {}, previous, next, status), list];
}
