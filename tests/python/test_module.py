import _thread
import json
import struct
import threading
import time
from pathlib import Path

import pytest
import stretch
from wandb.proto.wandb_internal_pb2 import Record

ROWS = [{"prompt": [{"role": "user", "content": "Go " * size}]} for size in range(1, 9)]


def length(completion_ids, **_):
    return [len(set(ids)) for ids in completion_ids]


def test_grpo_takes_closures_shows_progress_and_returns_the_run(tiny, capsys):
    bonus = 0.25
    rewards = [lambda completions, **_: [bonus] * len(completions), lambda completions, **_: [None] * len(completions)]
    run = stretch.grpo(ROWS[:6], rewards, eval_data=ROWS[6:], steps=3, stop_after=2, **tiny)
    assert [line["learner"]["rewards"] for line in run.metrics] == [{"lambda_": 0.25}] * 2
    assert "\rstep 2/3" in capsys.readouterr().err
    run = stretch.resume(run, progress=False)
    assert (run.summary["steps"], run.summary["heldout"]["final"]["score"], run.interrupted) == (3, 0.25, False)
    assert capsys.readouterr().err == ""
    scores = stretch.evaluate("grpo", ROWS, run=run, samples=2)
    assert (scores.summary["score"], len(scores.results)) == (0.25, 8)
    assert scores.summary["pass_at_k"] == {"1": None, "2": None}, "a reward of 0.25 says nothing of what is right"


def test_train_takes_settings_and_bad_ones_raise(tiny):
    run = stretch.train("math", steps=1, ablation="static", settings={"warmup.steps": 0, "eval.size": 2}, **tiny)
    assert (run.adapter / "adapter_config.json").exists()
    assert run.transcripts[0]["step"] == 1
    with pytest.raises(stretch.StretchError, match=r"did you mean `optim\.lr`") as raised:
        stretch.train("math", lr=1e-3, **tiny)
    assert raised.value.status == 2


def test_an_interrupt_leaves_a_run_that_resumes(tiny):
    def interrupt():
        while not stretch.Run(Path("run")).metrics:
            time.sleep(0.05)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    run = stretch.grpo(ROWS, length, steps=100_000, out="run", stretch={"patience": 100_000}, **tiny)
    assert run.interrupted
    assert len(run.metrics) == run.summary["steps"] > 0
    done = len(run.metrics)
    assert len(stretch.resume(run, stop_after=done + 1).metrics) == done + 1


def test_the_sandbox_works_outside_a_run():
    assert stretch.run_python("print(2 * int(input()))", stdin="21") == (True, "42\n", "")
    assert not stretch.run_python("1 / 0").ok


def records(log):
    """W&B's offline file is a LevelDB log: blocks of 32 KiB, in which a piece has a checksum, a length and a type."""
    place, record = 7, b""
    while place + 7 <= len(log):
        length, kind = struct.unpack_from("<HB", log, place + 4)
        record += log[place + 7 : place + 7 + length]
        place += 7 + length
        if -place % 32768 < 7:
            place += -place % 32768
        if kind in (1, 4):
            yield record
            record = b""


def logged_rows(file):
    for data in records(file.read_bytes()):
        items = Record.FromString(data).history.item
        if items:
            yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_each_step_once_in_one_run_across_a_resume(tiny, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = stretch.grpo(ROWS[:6], length, eval_data=ROWS[6:], steps=4, stop_after=2, wandb={"project": "p"}, **tiny)
    stretch.resume(run)
    files = sorted(run.path.glob("wandb/offline-run-*/run-*.wandb"))
    assert {file.name for file in files} == {f"run-{json.loads((run.path / 'wandb.json').read_text())['id']}.wandb"}
    rows = [row for file in files for row in logged_rows(file)]
    steps = [(row["step"], row["learner/rewards/length"]) for row in rows if "learner/reward" in row]
    assert steps == [(line["step"], line["learner"]["reward"]) for line in run.metrics]
    assert [row["step"] for row in rows if "heldout/score" in row] == [0, 1, 2, 3, 4]
