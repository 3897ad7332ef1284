"""Holds a conversation with a model in transformers. Usage: converse.py FOLDER MESSAGE..."""

import sys

from transformers import pipeline


def main() -> None:
    folder, *questions = sys.argv[1:]
    chat = pipeline("text-generation", folder, device="cpu")
    messages: list[dict[str, str]] = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        messages = chat(messages, max_new_tokens=40, do_sample=False)[0]["generated_text"]
        print(f"user: {question}\nassistant: {messages[-1]['content']}")


if __name__ == "__main__":
    main()
