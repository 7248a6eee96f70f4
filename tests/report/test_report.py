"""report.html in headless Chromium, and the event files in TensorBoard's own reader."""

import json
import subprocess

import pytest
from conftest import found
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

FIGURES = ["heldout", "spread", "valid", "kinds", "lengths", "entropy", "gap", "time"]


def questions(lab):
    return [line for line in lab.lines("run/transcripts.jsonl") if line["role"] == "scaffolder"]


@pytest.mark.parametrize("folder", ["run", "sweep"])
def test_every_figure_is_drawn(report, folder):
    page = report(folder)
    for figure in FIGURES:
        assert page.locator(f"#{figure} svg").first.bounding_box()["height"] > 100, figure
    assert not any(word in page.locator("main").inner_html() for word in ["NaN", "undefined", "Infinity"])


def test_model_text_stays_text(lab, report):
    page = report("run")
    page.fill("input[name=text]", "onerror")
    assert lab.markup in page.locator("article").first.inner_text()
    assert page.locator("img, #planted").count() == 0
    assert page.title() == "run"


def test_transcripts_are_filtered_and_paged(lab, report):
    page, every = report("run"), questions(lab)
    assert found(page) == len(every)
    page.get_by_role("button", name="Next").click()
    assert "page 2" in page.get_by_role("status").inner_text()
    page.select_option("select[name=step]", label="2")
    in_step = [line for line in every if line["step"] == 2]
    assert found(page) == len(in_step)
    page.select_option("select[name=outcome]", label="invalid")
    invalid = sum(line["reason"].startswith("invalid") for line in in_step)
    assert 0 < found(page) == invalid == page.locator("article").count() < len(in_step)


def test_a_sweep_shows_its_table_and_each_of_its_runs(lab, report):
    page = report("sweep")
    for row in (lab.path / "sweep/results.md").read_text().splitlines()[2:4]:
        arm, *cells = [cell.strip() for cell in row.split("|")[1:-1]]
        assert page.locator("#results tr", has_text=arm).locator("th, td").all_inner_texts() == [arm, *cells]
    page.select_option("select[name=run]", label="static, seed 2")
    assert found(page) == sum(
        line["role"] == "scaffolder" for line in lab.lines("sweep/static/seed-2/transcripts.jsonl")
    )


def test_heldout_accuracies_have_their_n(lab, report):
    heldout = json.loads((lab.path / "run/summary.json").read_text())["heldout"]
    before, after = heldout["after_warmup"]["n"], heldout["final"]["n"]
    page = report("run")
    assert f"(n = {after}, 1 finished seed)" in page.inner_text("#heldout .legend")
    assert f"n = {before} → {after}" in page.inner_text("#by-kind tbody")


def test_seeds_that_differ_in_n_show_its_range(lab, report):
    def vary(data):
        for run, n in zip(data["arms"][0]["runs"], (200, 198), strict=True):
            run["summary"]["heldout"]["final"]["n"] = run["curve"][-1]["n"] = n

    page = report(lab.edited("sweep", vary))
    for part in ("#heldout .legend", "#by-kind tbody"):
        assert "198\N{EN DASH}200" in page.inner_text(part)


def test_a_report_can_be_made_while_the_run_is_going(lab, report):
    words = "train --config tiny.toml --steps 100000 --set stretch.patience=100000 --out going"
    with subprocess.Popen(**lab.command(words), stderr=subprocess.PIPE) as run:
        try:
            assert any(line.startswith("step 3/") for line in run.stderr)
            lab.run("report going")
            assert run.poll() is None
        finally:
            run.kill()
    assert found(report("going")) > 0


def test_tensorboard_reads_the_same_figures_once_after_a_resume(lab):
    lab.run("train --config tiny.toml --steps 6 --stop-after 2 --out resumed")
    lab.run("train --resume resumed")
    events = EventAccumulator(str(lab.path / "resumed/tensorboard")).Reload()
    rewards = events.Scalars("learner/reward")
    assert [event.step for event in rewards] == [1, 2, 3, 4, 5, 6]
    logged = [line["learner"]["reward"] for line in lab.lines("resumed/metrics.jsonl")]
    assert [event.value for event in rewards] == pytest.approx(logged)
    heldout = events.Scalars("heldout/accuracy")
    assert [event.step for event in heldout] == [0, 3, 6]
    summary = json.loads((lab.path / "resumed/summary.json").read_text())
    assert heldout[-1].value == pytest.approx(summary["heldout"]["final"]["accuracy"])
