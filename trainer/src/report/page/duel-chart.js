// A duel's picture of each player's two ratings.

/** @typedef {Entrant & {solve: number, author: number}} RatedEntrant */
/** @typedef {{x: number, y: number, width: number}} LabelPlace Of the text's start and its baseline. */

const PLAYER_COLOURS = 7;
const PIXELS_PER_TICK = 50;
const LABEL_HEIGHT = 13;
const LETTER_WIDTH = 9;

/** @param {number} index */
const playerColour = (index) => `colour-${index % PLAYER_COLOURS}`;

/** Round ratings that enclose all of `ratings`. @param {number[]} ratings @param {number} room In pixels. */
function ratingTicks(ratings, room) {
  const [least, most] = [Math.min(...ratings), Math.max(...ratings)];
  // Rounding the two ends outwards may add a tick.
  const gaps = Math.max(2, Math.floor(room / PIXELS_PER_TICK) - 1);
  const step = 50 * Math.max(1, Math.ceil((most - least) / gaps / 50));
  const [first, last] = [Math.floor(least / step), Math.floor(most / step) + 1];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * The first place around a point that is inside the drawing and clear of the `taken` ones.
 * @param {number} x @param {number} y @param {string} text @param {LabelPlace[]} taken @param {number} rightEdge
 */
function labelPlace(x, y, text, taken, rightEdge) {
  const width = LETTER_WIDTH * text.length;
  const [after, before, centred] = [x + 7, x - 7 - width, x - width / 2];
  const nearestFirst = [
    { x: centred, y: y - 8 },
    { x: centred, y: y + 19 },
    { x: after, y: y + 5 },
    { x: before, y: y + 5 },
    { x: centred, y: y - 8 - LABEL_HEIGHT },
    { x: centred, y: y + 19 + LABEL_HEIGHT },
  ];
  const places = nearestFirst
    .map((place) => ({ ...place, width }))
    .filter((place) => place.x >= 0 && place.x + width <= rightEdge && place.y >= LABEL_HEIGHT);
  /** @param {LabelPlace} a @param {LabelPlace} b */
  const overlap = (a, b) => Math.abs(a.y - b.y) < LABEL_HEIGHT && a.x < b.x + b.width && b.x < a.x + a.width;
  return places.find((place) => !taken.some((other) => overlap(place, other))) ?? places[0] ?? { x, y, width };
}

/** @param {RatedEntrant[]} rated @param {Tags} tags @param {number} width @param {number} height */
function drawRatings(rated, tags, width, height) {
  const [left, right, top, bottom] = [58, width - 18, 10, height - 40];
  const ends = rated.flatMap((e) => [e.solve, e.author, ...(e.solve_interval ?? []), ...(e.author_interval ?? [])]);
  const ticks = ratingTicks(ends, Math.min(right - left, bottom - top));
  const [low, high] = [ticks[0], ticks[ticks.length - 1]];
  /** @param {number} rating */
  const x = (rating) => left + ((right - left) * (rating - low)) / (high - low);
  /** @param {number} rating */
  const y = (rating) => bottom - ((bottom - top) * (rating - low)) / (high - low);
  /** @param {string} kind @param {number[]} from @param {number[]} to */
  const line = (kind, from, to) =>
    svg("line", { class: kind, x1: x(from[0]), y1: y(from[1]), x2: x(to[0]), y2: y(to[1]) });
  // A label on top of a dot would seem to be that dot's.
  const taken = rated.map(({ solve, author }) => ({ x: x(solve) - 5, y: y(author) + 5, width: 10 }));
  const players = rated.map(({ name, solve, author, solve_interval: across, author_interval: up }, index) => {
    const tag = tags.get(name) ?? name;
    const place = labelPlace(x(solve), y(author), tag, taken, width);
    taken.push(place);
    return svg(
      "g",
      { class: `${playerColour(index)} player`, "data-series": index },
      across && line("line", [across[0], author], [across[1], author]),
      up && line("line", [solve, up[0]], [solve, up[1]]),
      svg("circle", { class: "dot", cx: x(solve), cy: y(author), r: 4.5 }, svg("title", {}, name)),
      svg("text", { x: place.x, y: place.y }, tag),
    );
  });
  return [
    ...ticks.flatMap((tick) => [
      line("grid", [tick, low], [tick, high]),
      line("grid", [low, tick], [high, tick]),
      svg("text", { x: x(tick), y: bottom + 17 }, String(tick)),
      svg("text", { x: left - 6, y: y(tick) + 4, class: "end" }, String(tick)),
    ]),
    svg("text", { x: (left + right) / 2, y: height - 5 }, "Solve rating"),
    svg("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, "Author rating"),
    svg("g", { class: "colour-7 target" }, line("line", [low, low], [high, high])),
    ...players,
  ];
}

/** @param {Entrant} entrant @returns {entrant is RatedEntrant} */
const hasBothRatings = (entrant) => entrant.solve !== null && entrant.author !== null;

/**
 * Both axes have one scale, so the diagonal shows who writes above their own ability.
 * @param {Entrant[]} entrants @param {Tags} tags
 */
function solveAgainstAuthor(entrants, tags) {
  const rated = entrants.filter(hasBothRatings);
  if (!rated.length) return html("p", { class: "empty" }, "No player has both ratings.");
  const drawing = canvas("Author rating against solve rating", (width, height) =>
    drawRatings(rated, tags, width, height),
  );
  const entries = rated.map((entrant, index) => {
    const dot = svg("circle", { class: "dot", cx: 6, cy: 6, r: 4.5 });
    return {
      swatch: svg("svg", { class: playerColour(index), width: 12, height: 12 }, dot),
      label: [...taggedName(entrant.name, tags), html("small", {}, ` ${solveBasis(entrant)}, ${authorBasis(entrant)}`)],
    };
  });
  return html("figure", {}, drawing, legend(drawing, entries));
}
