"""A duel's report.html in headless Chromium."""

import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import MARKUP, found
from layout import WIDTHS, assert_readable, resize

NAMES = ["ada", "<i id=planted>bo</i>", "cy"]
LONG_NAMES = [f"meta-llama/Llama-3.1-8B-Instruct-stretch-seed-{seed}" for seed in range(1, 7)]
SKILLS = {name: index % 3 for index, name in enumerate(NAMES + LONG_NAMES)}
TRICKS = r"$\text{<img src=pixel.png>}$ $\href{javascript:1}{x}$ $\hspace{900em}$"


def answer(problem):
    """They differ, or problems with so much text in common would count as repeats."""
    return 1000 + int(problem.split()[1]) % 997


def reply(model, asked):
    draw = zlib.crc32((model + asked).encode())
    if model == "referee":
        case = json.loads(asked)
        right = [str(c["number"]) for c in case["candidates"] if c["answer"] == str(answer(case["problem"]))]
        return f"{MARKUP}\nVerdict: {right[0]}"
    if asked.startswith("Puzzle"):
        return rf"\boxed{{{answer(asked) if draw % 4 <= SKILLS[model] else 2}}}"
    problem = rf"Puzzle {draw} {draw // 7} {draw // 11}: find $\frac{{x^2}}{{\sqrt{{2}}}}$. {MARKUP} {TRICKS}"
    return f"<problem>{problem} {draw // 13}</problem><solution>{draw}</solution><answer>{answer(problem)}</answer>"


class Players(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        message = {"content": reply(body["model"], body["messages"][-1]["content"])}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

    def log_message(self, *_):
        pass


def play(lab, folder, names, settings):
    """Returns each player's standing."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Players) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"base_url = 'http://127.0.0.1:{server.server_port}'\napi_key_env = ''\nconcurrency = 1\n"
        players = "".join(f"[[players]]\nname = '{name}'\nmodel = '{name}'\n{endpoint}" for name in names)
        (lab.path / f"{folder}.toml").write_text(f"{settings}\n{players}[verifier]\nmodel = 'referee'\n{endpoint}")
        lab.run(f"duel {folder}.toml --out {folder}")
        server.shutdown()
    (lab.path / folder / "report.html").unlink()
    lab.run(f"report {folder}")
    return json.loads((lab.path / folder / "leaderboard.json").read_text())["players"]


@pytest.fixture(scope="module")
def duel(lab):
    return play(lab, "duel", NAMES, "problems_per_author = 12")


@pytest.fixture(scope="module")
def long_names(lab):
    return play(lab, "long-names", LONG_NAMES, f"problems_per_author = 6\nanchor = '{LONG_NAMES[0]}'")


def rating_cell(page, player, column):
    row = page.locator("#leaderboard tbody tr", has_text=player)
    return row.locator(f"[data-label={column}]").inner_text().splitlines()


def test_the_ratings_sort_and_every_part_is_there(duel, report):
    page = report("duel")
    names = page.locator("#leaderboard tbody td:first-child")
    assert names.all_inner_texts() == sorted(duel, key=lambda name: duel[name]["rank"])
    for way in (-1, 1):
        page.get_by_role("button", name="Author").click()
        assert names.all_inner_texts() == sorted(duel, key=lambda name, way=way: way * duel[name]["author"])
    assert page.locator("#roles .plot circle").count() == 3
    assert [page.locator(f"#{grid} tbody tr").count() for grid in ("grid", "fields")] == [3, 6]
    assert "everyone solved" in page.inner_text("#summary")
    assert not any(word in page.locator("main").inner_html() for word in ["NaN", "undefined", "Infinity"])


def test_formulas_are_drawn_and_model_text_stays_text(lab, duel, report):
    page = report("duel")
    page.get_by_role("button", name="Show more").click()
    assert page.locator("article").count() == 12 * len(duel)
    above, below = (page.locator(f"mfrac > {part}").first.bounding_box() for part in ("msup", "msqrt"))
    assert above["y"] + above["height"] <= below["y"]
    assert lab.markup in page.locator("article").first.inner_text()
    assert page.locator("img, #planted, [href], mspace[width]").count() == 0
    assert page.title() == "duel"
    page.select_option("select[name=author]", "cy")
    assert page.locator("article").count() == 12


def test_ratings_and_shares_have_their_n(duel, report):
    page, standing = report("duel"), duel["ada"]
    attempts, problems = f"{standing['attempts']} attempts", f"{standing['valid_problems']} problems"
    assert rating_cell(page, "ada", "Solve")[-1] == attempts
    assert rating_cell(page, "ada", "Author")[-1] == problems
    assert f"ada {attempts}, {problems}" in page.inner_text("#roles .legend")
    totals = page.locator("#fields td:last-child small").all_inner_texts()
    assert sum(int(total.split(" of ")[1]) for total in totals) == sum(one["attempts"] for one in duel.values())
    assert "from 2 attempts" in page.locator("article").first.inner_text()


@pytest.mark.parametrize("figures", [["solve"], ["solve", "author"]])
def test_a_rating_without_an_interval_is_shown_without_a_range(lab, duel, report, figures):
    def fix(data):
        data["ratings"]["players"]["ada"].update({f"{figure}_interval": None for figure in figures})

    page = report(lab.edited("duel", fix))
    for figure in figures:
        rating, _basis = rating_cell(page, "ada", figure.title())
        assert int(rating) == pytest.approx(duel["ada"][figure], abs=0.5)
    point = page.locator("#roles .player", has_text="ada")
    assert point.locator("circle").count() == 1
    assert point.locator("line").count() == 2 - len(figures)


def test_showing_more_moves_the_focus_to_the_first_new_problem(duel, report):
    page = report("duel")
    page.get_by_role("button", name="Show more").press("Enter")
    assert page.locator("article").nth(20).evaluate("card => card === document.activeElement")


def test_the_problems_shown_survive_a_reload_and_a_nonsense_hash(duel, report):
    page = report("duel", "#author=nobody&page=-3&%")
    assert page.locator("article").count() == 20
    page.get_by_role("button", name="Show more").click()
    page.reload()
    assert page.locator("article").count() == 36
    page.select_option("select[name=author]", NAMES[1])
    page.reload()
    assert page.input_value("select[name=author]") == NAMES[1]
    assert found(page) == 12


def test_the_page_is_readable_as_the_window_changes(long_names, report):
    page = report("long-names")
    for width in WIDTHS:
        resize(page, width)
        assert_readable(page)


def test_long_names_are_told_apart(long_names, report):
    page = report("long-names")
    resize(page, 400)
    tags = page.locator("#roles .player text").all_text_contents()
    assert len(set(tags)) == len(long_names)
    for part in ("#grid", "#fields"):
        assert page.locator(f"{part} th").all_inner_texts()[1:-1] == tags
    names = page.locator("#leaderboard tbody td:first-child").all_inner_texts()
    assert sorted(names) == LONG_NAMES
    for part in ("#roles", "#grid", "#fields"):
        assert all(f"{tag} {name}" in page.inner_text(part) for tag, name in zip(tags, names, strict=True))
