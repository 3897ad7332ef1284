"""Training as PyTorch does it, and the schedules as Megatron defines them."""

import math
from dataclasses import dataclass, field

import pytest
import torch

from support.training import EOD

TOLERANCE = 1e-4


@dataclass
class Schedule:
    """The horizons are in iterations."""

    style: str = "cosine"
    peak: float = 2e-3
    floor: float = 2e-4
    warmup: float = 2
    decay: int = 8

    @property
    def flags(self):
        return f"""--lr-decay-style {self.style} --lr {self.peak} --min-lr {self.floor}
            --lr-decay-iters {self.decay} --lr-warmup-iters {self.warmup}"""

    def rate(self, updates):
        """The learning rate after this many updates."""
        if updates <= self.warmup and self.warmup > 0:
            return self.peak * updates / self.warmup
        if self.style == "constant":
            return self.peak
        if updates > self.decay:
            return self.floor
        if self.style == "inverse-square-root":
            return max(self.floor, self.peak * math.sqrt(self.warmup / updates))
        done = (updates - self.warmup) / (self.decay - self.warmup)
        left = 1 - done if self.style == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.floor + left * (self.peak - self.floor)


@dataclass
class Recipe:
    """One way to train, which can be given to either side. None of its numbers is a default."""

    optimizer: str = "adam"
    schedule: Schedule = field(default_factory=Schedule)
    clip: float = 0.5
    updates: int = 10
    length: int = 32
    batch: int = 8
    micro_batch: int = 2
    eod_flags: str = ""

    @property
    def optimizer_flags(self):
        tuning = {
            "adam": "--adam-beta1 0.8 --adam-beta2 0.95 --adam-eps 1e-7",
            "sgd": "--sgd-momentum 0.7",
        }
        return f"--optimizer {self.optimizer} {tuning[self.optimizer]}"

    @property
    def flags(self):
        return f"""{self.optimizer_flags} {self.schedule.flags}
            --weight-decay 0.3 --clip-grad {self.clip} --train-iters {self.updates}
            --seq-length {self.length} --global-batch-size {self.batch}
            --micro-batch-size {self.micro_batch} {self.eod_flags}"""

    @staticmethod
    def groups(model):
        return [
            {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.3},
            {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
        ]

    def make_optimizer(self, model):
        groups = self.groups(model)
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.7)
        return torch.optim.AdamW(groups, betas=(0.8, 0.95), eps=1e-7)

    def layout(self, inputs):
        """The positions, and the mask to add to the scores, as transformers takes them."""
        index = torch.arange(inputs.shape[1]).expand_as(inputs)
        follows_eod = (inputs == EOD).roll(1, 1)
        start = (index * follows_eod).cummax(1).values
        visible = index[:, None, :] <= index[:, :, None]
        if "--reset-attention-mask" in self.eod_flags:
            visible &= index[:, None, :] >= start[:, :, None]
        return {
            "position_ids": index - start if "--reset-position-ids" in self.eod_flags else index,
            "attention_mask": torch.where(visible, 0.0, -math.inf)[:, None],
        }

    def follow(self, model, samples, losses_of):
        """Trains on whole batches, on the sum of the named losses of `losses_of(model, batch)`.

        Returns each update's losses and "grad_norm", as lists by name.
        """
        optimizer = self.make_optimizer(model)
        columns = {}
        for update in range(self.updates):
            losses = losses_of(model, samples[update * self.batch : (update + 1) * self.batch])
            optimizer.zero_grad()
            sum(losses.values()).backward()
            gradients = [p.grad.double() for p in model.parameters() if p.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients)
            if self.clip:
                torch.nn.utils.clip_grads_with_norm_(model.parameters(), self.clip, norm.float())
            for group in optimizer.param_groups:
                group["lr"] = self.schedule.rate(update)
            optimizer.step()
            for name, value in {**losses, "grad_norm": norm}.items():
                columns.setdefault(name, []).append(value.item())
        return columns

    def decoder_losses(self, model, batch):
        inputs, labels = (
            torch.tensor([sample[key] for sample in batch]) for key in ("input_ids", "labels")
        )
        # A mask of ours would replace the sliding window of a model from transformers.
        layout = {} if hasattr(model, "config") and not self.eod_flags else self.layout(inputs)
        logits = model(inputs, **layout).logits.flatten(0, 1)
        return {"lm_loss": torch.nn.functional.cross_entropy(logits, labels.flatten())}

    def train(self, model, samples):
        """Trains a decoder, and returns the losses followed by the gradient norms."""
        columns = self.follow(model, samples, self.decoder_losses)
        return columns["lm_loss"] + columns["grad_norm"]


def assert_trains_alike(trainer, recipe, model, *flags, tolerance=TOLERANCE):
    """Trains `model` in PyTorch, and the model that `flags` load here, on the same samples."""
    log = trainer.train(recipe.flags, flags)
    samples = trainer.samples(recipe.flags, flags, "--count", recipe.updates * recipe.batch)
    assert log.curve == pytest.approx(recipe.train(model, samples), rel=tolerance)
    return log
