// MathML is made from what a model wrote, so only known elements and attributes are copied into the page.

const MATH_ELEMENTS = new Set(
  `math mrow mi mn mo mtext mspace mfrac msqrt mroot msub msup msubsup munder mover munderover mmultiscripts
   mprescripts mtable mtr mtd mstyle mpadded mphantom`.split(/\s+/),
);
const MATH_ATTRIBUTES = new Set(
  `display displaystyle scriptlevel mathvariant stretchy symmetric largeop movablelimits accent accentunder form
   linethickness`.split(/\s+/),
);
/** Lengths are kept only if they are small, so that a formula cannot cover the page. */
const MATH_LENGTHS = new Set(["lspace", "rspace", "width", "minsize", "maxsize"]);

/** @param {Node} node @returns {Child} */
function copyOfMath(node) {
  if (!(node instanceof Element)) return node.textContent;
  const kept = [...node.attributes].filter(
    ({ name, value }) => MATH_ATTRIBUTES.has(name) || (MATH_LENGTHS.has(name) && /^[0-3](\.\d+)?(em)?$/.test(value)),
  );
  const tag = MATH_ELEMENTS.has(node.localName) ? node.localName : "mrow";
  return fill(
    document.createElementNS("http://www.w3.org/1998/Math/MathML", tag),
    Object.fromEntries(kept.map(({ name, value }) => [name, value])),
    [...node.childNodes].map(copyOfMath),
  );
}

/** @param {Piece[]} pieces */
function withFormulas(pieces) {
  return pieces.map(({ text, mathml }) => {
    const parsed = mathml ? new DOMParser().parseFromString(mathml, "application/xml") : null;
    return parsed && !parsed.querySelector("parsererror") ? copyOfMath(parsed.documentElement) : text;
  });
}
