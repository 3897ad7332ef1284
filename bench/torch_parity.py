"""Trains the benchmarks' PyTorch decoder from Megalith's weights, in fp32 on the CPU.

Usage: torch_parity.py FOLDER...

Each folder is named after a shape, and has `weights.safetensors` from a checkpoint and the
`samples.jsonl` of `megalith samples`. It prints every update's loss and gradient norm, as JSON.
"""

import json
import re
import sys
from pathlib import Path

import torch
from shapes import SHAPES
from torch_model import Decoder, document_mask
from torch_train import fused_update, make_optimizer, read_batches

RENAMINGS = {
    r"^embedding\.": "",
    r"^layers\.": "blocks.",
    r"\.(attention|mlp)\.": ".",
    r"\.gain$": ".weight",
    r"^head\.weight$": "head",
}


def load_weights(model: Decoder, path: Path) -> None:
    """The machine need not have the safetensors package, or NumPy."""
    stored = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8:start])
    header.pop("__metadata__", None)
    weights = {name: x.data.fill_(torch.nan) for name, x in model.named_parameters()}
    for key, entry in header.items():
        name, _, corner = key.partition("@")
        for pattern, replacement in RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        first, end = entry["data_offsets"]
        box = torch.frombuffer(stored[start + first : start + end], dtype=torch.float32)
        (row, column), (rows, columns) = map(int, (corner or "0,0").split(",")), entry["shape"]
        whole = weights[name].view(-1, weights[name].shape[-1])
        whole[row : row + rows, column : column + columns] = box.view(rows, columns)


def train(folder: Path) -> dict[str, list[float]]:
    shape = SHAPES[folder.name]
    model = Decoder(shape)
    load_weights(model, folder / "weights.safetensors")
    optimizer = make_optimizer(model)
    columns: dict[str, list[float]] = {"lm_loss": [], "grad_norm": []}
    for inputs, labels in read_batches(folder / "samples.jsonl", shape.batch):
        loss = model(inputs, labels, document_mask(shape, inputs))
        loss.backward()
        columns["lm_loss"].append(loss.item())
        columns["grad_norm"].append(fused_update(model, optimizer).item())
    return columns


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({folder.name: train(folder) for folder in map(Path, sys.argv[1:])}))
