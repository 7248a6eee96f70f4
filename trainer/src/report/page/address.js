// Keeps the reader's choices in the URL's hash, so that a reload or a link shows the same view.

const addressFields = () => new URLSearchParams(location.hash.slice(1));

/** An empty value removes its field. @param {Record<string, string>} choices */
function remember(choices) {
  const fields = addressFields();
  for (const [name, value] of Object.entries(choices)) fields.set(name, value);
  const kept = new URLSearchParams([...fields].filter(([, value]) => value !== ""));
  try {
    // Replaced, so that Back leaves the page and does not undo a search letter by letter.
    history.replaceState(null, "", `#${kept}`);
  } catch {
    // Some previews forbid it, and Safari limits how often. The view works without it.
  }
}

/** @param {Control[]} controls @param {number} page From 0. */
function rememberView(controls, page) {
  const values = Object.fromEntries(controls.map(({ name, value }) => [name, value]));
  remember({ ...values, page: page ? String(page + 1) : "" });
}

/** A value that a list does not offer counts as none. @param {Control} control */
function restore(control, fallback = "") {
  const wanted = addressFields().get(control.name) ?? fallback;
  const isOffered = control instanceof HTMLInputElement || [...control.options].some(({ value }) => value === wanted);
  control.value = isOffered ? wanted : fallback;
}

/** From 0. It may lie past the last page. */
function rememberedPage() {
  const page = Number(addressFields().get("page"));
  return Number.isInteger(page) && page > 0 ? page - 1 : 0;
}
