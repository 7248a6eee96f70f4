"""Reports of plain GRPO, which say only what applies to the user's rewards."""

import json
import re

import pytest
from conftest import found, runs_of
from layout import WIDTHS, assert_readable, resize

REWARDS = """
def three(completions, **_): return [int('3' in chat[0]['content']) for chat in completions]
def brief(completions, **_): return [1 - len(chat[0]['content']) / 20 for chat in completions]
"""
SWEEP = """
ablations = ["slow", "fast"]
seeds = [1, 2]
domain = "grpo"
backbone = "model"
device = "cpu"
contexts = "rows.jsonl"
steps = 2
sampling.max_new_tokens = 1
grpo = { eval_data = "heldout.jsonl", reward = "rewards.py:three,brief" }
arms.slow.optim.lr = 0.001
arms.fast.optim.lr = 0.1
"""
OF_SELF_PLAY = re.compile(r"scaffolder|learner|target|warm.?up|invalid|valid q|\bNaN\b|undefined", re.IGNORECASE)
OF_ACCURACY = re.compile(r"accuracy|solve|wrong|success rate|\bp\b", re.IGNORECASE)


@pytest.fixture(scope="module", autouse=True)
def plain_runs(lab):
    """`two-rewards` and `plain-sweep` have no accuracy, `one-reward` has one, and `no-heldout` has no evaluation."""
    for name, lengths in (("rows", range(4)), ("heldout", range(4, 16))):
        rows = [{"prompt": [{"role": "user", "content": "Go" + " on" * words}]} for words in lengths]
        (lab.path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (lab.path / "rewards.py").write_text(REWARDS)
    (lab.path / "plain.toml").write_text(SWEEP)
    grpo = "grpo --data rows.jsonl --backbone model --device cpu --steps 2 --set sampling.max_new_tokens=1"
    lab.run(f"{grpo} --eval-data heldout.jsonl --reward rewards.py:three,brief --out two-rewards")
    lab.run(f"{grpo} --eval-data heldout.jsonl --reward rewards.py:three --out one-reward")
    lab.run(f"{grpo} --reward rewards.py:three,brief --out no-heldout")
    lab.run("sweep plain.toml --out plain-sweep")


def own_words(page):
    """With the charts' labels and the filters' choices, but without what is quoted from the run."""
    page.evaluate("document.querySelectorAll('pre').forEach((quote) => quote.remove())")
    return " ".join(page.locator("main :not(:has(*)), header").all_text_contents())


def reward_rows(page):
    return [row.locator("td").all_inner_texts() for row in page.locator("#reward-means tbody tr").all()]


@pytest.mark.parametrize("folder", ["two-rewards", "one-reward", "no-heldout", "plain-sweep"])
def test_nothing_of_self_play_is_shown_and_the_page_is_readable(report, folder):
    page = report(folder)
    for width in WIDTHS:
        resize(page, width)
        assert_readable(page)
    assert OF_SELF_PLAY.findall(page.text_content("#settings") + own_words(page)) == []
    assert page.locator(".empty").count() == 0
    assert page.locator(".charts > *").first.get_attribute("id") == "rewards"


def test_the_page_leads_with_each_rewards_heldout_mean(lab, report):
    heldout = json.loads((lab.path / "two-rewards/summary.json").read_text())["heldout"]
    stages = [heldout["after_warmup"], heldout["final"]]
    page = report("two-rewards")
    assert page.locator("h1 + *").get_attribute("id") == "reward-means"
    means = {name: [stage["rewards"][name] for stage in stages] for name in ("brief", "three")}
    means["total reward"] = [stage["score"] for stage in stages]
    assert [row[0] for row in reward_rows(page)] == list(means)
    for name, before, after, _ in reward_rows(page):
        assert [float(before), float(after)] == pytest.approx(means[name], abs=0.0006)


@pytest.mark.parametrize("folder", ["two-rewards", "no-heldout", "plain-sweep"])
def test_without_an_accuracy_nothing_is_called_solved(report, folder):
    page = report(folder)
    # A sweep's note says why it has no accuracy.
    page.evaluate("document.querySelector('#results > .note')?.remove()")
    assert OF_ACCURACY.findall(own_words(page)) == []


def test_without_an_accuracy_prompts_are_filtered_by_whether_their_rewards_differ(lab, report):
    groups = {}
    for line in lab.lines("two-rewards/transcripts.jsonl"):
        if line["role"] == "learner":
            groups.setdefault((line["step"], line["context"]), set()).add(line["reward"])
    page = report("two-rewards", "#outcome=rewards+differ")
    assert found(page) == sum(len(rewards) > 1 for rewards in groups.values()) > 0


def test_one_reward_of_0_or_1_has_an_accuracy_and_solved_attempts(lab, report):
    page = report("one-reward", "#attempts=solved")
    assert [row[0] for row in reward_rows(page)] == ["three", "accuracy"]
    solved = sum(line["reward"] == 1 for line in lab.lines("one-reward/transcripts.jsonl"))
    assert 0 < solved < 64
    assert f"{solved} solved attempt" in page.get_by_role("status").inner_text()


def test_a_run_without_heldout_rows_says_how_to_get_some(report):
    assert "--eval-data" in report("no-heldout").inner_text("#not-evaluated")


def test_a_run_that_is_going_shows_its_latest_means_and_names_stay_text(lab, report):
    def interrupt(data):
        point = {"generated_tokens": 9, "accuracy": None, "n": 12}
        means = {0: -2.5, 3: 7, 6: -0.0004}
        curve = [{**point, "step": step, "score": mean, "rewards": {lab.markup: mean}} for step, mean in means.items()]
        runs_of(data)[0].update(state="unfinished", curve=curve)

    page = report(lab.edited("two-rewards", interrupt))
    assert page.locator("#reward-means th").all_inner_texts() == ["Reward", "Before", "At step 6", "Change"]
    assert reward_rows(page) == [[lab.markup, "-2.500", "-4.0e-4", "+2.500"]]


def test_a_sweep_compares_its_arms_on_their_rewards(report):
    page = report("plain-sweep")
    assert page.locator("#reward-means th").all_inner_texts() == ["Arm", "brief", "three", "total reward"]
    assert page.locator("#seeds .point").count() == 4
    assert "%" not in page.inner_text("#seeds") + page.inner_text("#heldout")


def test_the_function_that_is_named_decides_what_is_solved(lab, report):
    data = "--data rows.jsonl --eval-data heldout.jsonl --reward rewards.py:three,brief --set reward.success=three"
    lab.run(f"grpo {data} --backbone model --device cpu --steps 2 --set sampling.max_new_tokens=1 --out named")
    page = report("named", "#attempts=solved")
    assert [row[0] for row in reward_rows(page)] == ["brief", "three", "total reward", "accuracy"]
    solved = [line for line in lab.lines("named/transcripts.jsonl") if line.get("rewards", {}).get("three") == 1]
    assert max(line["reward"] for line in solved) < 1
    assert f"{len(solved)} solved attempt" in page.get_by_role("status").inner_text()


def test_an_attempt_with_a_prompt_of_its_own_shows_it(lab, report):
    def add_puzzle(data):
        runs_of(data)[0]["transcripts"][1].update(question="Open locker 7.", text="Opened.")

    page = report(lab.edited("two-rewards", add_puzzle), "#text=locker")
    assert page.locator("article li").first.locator("pre").all_inner_texts() == ["Open locker 7.", "Opened."]
