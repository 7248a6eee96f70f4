// A drawing that is made afresh for the room it has, because scaling one would shrink its text.

/**
 * The style sheet sets the size, so a new drawing moves nothing else on the page.
 * @param {string} label @param {(width: number, height: number) => Element[]} draw
 */
function canvas(label, draw) {
  const plot = svg("svg", { class: "plot", role: "img", "aria-label": label });
  /** @param {number} width @param {number} height */
  const redraw = (width, height) => {
    plot.setAttribute("viewBox", `0 0 ${width} ${height}`);
    plot.replaceChildren(...draw(width, height));
  };
  const holder = html("div", { class: "canvas" }, plot);
  new ResizeObserver(() => {
    if (holder.clientWidth > 0) redraw(holder.clientWidth, holder.clientHeight);
  }).observe(holder);
  // A stand-in until it is laid out.
  redraw(360, 220);
  return holder;
}

/**
 * Pointing at an entry picks out the marks whose `data-series` is its index, which tells apart more than colour can.
 * @param {Element} drawing @param {{swatch: Element, label: Child[]}[]} entries
 */
function legend(drawing, entries) {
  const items = entries.map(({ swatch, label }, index) => {
    const item = html("li", { tabindex: 0 }, swatch, html("span", {}, ...label));
    /** @param {boolean} picked */
    const pick = (picked) => {
      for (const mark of drawing.querySelectorAll(`[data-series="${index}"]`)) mark.classList.toggle("picked", picked);
    };
    for (const event of ["pointerenter", "focus"]) item.addEventListener(event, () => pick(true));
    for (const event of ["pointerleave", "blur"]) item.addEventListener(event, () => pick(false));
    return item;
  });
  return html("ul", { class: "legend" }, ...items);
}
