"""The files that AuroraGPT-7B's job expects in its working folder."""

import shutil

from support.program import ROOT, run
from support.token_files import preprocess_texts

JOBS = ROOT / "tests" / "data" / "jobs"


def write_aurora_job(folder, texts, vocabulary):
    """Its flags and JSON, with a tokenizer and a data list that are made from `texts`."""
    for name in ["aurora-7b.args", "aurora-7b.json"]:
        shutil.copy(JOBS / name, folder)
    (folder / "text.txt").write_text("\n".join(texts))
    model = folder / "tokenizer.model"
    run("tokenizer", "--input", folder / "text.txt", "--vocab-size", vocabulary, "--output", model)
    tokenizer = ["--tokenizer-type=Llama2Tokenizer", "--tokenizer-model", model]
    data = preprocess_texts(folder / "data", texts, tokenizer)
    (folder / "data-list.txt").write_text(f"1.0 {data} corpus\n")
