// Where each seed ended, on one scale for all arms, so that a reader sees whether the arms overlap.

/** @typedef {{seed: number, value: number}} Ending */

/** Half of the widest label on the scale. */
const STRIP_MARGIN = 20;

/** @param {Arm} arm @param {Measure} measure @returns {Ending[]} */
function endings(arm, measure) {
  return arm.runs.flatMap(({ seed, summary }) => {
    const last = summary?.heldout.final;
    return known([last && measure.of(last)]).map((value) => ({ seed, value }));
  });
}

/**
 * Each seed has its own height, so that equal results do not hide each other.
 * @param {Ending[]} seeds @param {Measure} measure @param {ReturnType<typeof layOut>} scale @param {number} height
 */
function drawStrip(seeds, measure, { place, ticks }, height) {
  const average = place(mean(seeds.map(({ value }) => value)) ?? 0);
  const dots = seeds.map(({ seed, value }, lane) => {
    const centre = { cx: place(value), cy: (height * (lane + 1)) / (seeds.length + 1) };
    return svg("circle", { class: "point", ...centre, r: 4 }, svg("title", {}, `seed ${seed}: ${measure.text(value)}`));
  });
  return [
    ...ticks.map((tick) => svg("path", { class: "grid", d: `M${place(tick)},0V${height}` })),
    svg("path", { class: "mean", d: `M${average},2V${height - 2}` }),
    ...dots,
  ];
}

/** @param {Arm[]} arms */
function seedStrips(arms) {
  const measure = mainMeasure(arms);
  const ranked = arms
    .map((arm, index) => ({ name: arm.name, index, seeds: endings(arm, measure) }))
    .filter(({ seeds }) => seeds.length)
    .map((arm) => ({ ...arm, average: mean(arm.seeds.map(({ value }) => value)) ?? 0 }))
    .sort((a, b) => b.average - a.average);
  if (ranked.length < 2) return null;

  const axis = { label: `Final held-out ${measure.name}`, percent: measure.percent };
  const values = ranked.flatMap(({ seeds }) => seeds.map(({ value }) => value));
  /** @param {number} width */
  const scaleFor = (width) => layOut(axis, values, STRIP_MARGIN, width - STRIP_MARGIN, Math.max(2, width / 80));
  const strips = ranked.flatMap(({ name, index, seeds, average }) => {
    const label = `${name}: ${seeds.map(({ value }) => measure.text(value)).join(", ")}`;
    const strip = canvas(label, (width, height) => drawStrip(seeds, measure, scaleFor(width), height));
    return [
      html("div", { class: "arm" }, name, " ", html("small", {}, measure.text(average))),
      html("div", { class: `strip ${look(index)}` }, strip),
    ];
  });
  const ruler = canvas(axis.label, (width) => {
    const { place, ticks } = scaleFor(width);
    return ticks.map((tick) => svg("text", { x: place(tick), y: 14 }, tickText(tick, axis)));
  });
  return html(
    "figure",
    { id: "seeds" },
    html("figcaption", {}, `${axis.label} of each seed`),
    html("div", { class: "strips" }, ...strips, html("div", { class: "ruler" }, ruler)),
    note("A dot is a finished seed, and a bar is their mean."),
  );
}
