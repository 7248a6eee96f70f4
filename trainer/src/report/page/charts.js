// Charts as inline SVG: axes, legends, and series drawn as lines, dots or boxes.

/** @typedef {(value: number) => number} Scale */
/** @typedef {{x: number, y: Maybe}} Point */
/** @typedef {{left: number, right: number, low: number, high: number, opacity?: number}} Box */
/**
 * `look` holds CSS classes. `points` make a line, and each of `trails` is one run's evaluations.
 * @typedef {{label: string, look: string, points?: Point[], trails?: Point[][], boxes?: Box[]}} Series
 */
/** @typedef {{label: string, covers?: number[], whole?: boolean, percent?: boolean, tight?: boolean}} Axis */

const COLOURS = 8;
/** A line through fewer evaluations would claim to know what lay between them. */
const FEWEST_TO_JOIN = 6;

/** Once the colours run out they come round again, dashed or paler. @param {number} index */
const look = (index) => `colour-${index % COLOURS} round-${Math.floor(index / COLOURS) % 3}`;

/** @param {Maybe[]} values */
const known = (values) => values.filter((value) => typeof value === "number");
/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);
/** @param {Maybe[]} values */
const mean = (values) => (known(values).length ? sum(known(values)) / known(values).length : null);

/** @param {number} value @param {Axis} axis */
function tickText(value, axis) {
  if (axis.percent) return `${Number((100 * value).toFixed(2))}%`;
  if (value !== 0 && Math.abs(value) < 1e-3) return Number(value.toPrecision(3)).toExponential();
  return value.toLocaleString("en", { notation: value < 1e4 ? "standard" : "compact", maximumSignificantDigits: 4 });
}

/**
 * Maps the values onto pixels, with about `count` round ticks.
 * @param {Axis} axis @param {number[]} values @param {number} from @param {number} to @param {number} count
 */
function layOut(axis, values, from, to, count) {
  const all = [...values, ...(axis.covers ?? [])];
  let [low, high] = [all.reduce((a, b) => Math.min(a, b)), all.reduce((a, b) => Math.max(a, b))];
  if (high - low < 1e-12) [low, high] = [Math.min(0, low), Math.max(1, high)];
  const rough = Math.max((high - low) / count, axis.whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough * 0.999) ?? 10);
  // The slack keeps rounding errors from adding or dropping a tick.
  if (!axis.tight) [low, high] = [Math.floor(low / gap + 1e-9) * gap, Math.ceil(high / gap - 1e-9) * gap];
  const ticks = [];
  for (let i = Math.ceil(low / gap - 1e-9); i <= high / gap + 1e-9; i++) ticks.push(i * gap || 0);
  /** @type {Scale} */
  const place = (value) => Math.round(10 * (from + ((value - low) / (high - low)) * (to - from))) / 10;
  return { place, ticks };
}

/** @param {Series} series @param {Scale} x @param {Scale} y */
function areas({ boxes = [] }, x, y) {
  return boxes.map(({ left, right, low, high, opacity = 1 }) =>
    svg("rect", { class: "box", x: x(left), y: y(high), width: x(right) - x(left), height: y(low) - y(high), opacity }),
  );
}

/**
 * A missing value breaks the line, so a point without neighbours needs a dot.
 * @param {Series} series @param {Scale} x @param {Scale} y
 */
function strokes({ points = [] }, x, y) {
  const dots = [];
  let d = "";
  for (const [i, point] of points.entries()) {
    if (point.y == null) continue;
    const [starts, ends] = [points[i - 1]?.y == null, points[i + 1]?.y == null];
    d += `${starts ? "M" : "L"}${x(point.x)},${y(point.y)}`;
    if (ends) dots.push(svg("circle", { class: "dot", cx: x(point.x), cy: y(point.y), r: 3 }));
  }
  return d ? [svg("path", { class: "line", d }), ...dots] : [];
}

/**
 * Series differ in shape too, so that one does not hide another with the same value.
 * @param {number} index Of the series. @param {number} x @param {number} y @param {number} r
 */
