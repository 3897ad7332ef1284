"""Encodes JSON Lines with gigatoken's fastest call, in a process that has seen no text before.

    python bench/gigatoken_encode.py tokenizer.json documents.jsonl [ids.npy]

Prints the seconds of loading and of encoding. Neither includes the imports or saving the ids.
"""

import sys
import time

import awkward
import gigatoken
import numpy

began = time.perf_counter()
tokenizer = gigatoken.Tokenizer(sys.argv[1])
loaded = time.perf_counter()
ids = tokenizer.encode_files(gigatoken.JsonlFileSource([sys.argv[2]]), parallel=True)
print(loaded - began, time.perf_counter() - loaded)
if len(sys.argv) > 3:
    numpy.save(sys.argv[3], awkward.to_numpy(awkward.flatten(ids)))
