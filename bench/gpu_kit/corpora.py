"""Token files for the parts, each made by `megalith preprocess` in the task's folder."""

import json
import random
import re
import string
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from shapes import Shape

from .machine import FORTUNES
from .task import Task


def fortune_files(task: Task) -> list[Path]:
    return sorted(FORTUNES.iterdir()) if task.gpu else [FORTUNES / "science"]


def preprocess(task: Task, name: str, texts: Iterable[str], *flags: object) -> Path:
    source = task.folder / f"{name}.jsonl"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    task.megalith("preprocess --input", source, "--output-prefix", task.folder / name, flags)
    return task.folder / name


def token_file(
    task: Task, name: str, documents: Iterable[list[int]], vocabulary: int
) -> list[object]:
    """Returns train's flags for it. The vocabulary's last id is added to each document."""
    texts = (" ".join(map(str, document)) for document in documents)
    tokenizer = f"--tokenizer-type NullTokenizer --vocab-size {vocabulary - 1} --append-eod"
    return ["--data-path", Path(f"{preprocess(task, name, texts, tokenizer)}_text_document")]


def chains(task: Task, vocabulary: int) -> list[object]:
    """Documents that a tiny model can learn: each token has one of three successors."""
    generator = random.Random(1)
    documents = []
    for _ in range(300):
        document = [generator.randrange(vocabulary - 1)]
        for _ in range(generator.randrange(120)):
            document.append((5 * document[-1] + generator.randrange(3)) % (vocabulary - 1))
        documents.append(document)
    return token_file(task, "chains", documents, vocabulary)


def random_tokens(task: Task, ids: range, count: int) -> list[object]:
    """The last of the ids only ends the document."""
    return token_file(task, "random", [random.Random(0).choices(ids[:-1], k=count)], ids.stop)


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+|\S", text.lower())


def real_text(task: Task, shape: Shape) -> list[object]:
    """The fortunes with a token for each word, so that a few ids are as frequent as in any text."""
    texts = [
        path.read_text(errors="replace").replace("\n%\n", "\n\n") for path in fortune_files(task)
    ]
    text = words_of(" ".join(texts))
    ranking = [word for word, _ in Counter(text).most_common()]
    if shape.family == "BERT":
        return sentences(task, texts, ranking, shape.vocabulary)
    rank = {word: place % (shape.vocabulary - 1) for place, word in enumerate(ranking)}
    ids = [rank[word] for word in text]
    # A fortune is far shorter than a web page, so the text is cut anew: the median document has a
    # quarter of a sequence.
    generator, documents, start = random.Random(0), [], 0
    while start < len(ids):
        length = 1 + int(generator.lognormvariate(0, 1) * shape.length / 4)
        documents.append(ids[start : start + length])
        start += length
    return token_file(task, "words", documents, shape.vocabulary)


def sentences(task: Task, texts: list[str], ranking: list[str], vocabulary: int) -> list[object]:
    """Each collection of fortunes is one long document, which leaves little padding."""
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    pieces += [*filter(str.isprintable, ranking), *(f"[unused{n}]" for n in range(vocabulary))]
    path = task.folder / "vocab.txt"
    # The tokenizer adds two marks of its own.
    path.write_text("\n".join(list(dict.fromkeys(pieces))[: vocabulary - 2]) + "\n")
    prefix = preprocess(task, "prose", texts, "--split-sentences --vocab-file", path)
    return ["--data-path", Path(f"{prefix}_text_sentence"), "--vocab-file", path]
