"""Fixtures that several files of tests share."""

import os
import random

import pytest

from support.token_files import preprocess_ids
from support.training import EOD, Trainer

# Slurm's clients then fail at once, instead of finding a real cluster or searching DNS for one.
os.environ["SLURM_CONF"] = os.devnull


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Short documents that a tiny model can learn: each token has one of three successors."""
    generator = random.Random(1)
    documents = []
    for _ in range(1000):
        document = [generator.randrange(EOD)]
        for _ in range(generator.randrange(40)):
            document.append((5 * document[-1] + generator.randrange(3)) % EOD)
        documents.append([*document, EOD])
    return preprocess_ids(tmp_path_factory.mktemp("corpus") / "chain", documents, EOD)


@pytest.fixture
def trainer(tmp_path, corpus):
    return Trainer(tmp_path, corpus)
