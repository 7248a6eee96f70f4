"""How a sweep's page compares its arms: the verdict, the seeds and the evaluations."""

import pytest
from conftest import runs_of

CENTRES = """(dots) => dots.map((dot) => {
  const { x, y, width, height } = dot.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
})"""


def test_the_page_leads_with_the_verdict_on_its_two_leaders(lab, report):
    page = report("sweep")
    verdict = page.inner_text("#verdict")
    assert "full" in verdict
    assert "static" in verdict
    assert page.inner_text("main").split("\n\n")[1] == verdict


def test_a_verdict_stays_text_and_an_empty_one_is_left_out(lab, report):
    page = report(lab.edited("sweep", lambda data: data["table"].update(verdict=lab.markup)))
    assert page.inner_text("#verdict") == lab.markup
    page = report(lab.edited("sweep", lambda data: data["table"].update(verdict="")))
    assert page.locator("#verdict").count() == 0


def test_every_seed_is_a_dot_on_one_scale_and_the_leader_comes_first(lab, report):
    def overlap(data):
        for run, accuracy in zip(runs_of(data), (0.4, 0.4, 0.3, 0.7), strict=True):
            run["summary"]["heldout"]["final"]["accuracy"] = accuracy

    page = report(lab.edited("sweep", overlap))
    assert page.locator("#seeds .arm").all_inner_texts() == ["static 50.0%", "full 40.0%"]
    lowest, highest, first, second = page.locator("#seeds .point").evaluate_all(CENTRES)
    assert first[0] == second[0] == pytest.approx(lowest[0] + (highest[0] - lowest[0]) / 4, abs=1)
    assert second[1] - first[1] > 8


@pytest.mark.parametrize(("evaluations", "lines"), [(2, 0), (5, 0), (6, 4)])
def test_only_measured_values_are_drawn_and_few_are_not_joined(lab, report, evaluations, lines):
    def evaluate(data):
        for number, run in enumerate(runs_of(data)):
            run["curve"] = [
                {"step": step, "generated_tokens": step * (100 + number), "accuracy": step / 10, "n": 7}
                for step in range(evaluations)
            ]

    plot = report(lab.edited("sweep", evaluate)).locator("#heldout .plot")
    assert plot.locator("[data-series] > .point").count() == 4 * evaluations
    assert plot.locator("[data-series] > :not(.point)").count() == lines
