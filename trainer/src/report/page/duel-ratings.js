// A duel's leaderboard.

/** @param {Entrant} entrant */
const solveBasis = (entrant) => counted(entrant.attempts, "attempt");
/** @param {Entrant} entrant */
const authorBasis = (entrant) => counted(entrant.valid_problems, "problem");

/**
 * A figure may have no interval: the anchor's solve rating is fixed.
 * @param {number | null} value @param {Interval} interval @param {string[]} bases What it was measured on.
 */
function withRange(value, interval, ...bases) {
  if (value === null) return ["none"];
  const range = interval && interval[0] < interval[1] ? [`${interval[0].toFixed(0)} to ${interval[1].toFixed(0)}`] : [];
  return [value.toFixed(0), ...[...range, ...bases].map((text) => html("small", {}, text))];
}

/** Each column's name, what it sorts by with the best first, and its cell.
 * @type {[string, (entrant: Entrant) => string | number | null, (entrant: Entrant) => Child[]][]} */
const LEADERBOARD = [
  ["Player", (e) => e.name, (e) => [e.name]],
  ["Rank", (e) => e.rank, (e) => withRange(e.rank, e.rank_range)],
  ["Composite", (e) => e.composite && -e.composite, (e) => withRange(e.composite, e.composite_interval)],
  ["Solve", (e) => e.solve && -e.solve, (e) => withRange(e.solve, e.solve_interval, solveBasis(e))],
  ["Author", (e) => e.author && -e.author, (e) => withRange(e.author, e.author_interval, authorBasis(e))],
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
  const header = LEADERBOARD.map(([name]) => name);
  const [body, order] = [html("tbody"), { column: 1, way: -1 }];
  /** @param {number} column */
  const sort = (column) => {
    Object.assign(order, { column, way: column === order.column ? -order.way : 1 });
    const rises = column < 2 === (order.way === 1);
    for (const [index, head] of heads.entries())
      head.setAttribute("aria-sort", index !== column ? "none" : rises ? "ascending" : "descending");
    /** @param {Entrant} entrant */
    const row = (entrant) =>
      recordRow(
        header,
        LEADERBOARD.map(([, , cell]) => cell(entrant)),
      );
    body.replaceChildren(...sortedBy(entrants, column, order.way).map(row));
  };
  const heads = header.map((name, column) => {
    const button = html("button", { type: "button" }, name);
    button.addEventListener("click", () => sort(column));
    return html("th", {}, button);
  });
  sort(1);
  return recordTable(heads, body);
}
