// A duel's leaderboard, and its picture of the two ratings.

/** @param {number | null} value @param {Interval} interval */
const withRange = (value, interval) =>
  value === null || !interval
    ? ["none"]
    : [value.toFixed(0), html("small", {}, ` ${interval[0].toFixed(0)} to ${interval[1].toFixed(0)}`)];

/** Each column's name, what it sorts by with the best first, and its cell.
 * @type {[string, (entrant: Entrant) => string | number | null, (entrant: Entrant) => Child[]][]} */
const LEADERBOARD = [
  ["Player", (e) => e.name, (e) => [e.name]],
  ["Rank", (e) => e.rank, (e) => withRange(e.rank, e.rank_range)],
  ["Composite", (e) => e.composite && -e.composite, (e) => withRange(e.composite, e.composite_interval)],
  ["Solve", (e) => e.solve && -e.solve, (e) => withRange(e.solve, e.solve_interval)],
  ["Author", (e) => e.author && -e.author, (e) => withRange(e.author, e.author_interval)],
  ["Solved", (e) => (e.attempts ? -e.solved / e.attempts : null), (e) => [`${e.solved} of ${e.attempts}`]],
  ["Valid problems", (e) => -e.valid_problems, (e) => [String(e.valid_problems)]],
];

/** Those without a figure come last either way. @param {Entrant[]} entrants @param {number} column @param {number} way */
function sortedBy(entrants, column, way) {
  return [...entrants].sort((one, other) => {
    const [a, b] = [one, other].map(LEADERBOARD[column][1]);
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return way * (Number(a > b) - Number(a < b));
  });
}

/** @param {Entrant[]} entrants */
function leaderboard(entrants) {
  const [body, order] = [html("tbody"), { column: 1, way: -1 }];
  /** @param {number} column */
  const sort = (column) => {
    Object.assign(order, { column, way: column === order.column ? -order.way : 1 });
    const rises = column < 2 === (order.way === 1);
    for (const [index, head] of heads.entries())
      head.setAttribute("aria-sort", index !== column ? "none" : rises ? "ascending" : "descending");
    /** @param {Entrant} entrant */
    const row = (entrant) => html("tr", {}, ...LEADERBOARD.map(([, , cell]) => html("td", {}, ...cell(entrant))));
    body.replaceChildren(...sortedBy(entrants, column, order.way).map(row));
  };
  const heads = LEADERBOARD.map(([name], column) => {
    const button = html("button", { type: "button" }, name);
    button.addEventListener("click", () => sort(column));
    return html("th", {}, button);
  });
  sort(1);
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, ...heads)), body));
}

/** Both axes have one scale, so the diagonal shows who writes above their own ability. @param {Entrant[]} entrants */
function solveAgainstAuthor(entrants) {
  const points = entrants.flatMap(({ name, solve, author, solve_interval: across, author_interval: up }) =>
    solve !== null && author !== null && across && up ? [{ name, solve, author, across, up }] : [],
  );
  if (!points.length) return html("p", { class: "empty" }, "No player has both ratings.");
  const ends = points.flatMap(({ solve, author, across, up }) => [solve, author, ...across, ...up]);
  const step = 50 * Math.max(1, Math.ceil((Math.max(...ends) - Math.min(...ends)) / 400));
  const [low, high] = [step * Math.floor(Math.min(...ends) / step), step * (Math.floor(Math.max(...ends) / step) + 1)];
  /** @param {number} rating */
  const x = (rating) => 60 + (520 * (rating - low)) / (high - low);
  /** @param {number} rating */
  const y = (rating) => 410 - (400 * (rating - low)) / (high - low);
  /** @param {string} kind @param {number[]} from @param {number[]} to */
  const line = (kind, from, to) =>
    svg("line", { class: kind, x1: x(from[0]), y1: y(from[1]), x2: x(to[0]), y2: y(to[1]) });
  const ticks = Array.from({ length: (high - low) / step + 1 }, (_, index) => low + index * step);
  return svg(
    "svg",
    { class: "plot", viewBox: "0 0 680 450", role: "img", "aria-label": "Author rating against solve rating" },
    ...ticks.flatMap((tick) => [
      line("grid", [tick, low], [tick, high]),
      line("grid", [low, tick], [high, tick]),
      svg("text", { x: x(tick), y: 426 }, String(tick)),
      svg("text", { x: 54, y: y(tick) + 4, class: "end" }, String(tick)),
    ]),
    svg("text", { x: 320, y: 446 }, "Solve rating"),
    svg("text", { transform: "translate(12 210) rotate(-90)" }, "Author rating"),
    svg("g", { class: "colour-7 target" }, line("line", [low, low], [high, high])),
    ...points.map(({ name, solve, author, across, up }, index) =>
      svg(
        "g",
        { class: `colour-${index % 7} player` },
        line("line", [across[0], author], [across[1], author]),
        line("line", [solve, up[0]], [solve, up[1]]),
        svg("circle", { class: "dot", cx: x(solve), cy: y(author), r: 4.5 }, svg("title", {}, name)),
        svg("text", { x: x(solve) + 7, y: y(author) - 6 }, name.length > 20 ? `${name.slice(0, 19)}…` : name),
      ),
    ),
  );
}
