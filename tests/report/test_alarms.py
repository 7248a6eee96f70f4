"""What a report says of alarms, and of runs that were too short to have any."""

import pytest
from conftest import runs_of


def episode(name, step, until, message="Try this."):
    return {"name": name, "step": step, "until": until, "message": message}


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
        runs_of(data)[0].update(steps=5, alarms=[episode("too hard", 5, None)])

    text = report(lab.edited("sweep", alarm_in_the_first)).inner_text("#alarms")
    assert "too hard" in text
    assert "in 3 of 4 runs" in text
    assert "No alarms" not in text


@pytest.mark.parametrize(("state", "holding"), [("finished", "held to the end"), ("unfinished", "still holds")])
def test_an_alarm_shows_each_episode_and_whether_it_ended(lab, report, state, holding):
    episodes = [
        episode("token limit", 5, 7, lab.markup),
        episode("too hard", 6, 9, "First."),
        episode("too hard", 20, None, "Second."),
    ]
    page = report(lab.edited("run", lambda data: runs_of(data)[0].update(state=state, alarms=episodes)))
    assert page.locator(".alarm > *").all_inner_texts() == [
        f"too hard: {holding}",
        "From step 6 until 9: First.",
        "From step 20 on: Second.",
        "token limit: ended",
        f"From step 5 until 7: {lab.markup}",
    ]


def test_a_long_list_of_alarms_says_how_many_it_has(lab, report):
    def alarm_in_every_run(data):
        for run in runs_of(data):
            run["alarms"] = [episode("too hard", 5, None), episode("collapse", 5, 6), episode("collapse", 8, 9)]

    page = report(lab.edited("sweep", alarm_in_every_run))
    assert page.locator("#alarms .note").first.inner_text() == "8 alarms, of which 4 ended."