function marker(index, x, y, r) {
  const far = 1.35 * r;
  const shapes = [
    `m${-r},0a${r},${r} 0 0 0 ${2 * r},0a${r},${r} 0 0 0 ${-2 * r},0`,
    `m0,${-far}l${far},${far}l${-far},${far}l${-far},${-far}`,
    `m${-r},${-r}h${2 * r}v${2 * r}h${-2 * r}`,
    `m0,${-far}l${far},${far + r}h${-2 * far}`,
  ];
  return svg("path", { class: "point", d: `M${x},${y}${shapes[index % shapes.length]}z` });
}

/** @param {Point[]} trail @param {Scale} x @param {Scale} y @param {number} index Of its series. */
function trailMarks(trail, x, y, index) {
  const places = trail.flatMap((point) => known([point.y]).map((value) => [x(point.x), y(value)]));
  const isJoined = places.length >= FEWEST_TO_JOIN;
  const dots = places.map(([left, top]) => marker(index, left, top, isJoined ? 2.5 : 4));
  return isJoined ? [svg("path", { class: "line", d: `M${places.join("L")}` }), ...dots] : dots;
}

/** @param {Series} series @param {Scale} x @param {Scale} y @param {number} index */
const linesAndDots = (series, x, y, index) =>
  series.trails?.flatMap((trail) => trailMarks(trail, x, y, index)) ?? strokes(series, x, y);

/** @param {Series} series */
const pointsOf = ({ points = [], trails = [] }) => [...points, ...trails.flat()];

/** @param {Series} series @param {number} index */
function swatchMark({ boxes, trails }, index) {
  if (boxes) return svg("rect", { class: "box", x: 14, width: 12, height: 12 });
  const isDots = trails?.every((trail) => trail.length < FEWEST_TO_JOIN);
  if (isDots) return marker(index, 20, 6, 4);
  return svg("path", { class: "line", d: "M0,6H26" });
}

/** @param {Series} series @param {number} index */
function legendEntry(series, index) {
  const swatch = svg("svg", { class: series.look, width: 26, height: 12 }, swatchMark(series, index));
  return { swatch, label: [series.label] };
}

/** @param {{x: Axis, y: Axis}} axes @param {Series[]} series @param {number} width @param {number} height */
function drawChart(axes, series, width, height) {
  const [left, right, top, bottom] = [58, width - 16, 8, height - 40];
  const [points, boxes] = [series.flatMap(pointsOf), series.flatMap((one) => one.boxes ?? [])];
  const xs = [...points.map((point) => point.x), ...boxes.flatMap((box) => [box.left, box.right])];
  const ys = known([...points.map((point) => point.y), ...boxes.flatMap((box) => [box.low, box.high])]);
  const x = layOut(axes.x, xs, left, right, Math.max(2, (right - left) / 50));
  const y = layOut(axes.y, ys, bottom, top, height / 36);

  const frame = [
    ...y.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${left},${y.place(tick)}H${right}` }),
      svg("text", { class: "end", x: left - 6, y: y.place(tick) + 4 }, tickText(tick, axes.y)),
    ]),
    ...x.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${x.place(tick)},${bottom}v4` }),
      svg("text", { x: x.place(tick), y: bottom + 17 }, tickText(tick, axes.x)),
    ]),
    svg("text", { x: (left + right) / 2, y: height - 5 }, axes.x.label),
    svg("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, axes.y.label),
  ];
  // Every area lies under every line.
  const marks = [areas, linesAndDots].flatMap((draw) =>
    series.map((one, index) =>
      svg("g", { class: one.look, "data-series": index }, ...draw(one, x.place, y.place, index)),
    ),
  );
  return [...frame, ...marks];
}

/** @param {{id: string, title: string, x: Axis, y: Axis, series: Series[], note?: string}} spec */
function chart(spec) {
  const figure = html("figure", { id: spec.id }, html("figcaption", {}, spec.title));
  const series = spec.series.filter((one) => one.boxes?.length || pointsOf(one).some((point) => point.y != null));
  if (!series.length) return fill(figure, {}, [html("p", { class: "empty" }, "No data.")]);

  const drawing = canvas(spec.title, (width, height) => drawChart(spec, series, width, height));
  return fill(figure, { class: series.length > COLOURS ? "crowded" : "" }, [
    drawing,
    legend(drawing, series.map(legendEntry)),
    note(spec.note ?? ""),
  ]);
}
