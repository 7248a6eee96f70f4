// Builds elements. Strings only ever become text nodes, so what a model wrote cannot become markup.

/** @typedef {Node | string | null} Child */
/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {HTMLSelectElement | HTMLInputElement} Control */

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

/** @param {string} name @param {{value: string, text: string}[]} choices */
function select(name, choices) {
  const options = choices.map(({ value, text }) => html("option", { value }, text));
  // The address restores the choice, and the browser's own memory could contradict it.
  return html("select", { name, autocomplete: "off" }, ...options);
}

/**
 * "any" has the empty value, because a kind or a player may be called "any".
 * @param {string} name @param {string[]} values
 */
function filterSelect(name, values) {
  const choices = [...new Set(values)].filter(Boolean).map((value) => ({ value, text: value }));
  return select(name, [{ value: "", text: "any" }, ...choices]);
}

/** @param {HTMLSelectElement} filter @param {string | null} value */
const allows = (filter, value) => filter.value === "" || filter.value === value;

/** @param {Control} control */
const labelled = (control) => html("label", {}, html("span", {}, control.name), control);
