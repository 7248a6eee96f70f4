"""Text to SQL: a query is right if it gives the reference's rows. `python sql.py` trains on it."""

import contextlib
import random
import sqlite3
from typing import Any

SCHEMA = "CREATE TABLE staff (name, age, pay)"
MAX_INSTRUCTIONS = 100_000
Chat = list[dict[str, str]]


def may_read(action: int, *_: Any) -> int:
    return sqlite3.SQLITE_OK if action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ) else sqlite3.SQLITE_DENY


def rows_of(query: str) -> list[str] | None:
    """From a fresh database. A model's query may only read, call no function, and not run for long."""
    source = random.Random(0)
    staff = [(f"n{number}", source.randrange(100), source.randrange(100)) for number in range(500)]
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(SCHEMA)
        database.executemany("INSERT INTO staff VALUES (?, ?, ?)", staff)
        database.set_authorizer(may_read)
        database.set_progress_handler(lambda: 1, MAX_INSTRUCTIONS)
        try:
            return sorted(map(repr, database.execute(query)))
        except (sqlite3.Error, sqlite3.Warning, ValueError):
            return None


def query_in(chat: Chat) -> str:
    """The reply was begun with SELECT."""
    return "SELECT" + chat[0]["content"].split(";")[0].split("\n")[0]


def runs(completions: list[Chat], **_: Any) -> list[float]:
    return [float(rows_of(query_in(chat)) is not None) for chat in completions]


def same_rows(completions: list[Chat], sql: list[str], **_: Any) -> list[float]:
    return [float(rows_of(query_in(chat)) == rows_of(truth)) for chat, truth in zip(completions, sql, strict=True)]


def rows(limits: range) -> list[dict[str, Any]]:
    def row(column: str, word: str, sign: str, limit: int) -> dict[str, Any]:
        prompt = [
            {"role": "system", "content": SCHEMA},
            {"role": "user", "content": f"Get the name of staff with {column} {word} {limit}."},
            {"role": "assistant", "content": "SELECT"},
        ]
        return {"prompt": prompt, "sql": f"SELECT name FROM staff WHERE {column} {sign} {limit}"}

    comparisons = [("above", ">"), ("below", "<")]
    return [
        row(column, *comparison, limit) for limit in limits for column in ("age", "pay") for comparison in comparisons
    ]


if __name__ == "__main__":
    import stretch

    run = stretch.grpo(
        rows(range(21, 80, 2)),
        [same_rows, runs],
        eval_data=rows(range(20, 80, 6)),
        steps=10,
        settings={
            "grpo.weights": [1.0, 0.2],
            "sampling.max_new_tokens": 14,
            "optim.lr": 5e-4,
            "eval.during": 0,
            "reward.success": "same_rows",
        },
    )
    print({when: run.summary["heldout"][when]["accuracy"] for when in ("base", "final")})
