"""A dialogue for stretch: the Learner must ask for a fact that it lacks, and then report it."""

import re

Chat = list[dict[str, str]]
Question = dict[str, str]

PEOPLE = ["baker", "pilot", "nurse", "farmer", "judge", "tailor", "singer", "miner"]
OTHER_PEOPLE = ["doctor", "sailor", "painter", "teacher", "driver"]
OTHER_NAMES = ["Biscuit", "Pepper", "Mango", "Shadow", "Ziggy", "Olive", "Rocket", "Maple", "Nugget", "Comet"]


def contexts() -> list[str]:
    return PEOPLE


def scaffolder_prompt(context: str) -> Chat:
    return [
        {"role": "user", "content": f"Think of a name for the {context}'s dog."},
        {"role": "assistant", "content": "The dog is called"},
    ]


def validate(context: str, text: str) -> Question | None:
    name = re.match(r"\W*([A-Z][a-z]{2,11})\b", text)
    return {"owner": context, "name": name[1]} if name and name[1] not in OTHER_NAMES else None


def learner_prompt(question: Question) -> Chat:
    request = f"Ask me what the {question['owner']}'s dog is called. When I have told you, say its name."
    return [{"role": "user", "content": request}]


def respond(question: Question, messages: Chat) -> str | float:
    """Text goes on with the dialogue, and a score ends it. `messages` is the whole chat so far."""
    said = [message["content"] for message in messages if message["role"] == "assistant"]
    if len(said) == 1:
        return f"It is called {question['name']}." if "?" in said[0] else 0.0
    return 1.0 if question["name"] in said[1] else 0.3


def heldout() -> list[Question]:
    return [{"owner": owner, "name": name} for owner in OTHER_PEOPLE for name in OTHER_NAMES]
