"""Tools with state: the model must open the right locker, and say what is in it. `python lockers.py` trains on it."""

import random
from typing import Any

THINGS = ["hat", "key", "map", "pen", "cup", "book"]
LOCKERS = range(1, 10)
# A 135M model writes no call by itself, so its reply is begun for it. A larger one needs no such message.
BEGUN = {"role": "assistant", "content": '<tool_call>{"name": "open", "arguments": {"number":'}


class Lockers:
    """Each episode has its own instance. Its public methods are the tools."""

    def reset(self, contents: list[str], **_: Any) -> None:
        self.contents = contents
        self.opened: list[int] = []

    def open(self, number: int) -> str:
        """Opens a locker."""
        if number not in LOCKERS:
            raise ValueError("there is no such locker")
        self.opened.append(number)
        return f"It holds a {self.contents[number - 1]}."


def opens_it(environments: list[Lockers], locker: list[int], **_: Any) -> list[float]:
    return [float(lockers.opened == [number]) for lockers, number in zip(environments, locker, strict=True)]


def names_it(completions: list[Any], contents: list[list[str]], locker: list[int], **_: Any) -> list[float]:
    """A reply that names several things has not answered."""
    named = [
        [thing for thing in THINGS if thing in chat[-1]["content"].replace(".", " ").split()] for chat in completions
    ]
    return [float(said == [held[number - 1]]) for said, held, number in zip(named, contents, locker, strict=True)]


def row(seed: int) -> dict[str, Any]:
    source = random.Random(seed)
    locker = source.choice(LOCKERS)
    prompt = [{"role": "user", "content": f"What is in locker {locker}?"}, BEGUN]
    return {"prompt": prompt, "locker": locker, "contents": source.choices(THINGS, k=len(LOCKERS))}


if __name__ == "__main__":
    import stretch

    run = stretch.grpo(
        map(row, range(200)),
        [opens_it, names_it],
        environment=Lockers,
        eval_data=map(row, range(200, 232)),
        steps=12,
        stretch={"contexts_per_step": 2},
        settings={
            "sampling.max_new_tokens": 16,
            "custom.max_turns": 2,
            "optim.lr": 5e-4,
            "eval.during": 0,
            "reward.success": 2,
        },
    )
    print({when: run.summary["heldout"][when]["accuracy"] for when in ("base", "final")})
