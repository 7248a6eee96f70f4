// Builds elements. Strings only ever become text nodes, so what a model wrote cannot become markup.

/** @typedef {Node | string | null} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children.filter((child) => child !== null));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} text */
const note = (text) => (text ? html("p", { class: "note" }, text) : null);

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} id @param {string} title @param {Child[]} children */
const section = (id, title, ...children) => html("section", { id }, html("h2", {}, title), ...children);

/** @param {string[]} header @param {string[][]} rows */
function table(header, rows) {
  const head = html("thead", {}, html("tr", {}, ...header.map((text) => html("th", {}, text))));
  const body = html("tbody", {}, ...rows.map((row) => html("tr", {}, ...row.map((text) => html("td", {}, text)))));
  return html("div", { class: "scroll" }, html("table", {}, head, body));
}

/** @param {string} name @param {string[]} choices */
const select = (name, choices) => html("select", { name }, ...choices.map((text) => html("option", {}, text)));

/** @param {HTMLSelectElement | HTMLInputElement} control */
const labelled = (control) => html("label", {}, html("span", {}, control.name), control);
