"""The tests run the installed package, on a tiny model that was stored with the fixtures."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny():
    backbone = Path(__file__).resolve().parents[1] / "fixtures/format-1/model"
    return {"backbone": backbone, "device": "cpu", "sampling": {"max_new_tokens": 3}}
