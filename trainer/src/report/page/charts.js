// Charts as inline SVG: axes, legends, and series drawn as lines, bands or boxes.

/** @typedef {(value: number) => number} Scale */
/** @typedef {{x: number, y: Maybe, low?: number, high?: number}} Point */
/** @typedef {{left: number, right: number, low: number, high: number, opacity?: number}} Box */
/** @typedef {{label: string, look: string, points?: Point[], boxes?: Box[]}} Series `look` holds CSS classes. */
/** @typedef {{label: string, covers?: number[], whole?: boolean, percent?: boolean, tight?: boolean}} Axis */

const COLOURS = 8;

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
  if (high - low < 1e-12) [low, high] = [0, Math.max(1, high)];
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
function areas({ points = [], boxes = [] }, x, y) {
  const rectangles = boxes.map(({ left, right, low, high, opacity = 1 }) =>
    svg("rect", { class: "box", x: x(left), y: y(high), width: x(right) - x(left), height: y(low) - y(high), opacity }),
  );
  /** @param {"low" | "high"} side */
  const edge = (side) => points.flatMap((point) => known([point[side]]).map((value) => `${x(point.x)},${y(value)}`));
  const outline = [...edge("low"), ...edge("high").reverse()].join(" ");
  return outline ? [svg("polygon", { class: "band", points: outline })] : rectangles;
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

/** @param {Series} series */
function legendEntry(series) {
  const mark = series.boxes
    ? svg("rect", { class: "box", x: 14, width: 12, height: 12 })
    : svg("path", { class: "line", d: "M0,6H26" });
  return { swatch: svg("svg", { class: series.look, width: 26, height: 12 }, mark), label: [series.label] };
}

/** @param {{x: Axis, y: Axis}} axes @param {Series[]} series @param {number} width @param {number} height */
function drawChart(axes, series, width, height) {
  const [left, right, top, bottom] = [58, width - 16, 8, height - 40];
  const [points, boxes] = [series.flatMap((one) => one.points ?? []), series.flatMap((one) => one.boxes ?? [])];
  const xs = [...points.map((point) => point.x), ...boxes.flatMap((box) => [box.left, box.right])];
  const ys = known(
    [...points, ...boxes].flatMap((mark) => [mark.low, mark.high]).concat(known(points.map((p) => p.y))),
  );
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
  const marks = [areas, strokes].flatMap((draw) =>
    series.map((one, index) => svg("g", { class: one.look, "data-series": index }, ...draw(one, x.place, y.place))),
  );
  return [...frame, ...marks];
}

/** @param {{id: string, title: string, x: Axis, y: Axis, series: Series[], note?: string}} spec */
function chart(spec) {
  const figure = html("figure", { id: spec.id }, html("figcaption", {}, spec.title));
  const series = spec.series.filter((one) => one.boxes?.length || one.points?.some((point) => point.y != null));
  if (!series.length) return fill(figure, {}, [html("p", { class: "empty" }, "No data.")]);

  const drawing = canvas(spec.title, (width, height) => drawChart(spec, series, width, height));
  return fill(figure, { class: series.length > COLOURS ? "crowded" : "" }, [
    drawing,
    legend(drawing, series.map(legendEntry)),
    note(spec.note ?? ""),
  ]);
}
