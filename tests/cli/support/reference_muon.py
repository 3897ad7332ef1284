"""Muon as PyTorch has it, with AdamW for the tables and vectors, and the flags that match."""

from unittest import mock

import torch


class MuonBesideAdam:
    def __init__(self, model, **options):
        tables = [p for name, p in model.weights.items() if name.startswith("embedding.")]
        layers = [p for name, p in model.weights.items() if not name.startswith("embedding.")]
        vectors = {"params": [p for p in layers if p.dim() == 1], "weight_decay": 0}
        self.adam = torch.optim.AdamW(
            [{"params": tables}, vectors], betas=(0.8, 0.95), eps=1e-7, weight_decay=0.3
        )
        matrices = [p for p in layers if p.dim() == 2]
        self.muon = torch.optim.Muon(
            matrices, weight_decay=0.3, adjust_lr_fn="match_rms_adamw", **options
        )
        self.param_groups = self.adam.param_groups + self.muon.param_groups

    def zero_grad(self):
        self.adam.zero_grad()
        self.muon.zero_grad()

    def step(self):
        self.adam.step()
        # It would orthogonalise in bf16, where an fp32 run here stays in fp32.
        with mock.patch.object(torch, "bfloat16", torch.float32):
            self.muon.step()


MUON = "muon --muonadamw-beta1 0.8 --muonadamw-beta2 0.95 --muonadamw-eps 1e-7"
