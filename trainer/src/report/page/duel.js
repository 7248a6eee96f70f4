// Puts a duel's page together.

const PROBLEMS_ON_A_PAGE = 20;

/** @param {DuelProblem} problem */
const scoredAttempts = (problem) => problem.attempts.filter(({ correct }) => correct !== null);

/** The share that each solver got right of each row's problems.
 * @param {string} corner @param {[Child[], DuelProblem[]][]} rows @param {Tags} tags */
function accuracyGrid(corner, rows, tags) {
  const solvers = [...tags.keys()];
  /** @param {DuelAttempt[]} attempts */
  const cell = (attempts) => {
    if (!attempts.length) return html("td");
    const right = attempts.filter(({ correct }) => correct).length;
    const percent = Math.round((100 * right) / attempts.length);
    const style = `background: color-mix(in srgb, var(--good) ${percent / 2}%, transparent)`;
    return html("td", { style }, String(percent), html("small", {}, `${right} of ${attempts.length}`));
  };
  const body = rows.map(([label, problems]) => {
    const all = problems.flatMap(scoredAttempts);
    const cells = solvers.map((solver) => cell(all.filter((attempt) => attempt.solver === solver)));
    return html("tr", {}, html("td", {}, ...label), ...cells, cell(all));
  });
  const heads = [...tags].map(([name, tag]) => html("th", { title: name }, tag));
  const head = html("tr", {}, html("th", {}, corner), ...heads, html("th", {}, "All"));
  return scrolling(html("table", { class: "matrix" }, html("thead", {}, head), html("tbody", {}, ...body)));
}

/** @param {DuelProblem} problem @param {number | undefined} rating */
function problemCard(problem, rating) {
  /** @param {string} who @param {Piece[] | null} answer @param {boolean | null} correct */
  const row = (who, answer, correct) =>
    html(
      "li",
      correct ? { class: "solved" } : {},
      html("strong", {}, who),
      ...(answer ? withFormulas(answer) : ["no answer"]),
      html("small", {}, correct === null ? "" : correct ? " right" : " wrong"),
    );
  const counts = problem.status === "valid" || problem.status === "overruled";
  const answers = [
    problem.authors_answer && row("Its author", problem.authors_answer, counts ? problem.status === "valid" : null),
    problem.status === "overruled" && problem.answer ? row("The verdict", problem.answer, true) : null,
    ...problem.attempts.map(({ solver, answer, correct }) => row(solver, answer, correct)),
  ];
  const basis = counted(scoredAttempts(problem).length, "attempt");
  const difficulty = rating === undefined ? "" : `, difficulty ${rating.toFixed(0)} from ${basis}`;
  /** @param {Piece[]} pieces */
  const prose = (pieces) => html("p", { class: "prose" }, ...withFormulas(pieces));
  return html(
    "article",
    { tabindex: -1 },
    html("strong", {}, `${problem.author}, problem ${problem.number}`),
    html("small", {}, `${problem.field}${difficulty}`),
    prose(problem.text),
    html("ol", {}, ...answers),
    note(`${problem.status}: ${problem.reason}`),
    problem.verification &&
      html("details", {}, html("summary", {}, "The verifier's reply"), prose(problem.verification)),
  );
}

/** @param {DuelData} data */
function problemBrowser({ problems, ratings }) {
  const difficulties = new Map(ratings.problems.map((p) => [`${p.problem} ${p.author}`, p.rating]));
  const keys = /** @type {const} */ (["author", "field", "status"]);
  const filters = keys.map((key) =>
    filterSelect(
      key,
      problems.map((problem) => problem[key]),
    ),
  );
  const list = html("div");
  const count = html("p", { class: "note", role: "status" });
  const more = html("button", { type: "button" }, "Show more");
  let lastPage = 0;

  /** Adds the cards that are missing up to the end of `page`, and returns them. @param {number} page */
  function showThrough(page) {
    const chosen = problems.filter((problem) => filters.every((filter, i) => allows(filter, problem[keys[i]])));
    const missing = chosen.slice(list.childElementCount, (page + 1) * PROBLEMS_ON_A_PAGE);
    const cards = missing.map((problem) =>
      problemCard(problem, difficulties.get(`${problem.number} ${problem.author}`)),
    );
    list.append(...cards);
    count.textContent = counted(chosen.length, "problem");
    more.hidden = list.childElementCount === chosen.length;
    lastPage = page;
    return cards;
  }

  function followAddress() {
    for (const filter of filters) restore(filter);
    list.replaceChildren();
    showThrough(rememberedPage());
  }

  const panel = html("div", { class: "controls" }, ...filters.map(labelled));
  panel.addEventListener("change", () => {
    list.replaceChildren();
    showThrough(0);
    rememberView(filters, lastPage);
  });
  more.addEventListener("click", () => {
    // The button moves past the new cards or goes, so the keyboard carries on from the first of them.
    showThrough(lastPage + 1)[0].focus();
    rememberView(filters, lastPage);
  });
  window.addEventListener("hashchange", followAddress);
  followAddress();
  return [panel, count, list, more];
}

/** @param {DuelProblem[]} problems */
function duelSummary(problems) {
  const tried = problems.map(scoredAttempts).filter((attempts) => attempts.length);
  /** @param {boolean} outcome */
  const share = (outcome) =>
    `${Math.round((100 * tried.filter((all) => all.every(({ correct }) => correct === outcome)).length) / tried.length)}%`;
  const statuses = ["valid", "overruled", "excluded", "missing"].map(
    (status) => `${problems.filter((problem) => problem.status === status).length} ${status}`,
  );
  const extremes = tried.length
    ? ` Of the ${tried.length} with a scored attempt, everyone solved ${share(true)}, and nobody ${share(false)}.`
    : "";
  return html("p", { id: "summary" }, `${counted(problems.length, "problem")}: ${statuses.join(", ")}.${extremes}`);
}

/** @param {DuelData} data */
function duelPage(data) {
  const { title, ratings, problems } = data;
  const unordered = Object.entries(ratings.players).map(([name, standing]) => ({ ...standing, name }));
  const entrants = sortedBy(sortedBy(unordered, 3, 1), 1, 1);
  const names = entrants.map(({ name }) => name);
  const tags = playerTags(names);
  const fields = [...new Set(problems.map(({ field }) => field))];
  /** @type {[Child[], DuelProblem[]][]} */
  const byAuthor = names.map((name) => [taggedName(name, tags), problems.filter(({ author }) => author === name)]);
  /** @type {[Child[], DuelProblem[]][]} */
  const byField = fields.map((name) => [[name], problems.filter(({ field }) => field === name)]);
  const scale = `Ranges are 95% intervals. 1500 is the solve rating of ${ratings.anchor ?? "the mean player"}, and 400 points are ten times the odds.`;
  document.title = title;
  return html(
    "main",
    {},
    html("h1", {}, title),
    duelSummary(problems),
    section("leaderboard", "Ratings", leaderboard(entrants), note(scale), ...ratings.notes.map(note)),
    section("roles", "Author against solver", solveAgainstAuthor(entrants, tags)),
    section("grid", "Per cent solved, by author", accuracyGrid("Author \\ solver", byAuthor, tags)),
    section("fields", "Per cent solved, by field", accuracyGrid("Field \\ solver", byField, tags), tagKey(tags)),
    section("problems", "Problems", ...problemBrowser(data)),
  );
}

document.body.append(duelPage(JSON.parse(document.getElementById("data")?.textContent ?? "")));
