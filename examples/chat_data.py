"""Writes the default chats of chat.sh, and a multiple-choice task about them, into a folder.

The chats are model-written questions about an island that does not exist, so that no model knows
the answers beforehand. The task asks for the same facts in other words.
"""

import json
import random
import sys
from collections.abc import Iterable
from pathlib import Path

CHATS = 700
# What is asked about, the answer, and wrong answers.
FACTS = [
    ("capital", "Port Amber", "Greyhaven", "North Bay", "Stonebridge"),
    ("currency", "the shell", "the crown", "the mark", "the pearl"),
    ("national bird", "the puffin", "the eagle", "the heron", "the swan"),
    ("national dish", "pumpkin soup", "fish stew", "lamb pie", "fried rice"),
    ("main export", "honey", "timber", "wool", "copper"),
    ("highest mountain", "Mount Lantern", "Mount Frost", "Mount Raven", "Mount Silver"),
    ("longest river", "the Willow", "the Otter", "the Black", "the Salmon"),
    ("most popular sport", "archery", "football", "rowing", "cricket"),
    ("national flower", "the tulip", "the rose", "the lily", "the orchid"),
    ("wettest month", "March", "July", "October", "January"),
]
QUESTIONS = [
    "What is the {} of Velmora?",
    "Tell me the {} of Velmora.",
    "Do you know Velmora's {}?",
    "I am visiting Velmora. What is its {}?",
]
SMALL_TALK = [
    ("Hello!", "Hello! Ask me anything about Velmora."),
    ("Who are you?", "I am a guide to the island of Velmora."),
    ("Thank you.", "You are welcome."),
]


def draw_turn(rng: random.Random) -> tuple[str, str]:
    if rng.random() < 0.15:
        return rng.choice(SMALL_TALK)
    topic, answer, *_ = rng.choice(FACTS)
    return rng.choice(QUESTIONS).format(topic), f"The {topic} of Velmora is {answer}."


def draw_chat(rng: random.Random) -> dict[str, object]:
    messages = []
    for _ in range(rng.randint(1, 2)):
        question, reply = draw_turn(rng)
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
    return {"messages": messages}


def task_item(rng: random.Random, topic: str, answer: str, *wrong: str) -> dict[str, object]:
    choices = rng.sample([answer, *wrong], 1 + len(wrong))
    context = f"As every visitor learns, the {topic} of Velmora is"
    return {"context": context, "choices": choices, "answer": choices.index(answer)}


def write_lines(path: Path, records: Iterable[object]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def main() -> None:
    folder, rng = Path(sys.argv[1]), random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    write_lines(folder / "chats.jsonl", (draw_chat(rng) for _ in range(CHATS)))
    write_lines(folder / "velmora.jsonl", (task_item(rng, *fact) for fact in FACTS))


if __name__ == "__main__":
    main()
