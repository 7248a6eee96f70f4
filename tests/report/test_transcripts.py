"""The transcripts' attempts, their place in the URL, and paging by keyboard."""

import pytest
from conftest import found, runs_of
from layout import resize
from playwright.sync_api import expect

FILTERS = ["step", "turn", "kind", "outcome", "attempts", "text"]


def attempts(lines):
    return [line for line in lines if line["role"] == "learner"]


def count_on_every_page(page, selector):
    count, next_page = page.locator(selector).count(), page.get_by_role("button", name="Next")
    while next_page.get_attribute("aria-disabled") == "false":
        next_page.click()
        count += page.locator(selector).count()
    return count


def view(page):
    values = [page.input_value(f"[name={name}]") for name in FILTERS]
    return values, page.get_by_role("status").inner_text(), page.locator("article").all_inner_texts()


def test_wrong_attempts_are_shown_alone(lab, report):
    rewards = [line["reward"] for line in attempts(lab.lines("run/transcripts.jsonl"))]
    wrong = sum(reward is not None and reward < 1 for reward in rewards)
    page = report("run")
    page.select_option("select[name=attempts]", "wrong")
    assert f"{wrong} wrong attempts" in page.get_by_role("status").inner_text()
    assert 0 < count_on_every_page(page, "article li:visible") == wrong < len(rewards)


def test_partial_credit_is_wrong_and_an_unscored_attempt_is_not(lab, report):
    def regrade(data):
        lines = attempts(runs_of(data)[0]["transcripts"])
        for line in lines:
            line["reward"] = 1
            line.pop("solved", None)
        lines[0].update(reward=None, text="not scored")
        lines[1].update(reward=0.5, text="half right")

    page = report(lab.edited("run", regrade), "#attempts=wrong")
    assert page.locator("article li pre").all_inner_texts() == ["half right"]
    page.fill("input[name=text]", "not scored")
    assert found(page) == 0


def test_replies_cut_off_at_the_token_limit_are_marked(lab, report):
    lines = lab.lines("run/transcripts.jsonl")
    page = report("run")
    assert 0 < count_on_every_page(page, ".cut-off") == sum(line["cut_off"] for line in lines) < len(lines)
    page.select_option("select[name=attempts]", "cut off")
    assert count_on_every_page(page, "article li:visible") == sum(line["cut_off"] for line in attempts(lines))


def test_an_older_run_claims_nothing_about_cut_off_replies(lab, report):
    def make_older(data):
        for line in runs_of(data)[0]["transcripts"]:
            del line["cut_off"]

    page = report(lab.edited("run", make_older), "#attempts=cut+off")
    assert found(page) > 0
    assert "cut off" not in page.text_content("select[name=attempts]")
    assert page.locator(".cut-off").count() == 0


def test_the_run_the_page_and_the_filters_survive_a_reload(report):
    page = report("sweep")
    page.select_option("select[name=run]", label="full, seed 2")
    page.get_by_role("button", name="Next").click()
    before = view(page)
    page.reload()
    assert page.input_value("select[name=run]") == "full, seed 2"
    assert view(page) == before
    assert "page 2" in page.get_by_role("status").inner_text()

    for name in FILTERS[:-1]:
        page.select_option(f"select[name={name}]", index=1)
    page.fill("input[name=text]", "a&b=c #50% + é")
    before = view(page)
    page.reload()
    assert view(page) == before


def test_another_run_keeps_the_filters_and_starts_at_its_first_page(report):
    page = report("sweep", "#run=full,+seed+1&text=valid&page=2")
    assert "page 2" in page.get_by_role("status").inner_text()
    page.select_option("select[name=run]", label="full, seed 2")
    assert page.input_value("input[name=text]") == "valid"
    assert "page 1" in page.get_by_role("status").inner_text()


def test_a_hash_typed_into_an_open_page_is_followed(report):
    report("sweep")
    page = report("sweep", "#run=static,+seed+2&step=3")
    expect(page.locator("select[name=run]")).to_have_value("static, seed 2")
    assert page.input_value("select[name=step]") == "3"


@pytest.mark.parametrize(
    "fragment",
    ["#%E0%A4%&&==#", "#run=9&step=x&attempts=constructor&__proto__=1&page=NaN", "#page=-1&kind=<b>", "#page=1.5"],
)
def test_a_nonsense_hash_shows_the_usual_view(report, fragment):
    page = report("sweep", fragment)
    shown = view(page)
    assert shown == view(report("sweep"))


def test_a_page_past_the_end_is_the_last_one(report):
    *_, shown, _, last = report("run", "#page=99999").get_by_role("status").inner_text().split()
    assert shown == last != "1"


def test_paging_keeps_the_keyboards_focus_up_to_either_end(report):
    page = report("run")
    pages = int(page.get_by_role("status").inner_text().split()[-1])
    for name, end in (("Next", pages), ("Previous", 1)):
        button = page.get_by_role("button", name=name)
        button.focus()
        for _ in range(pages + 1):
            page.keyboard.press("Enter")
        assert f"page {end} of" in page.get_by_role("status").inner_text()
        expect(button).to_be_focused()
        expect(button).to_be_in_viewport()


@pytest.mark.parametrize("width", [400, 1280])
def test_the_keyboards_focus_never_hides_under_the_paging_bar(report, width):
    page = report("run", "#attempts=wrong")
    resize(page, width)
    summaries = page.locator("article summary")
    assert summaries.count() > 3
    for index in range(1, summaries.count()):
        # The next stop is within the window, so the browser sees no need to scroll, but it is under the bar.
        summaries.nth(index).focus()
        summaries.nth(index - 1).evaluate("(summary) => scrollBy(0, summary.getBoundingClientRect().top - 5)")
        page.keyboard.press("Shift+Tab")
        expect(summaries.nth(index - 1)).to_be_focused()
        bar = page.locator("nav").bounding_box()
        assert summaries.nth(index - 1).bounding_box()["y"] >= bar["y"] + bar["height"]


@pytest.mark.parametrize(("success", "solved"), [(0.5, ["said so", "older"]), (2, ["said so"]), (None, ["said so"])])
def test_solved_is_what_the_line_says_or_else_the_runs_threshold(lab, report, success, solved):
    def regrade(data):
        run = runs_of(data)[0]
        run["success"] = success
        lines = attempts(run["transcripts"])
        for line in lines:
            line.update(reward=9, solved=False)
        lines[0].update(reward=0, solved=True, text="said so")
        lines[1].update(reward=1, text="older")
        del lines[1]["solved"]

    page = report(lab.edited("run", regrade), "#attempts=solved")
    assert page.locator("article li pre").all_inner_texts() == solved
