"""Real runs of a tiny random model whose tokens are whole replies, and a browser to open their reports in."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tokenizers
import torch
import transformers
from playwright.sync_api import sync_playwright

STRETCH = Path(os.environ.get("STRETCH_BUILD_DIR", Path(__file__).parents[2] / "target" / "debug")) / "stretch"
MARKUP = "</script><!--<img src=pixel.png onerror=\"document.title='ran'\"><b id=planted>/*DATA*/ "
REPLIES = [f"Make it {most} at most.\n```lp\nmax: 2x; x <= {most};\n```\n" for most in (3, 4)] + [MARKUP]
PAGE_DATA = re.compile(r'(?<=<script type="application/json" id="data">).*?(?=</script>)', re.DOTALL)
SETTINGS = """
domain = "or"
backbone = "model"
contexts = "problems.jsonl"
device = "cpu"
stretch = { n = 4, m = 6, contexts_per_step = 2 }
optim.lr = 0.003
lora.rank = 4
warmup.steps = 0
sampling.max_new_tokens = 3
eval = { size = 7, during = 1 }
or.audit = false
"""


class Lab:
    markup = MARKUP.strip()

    def __init__(self, path):
        self.path = path

    def command(self, words):
        return {"args": [STRETCH, *words.split()], "cwd": self.path, "text": True}

    def run(self, words):
        done = subprocess.run(**self.command(words), capture_output=True, check=False)
        assert done.returncode == 0, done.stderr

    def lines(self, name):
        return [json.loads(line) for line in (self.path / name).read_text().splitlines()]

    def edited(self, folder, edit):
        """A new folder with a copy of a report whose data `edit` has changed, for states that are slow to reach."""
        page = (self.path / folder / "report.html").read_text()
        data = json.loads(PAGE_DATA.search(page)[0])
        edit(data)
        text = json.dumps(data).replace("<", "\\u003c")
        copy = Path(tempfile.mkdtemp(dir=self.path))
        (copy / "report.html").write_text(PAGE_DATA.sub(lambda _: text, page, count=1))
        return copy.name


def runs_of(data):
    return [run for arm in data["arms"] for run in arm["runs"]]


def found(page):
    """How many questions, or a duel's problems, pass the filters."""
    return int(page.get_by_role("status").inner_text().split()[0])


def save_model(folder):
    vocabulary = {word: number for number, word in enumerate(["<end>", "?", *REPLIES])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    core.pre_tokenizer, core.decoder = tokenizers.pre_tokenizers.Whitespace(), tokenizers.decoders.Fuse()
    template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=template)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=0, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Holds `run`, of six steps, and `sweep`, of two arms and two seeds."""
    lab = Lab(tmp_path_factory.mktemp("lab"))
    save_model(lab.path / "model")
    model = {"answer": 8, "program": "max: 2x; x <= 4;"}
    problems = [{"question": f"Sell {goods}.", **model} for goods in ("chairs", "lamps", MARKUP)]
    (lab.path / "problems.jsonl").write_text("\n".join(map(json.dumps, problems)))
    (lab.path / "tiny.toml").write_text(SETTINGS)
    lab.run("train --config tiny.toml --steps 6 --out run")
    lab.run("sweep tiny.toml --ablations full,static --seeds 1,2 --set steps=4 --out sweep")
    return lab


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def is_a_report(url):
    return urlsplit(url).path.endswith("/report.html")


@pytest.fixture
def report(lab, browser):
    """Opens a folder's report. The test fails if the page raises an error or asks for anything else."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: is_a_report(request.url) or faults.append(request.url))

    def open_report(folder, fragment=""):
        page.goto((lab.path / folder / "report.html").as_uri() + fragment)
        return page

    yield open_report
    page.close()
    assert faults == []
