"""Writes JSON Lines files. Each function returns the path."""

import json


def write_json_lines(path, objects, **options):
    """The options are those of json.dumps()."""
    path.write_text("".join(json.dumps(one, **options) + "\n" for one in objects), encoding="utf-8")
    return path


def write_texts(path, texts):
    """A corpus for `preprocess`, with one document for each text."""
    return write_json_lines(path, [{"text": text} for text in texts])
