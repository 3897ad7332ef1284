#!/usr/bin/env python3
"""Writes tasks of the LM Evaluation Harness as the files of `megalith eval --tasks`.

The harness builds the prompts itself, with any few-shot examples, so the items are those that it
would score. It needs `pip install lm_eval`, and downloads the data sets.
"""

import argparse
import itertools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Item = dict[str, Any]
FEWSHOT_SEED = 1234  # The harness's default.


class UnsupportedError(Exception):
    """A task whose scores Megalith would not reproduce."""


def with_delimiter(item: Item, delimiter: str) -> Item:
    return item if delimiter == " " else item | {"delimiter": delimiter}


def right_choices(task: Any, doc: Any, choices: int, requests: int) -> list[int]:
    """Asks the task's own metric what it makes of each choice being the likeliest."""
    answers = []
    for choice in range(choices):
        results = [(0.0 if index == choice else -1.0, False) for index in range(requests)]
        metrics = task.process_results(doc, results)
        score = metrics.get("acc", metrics.get("acc_norm"))
        if score not in (0, 1):
            raise UnsupportedError("its metric is not the accuracy of the likeliest choice")
        answers += [choice] * int(score)
    return answers


def choice_item(task: Any, doc: Any, pairs: list[tuple[str, str]]) -> Item:
    delimiter, count = task.config.target_delimiter, len(task.doc_to_choice(doc))
    contexts = [context for context, _ in pairs[:count]]
    endings = [ending.removeprefix(delimiter) for _, ending in pairs[:count]]
    answers = right_choices(task, doc, count, len(pairs))
    item: Item = {"context": contexts[0], "choices": endings}
    if task.multiple_input:
        item = {"contexts": contexts, "target": endings[0]}
    return with_delimiter(
        item | {"answer": answers[0] if len(answers) == 1 else answers}, delimiter
    )


def last_word_item(task: Any, context: str, target: str) -> Item:
    if task.config.process_results:
        raise UnsupportedError("it has a metric of its own")
    delimiter = " " if target.startswith(" ") else ""
    return with_delimiter({"context": context, "target": target.removeprefix(delimiter)}, delimiter)


def text_item(task: Any, doc: Any, text: str) -> Item:
    """WikiText, for one, counts the bytes and words that a text had before it was cleaned."""
    item: Item = {"text": text}
    if not task.config.process_results:
        return item
    metrics = task.process_results(doc, [-1.0])
    names = {"word_perplexity": "words", "byte_perplexity": "bytes", "bits_per_byte": "bytes"}
    if not metrics.keys() & names.keys():
        raise UnsupportedError("it has a metric of its own")
    return item | {key: metrics[name][1] for name, key in names.items() if name in metrics}


def items_of(task: Any, num_fewshot: int | None, limit: int | None) -> Iterator[Item]:
    kind = task.OUTPUT_TYPE
    if kind not in ("multiple_choice", "loglikelihood", "loglikelihood_rolling"):
        raise UnsupportedError(f"its output type is {kind}")
    # As in the harness, a task that asks for no examples gets none.
    own = task.get_config("num_fewshot")
    task.set_config("num_fewshot", (own or 0) if num_fewshot is None or own == 0 else num_fewshot)
    task.set_fewshot_seed(FEWSHOT_SEED)
    task.build_all_requests(limit=limit)
    for _, group in itertools.groupby(task.instances, lambda request: request.doc_id):
        requests = list(group)
        doc, arguments = requests[0].doc, [request.args for request in requests]
        if kind == "multiple_choice":
            yield choice_item(task, doc, arguments)
        elif kind == "loglikelihood":
            yield last_word_item(task, *arguments[0])
        else:
            yield text_item(task, doc, *arguments[0])


def export(arguments: argparse.Namespace) -> None:
    from lm_eval.tasks import TaskManager

    # Indexing the harness's own tasks takes seconds.
    own_files = all(Path(name).is_file() for name in arguments.tasks)
    manager = TaskManager(include_path=arguments.include_path, include_defaults=not own_files)
    for name in arguments.tasks:
        if not Path(name).is_file() and name not in manager.all_tasks:
            raise UnsupportedError(f"there is no task {name}; `lm_eval ls tasks` lists them")
    texts = {}
    for name, task in manager.load(arguments.tasks)["tasks"].items():
        path = arguments.output / f"{name}.jsonl"
        if path.exists() and not arguments.overwrite:
            raise FileExistsError(f"{path} exists; --overwrite replaces it")
        try:
            items = list(items_of(task, arguments.num_fewshot, arguments.limit))
        except UnsupportedError as error:
            raise UnsupportedError(f"the task {name} cannot be exported: {error}") from None
        texts[path] = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)

    arguments.output.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        print(path)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", help="names of tasks or groups, or YAML files")
    parser.add_argument("--output", type=Path, required=True, help="a folder for <task>.jsonl")
    parser.add_argument("--include-path", help="a folder with more tasks")
    parser.add_argument("--num-fewshot", type=int, help="examples before each item")
    parser.add_argument("--limit", type=int, help="takes only the first so many items")
    parser.add_argument("--overwrite", action="store_true", help="replaces existing files")
    try:
        export(parser.parse_args(argv))
    except (UnsupportedError, OSError, ImportError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
