"""What a page must be like to be read, measured in the browser."""

# The page opens wide, is narrowed, and is widened again.
WIDTHS = [1280, 400, 760, 1280]
SMALLEST_TEXT = 11

TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
SIDEWAYS_SCROLL = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
SIZES_ON_SCREEN = """(texts) => texts.map((text) => {
  const { a, b } = text.getScreenCTM();
  return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
})"""
OUTSIDE_THE_WINDOW = """(elements) => elements.filter((element) => {
  const { left, right } = element.getBoundingClientRect();
  return left < 0 || right > document.documentElement.clientWidth;
}).map((element) => element.textContent)"""
RUN_INTO_THE_NEXT = """(texts) => texts.filter((text) => {
  const next = text.nextElementSibling?.nextElementSibling;
  if (next?.localName !== "text") return false;
  const [a, b] = [text, next].map((one) => one.getBoundingClientRect());
  return a.top === b.top && a.right > b.left;
}).map((text) => text.textContent)"""
CROWDING_OUT_THE_FIGURES = """(firstCells) => firstCells.filter((cell) => {
  const { scrollWidth, clientWidth } = cell.closest(".scroll");
  return scrollWidth > clientWidth && cell.offsetWidth > 0.4 * clientWidth;
}).map((cell) => cell.textContent)"""


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate(TWO_FRAMES)


def assert_readable(page):
    assert page.evaluate(SIDEWAYS_SCROLL) == 0
    chart_texts = page.locator(".plot text")
    assert min(chart_texts.evaluate_all(SIZES_ON_SCREEN)) >= SMALLEST_TEXT
    assert chart_texts.evaluate_all(OUTSIDE_THE_WINDOW) == []
    assert chart_texts.evaluate_all(RUN_INTO_THE_NEXT) == []
    assert page.locator("td:first-child").evaluate_all(CROWDING_OUT_THE_FIGURES) == []
    # At other widths, a table of many columns may scroll within itself.
    if page.viewport_size["width"] in (400, 1280):
        assert page.locator(".records td").evaluate_all(OUTSIDE_THE_WINDOW) == []
