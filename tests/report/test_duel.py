"""A duel's report.html in headless Chromium."""

import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import MARKUP

NAMES = ["ada", "<i id=planted>bo</i>", "cy"]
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
        return rf"\boxed{{{answer(asked) if draw % 4 <= NAMES.index(model) else 2}}}"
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


@pytest.fixture(scope="module")
def duel(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), Players) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"base_url = 'http://127.0.0.1:{server.server_port}'\napi_key_env = ''\nconcurrency = 1\n"
        players = "".join(f"[[players]]\nname = '{name}'\nmodel = '{name}'\n{endpoint}" for name in NAMES)
        (lab.path / "duel.toml").write_text(
            f"problems_per_author = 12\n{players}[verifier]\nmodel = 'referee'\n{endpoint}"
        )
        lab.run("duel duel.toml --out duel")
        server.shutdown()
    (lab.path / "duel" / "report.html").unlink()
    lab.run("report duel")
    return json.loads((lab.path / "duel" / "leaderboard.json").read_text())["players"]


def test_the_ratings_sort_and_every_part_is_there(duel, report):
    page = report("duel")
    names = page.locator("#leaderboard tbody td:first-child")
    assert names.all_inner_texts() == sorted(duel, key=lambda name: duel[name]["rank"])
    for way in (-1, 1):
        page.get_by_role("button", name="Author").click()
        assert names.all_inner_texts() == sorted(duel, key=lambda name, way=way: way * duel[name]["author"])
    assert page.locator("#roles circle").count() == 3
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
