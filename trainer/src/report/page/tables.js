// Tables that stay readable in a narrow window.

/** Longer cells, such as a list of seeds, may wrap. */
const UNBROKEN_CHARS = 20;

/** What does not fit scrolls within the table, also by keyboard. @param {Element} element */
const scrolling = (element) => html("div", { class: "scroll", tabindex: 0 }, element);

/**
 * In a narrow window a row becomes a block, in which each cell shows its column's name.
 * @param {string[]} header @param {(Child | Child[])[]} cells
 */
function recordRow(header, cells) {
  const filled = cells.map((content, column) => {
    const isLong = typeof content === "string" && content.length > UNBROKEN_CHARS;
    return html("td", { "data-label": header[column], class: isLong ? "long" : "" }, ...[content].flat());
  });
  return html("tr", {}, ...filled);
}

/** @param {Element[]} heads @param {Element} body */
function recordTable(heads, body) {
  return scrolling(html("table", { class: "records" }, html("thead", {}, html("tr", {}, ...heads)), body));
}

/** @param {string[]} header @param {(Child | Child[])[][]} rows */
function table(header, rows) {
  const heads = header.map((text) => html("th", {}, text));
  return recordTable(heads, html("tbody", {}, ...rows.map((row) => recordRow(header, row))));
}
