"""A run's and a sweep's report in narrow and wide windows, with many steps and long names."""

import pytest
from conftest import runs_of
from layout import WIDTHS, assert_readable, resize

MODEL = "meta-llama/Llama-3.1-8B-Instruct"
STEPS = 700


def enlarge(data):
    data["title"] = f"{MODEL}_{'long_' * 12}"
    for number, arm in enumerate(data["arms"]):
        arm["name"] = f"Llama-3.1-8B-Instruct-stretch,optim.scaffolder_lr_scale=0.25,optim.lr=0.000{number + 1}"
    if data["table"]:
        for row, arm in zip(data["table"]["rows"], data["arms"], strict=True):
            row[:] = [arm["name"], *(["45.6 ± 12.3"] * (len(row) - 2)), ", ".join(["45.6"] * 10)]
    for run in runs_of(data):
        real = run["metrics"]
        run["metrics"] = [{**real[step % len(real)], "step": step + 1} for step in range(STEPS)]
        run["steps"] = STEPS
        run["settings"] += f"backbone = '{MODEL * 4}'"
        for result in (run["summary"]["heldout"][stage] for stage in ("after_warmup", "final")):
            result.update(accuracy=0.456, n=200, by_kind=dict.fromkeys(result["by_kind"], 0.456))
        for point in run["curve"]:
            point["generated_tokens"] *= 12_345
        for line in run["transcripts"]:
            line["kind"] = line["kind"] and line["kind"] + "_of_a_long_name" * 5


@pytest.mark.parametrize("folder", ["run", "sweep"])
def test_the_page_is_readable_as_the_window_changes(lab, report, folder):
    page = report(lab.edited(folder, enlarge))
    page.click("#settings summary")
    for width in WIDTHS:
        resize(page, width)
        assert_readable(page)


def test_a_run_chosen_in_a_narrow_window_is_readable_and_named_in_full(lab, report):
    page = report(lab.edited("sweep", enlarge))
    resize(page, 400)
    page.select_option("select[name=run]", index=3)
    resize(page, 400)
    assert_readable(page)
    assert page.input_value("select[name=run]") in page.locator("#run .note").first.inner_text()


def test_the_legend_picks_out_a_series_after_a_resize(report):
    page = report("sweep")
    resize(page, 400)
    page.locator("#heldout .legend li").last.focus()
    assert page.locator("#heldout .picked .point").count() == 2 * 3
