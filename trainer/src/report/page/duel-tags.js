// Short tags for players, where a column's head or a point on a chart has no room for a name.

const LONGEST_TAG = 10;

/** Long names are numbered and not cut, because they often differ in one place only. @param {string[]} names */
function playerTags(names) {
  const allFit = names.every((name) => name.length <= LONGEST_TAG);
  return new Map(names.map((name, index) => [name, allFit ? name : `#${index + 1}`]));
}

/** @typedef {ReturnType<typeof playerTags>} Tags */

/** @param {string} name @param {Tags} tags @returns {Child[]} */
const taggedName = (name, tags) => (tags.get(name) === name ? [name] : [html("b", {}, `${tags.get(name)} `), name]);

/** @param {Tags} tags */
function tagKey(tags) {
  const numbered = [...tags.keys()].filter((name) => tags.get(name) !== name);
  const items = numbered.map((name) => html("li", {}, html("span", {}, ...taggedName(name, tags))));
  return items.length ? html("ul", { class: "legend" }, ...items) : null;
}
