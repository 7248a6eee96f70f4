"""report.html in headless Chromium, and the event files in TensorBoard's own reader."""

import json
import subprocess

import pytest
from conftest import found, runs_of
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
    assert "band runs from the lowest seed" in page.locator("#heldout").inner_text()
    page.select_option("select[name=run]", label="static, seed 2")
    assert found(page) == sum(
        line["role"] == "scaffolder" for line in lab.lines("sweep/static/seed-2/transcripts.jsonl")
    )


def test_no_alarms_is_said_only_of_runs_that_were_checked(lab, report):
    page = report("sweep")
    assert (
        page.inner_text("#alarms .checks") == "Too few steps to check for alarms in 4 of 4 runs: a check needs 5 steps."
    )
    assert "a check needs 5 steps, and this run has 4." in page.inner_text("#run .checks")
    assert "No alarms" not in page.inner_text("main")

    def lengthen_the_first(data):
        runs_of(data)[0]["steps"] = 5

    page = report(lab.edited("sweep", lengthen_the_first))
    assert "in 3 of 4 runs" in page.inner_text("#alarms")
    assert "No alarms in the other 1 run." in page.inner_text("#alarms")
    assert page.inner_text("#run .checks") == "No alarms."


def test_an_alarm_does_not_hide_that_other_runs_were_not_checked(lab, report):
    def alarm_in_the_first(data):
        runs_of(data)[0].update(steps=5, alarms=[{"step": 5, "name": "too hard", "message": "Never solved."}])

    text = report(lab.edited("sweep", alarm_in_the_first)).inner_text("#alarms")
    assert "too hard" in text
    assert "in 3 of 4 runs" in text
    assert "No alarms" not in text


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


def test_plain_grpo_leads_with_its_rewards_and_shows_no_scaffolder(lab, report):
    rows = [{"prompt": [{"role": "user", "content": "Go" + " on" * words}]} for words in range(4)]
    (lab.path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (lab.path / "rewards.py").write_text(
        "def three(completions, **_): return [int('3' in chat[0]['content']) for chat in completions]\n"
        "def one(completions, **_): return [1] * len(completions)\n"
    )
    data = "--data rows.jsonl --eval-data rows.jsonl --reward rewards.py:three,one"
    lab.run(f"grpo {data} --backbone model --device cpu --steps 2 --set sampling.max_new_tokens=1 --out plain")
    page = report("plain")
    assert page.locator(".charts > *").first.get_attribute("id") == "rewards"
    shown = page.locator("main").inner_text()
    assert not any(word in shown for word in ["Scaffolder", "target", "warm-up", "valid q", "NaN", "undefined"])
    assert found(page) == 8

    # Every attempt earns at least 1, and only 2 counts as solved.
    solved = sum(line["reward"] == 2 for line in lab.lines("plain/transcripts.jsonl"))
    page.select_option("select[name=attempts]", label="solved")
    assert 0 < solved < 64
    assert f"{solved} solved attempt" in page.get_by_role("status").inner_text()
