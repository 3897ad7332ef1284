"""A decoder with experts in plain PyTorch. As in DeepSpeed, routing works on masks over a
micro-batch in sequence-major order, and every expert is run on every token."""

import math
from dataclasses import dataclass, field

import torch
import xxhash
from torch.nn import functional

from support.reference_decoder import ReferenceDecoder

WORD = 2**32


def random_bits(seed, site, sample, place, number=0):
    """The engine's random numbers: seven rounds of Philox, keyed by the hash of the site's name."""
    high, low = divmod(xxhash.xxh3_64_intdigest(site.encode(), seed), WORD)
    a, b, c, d = number, place, sample, 0
    for _ in range(7):
        (a_high, a_low), (c_high, c_low) = (
            divmod(a * 0xD2511F53, WORD),
            divmod(c * 0xCD9E8D57, WORD),
        )
        a, b, c, d = c_high ^ b ^ low, c_low, a_high ^ d ^ high, a_low
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return a


class WithLoss(torch.autograd.Function):
    """Gives x, and makes any backward pass through it that of one more loss too."""

    @staticmethod
    def forward(_, x, _loss):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient, torch.ones(())


@dataclass
class Routing:
    top_k: int = 1
    dropless: bool = False
    factor: float | None = 1
    least: int = 4
    noise: bool = True

    def __call__(self, logits, draws):
        """The gates [tokens, experts], the balance loss and each expert's load."""
        tokens, experts = logits.shape
        probabilities = logits.softmax(1)
        masks = list(functional.one_hot(logits.topk(self.top_k).indices, experts).unbind(1))
        if self.top_k == 2 and self.noise and not self.dropless:
            uniform = ((draws(experts) // 2**9).float() + 0.5) / 2**23
            noisy = (logits - (-uniform.log()).log()).masked_fill(masks[0].bool(), -math.inf)
            masks[1] = functional.one_hot(noisy.argmax(1), experts)
        shares = (sum(masks) / self.top_k if self.dropless else masks[0].float()).mean(0)
        balance = experts * (probabilities.mean(0) * shares).sum()
        loads = sum(masks).sum(0)
        if self.factor and not self.dropless:
            capacity = max(self.least, math.ceil(tokens / experts * self.factor * self.top_k))
            masks = self.within(capacity, masks, draws)
        gates = probabilities * sum(masks)
        if self.dropless or self.top_k == 2:
            gates = gates / gates.sum(1, keepdim=True).clamp(min=torch.finfo().eps)
        return gates, balance, loads

    @staticmethod
    def within(capacity, masks, draws):
        if len(masks) == 1:
            lucky = (masks[0] * (WORD - draws(1))).topk(capacity, dim=0).indices
            return [masks[0] * torch.zeros_like(masks[0]).scatter(0, lucky, 1)]
        queue = torch.cat(masks)
        return (queue * (queue.cumsum(0) <= capacity)).chunk(2)


@dataclass
class ReferenceMoe(ReferenceDecoder):
    """Each call is the next global batch, whose load-balancing loss and expert loads it records."""

    routing: Routing = field(default_factory=Routing)
    micro_batch: int = 2
    coefficient: float = 0.1
    seed: int = 1234
    samples: int = 0
    balances: list = field(default_factory=list)
    loads: list = field(default_factory=list)

    def mix(self, x, name, first_sample):
        length, samples, _ = x.shape
        origins = [(first_sample + i, place) for place in range(length) for i in range(samples)]

        def draws(count):
            site = self.seed, f"{name}.router"
            return torch.tensor(
                [[random_bits(*site, *at, n) for n in range(count)] for at in origins]
            )

        tokens = x.flatten(0, 1)
        gates, balance, loads = self.routing(self.linear(tokens, f"{name}.router"), draws)
        y = sum(
            gate[:, None] * self.mlp(tokens, f"{name}.experts.{expert}")
            for expert, gate in enumerate(gates.T)
        )
        if f"{name}.mixer.weight" in self.weights:
            blend = self.linear(tokens, f"{name}.mixer").softmax(1)
            y = y * blend[:, :1] + self.mlp(tokens, name) * blend[:, 1:]
        return y.view_as(x), balance, loads

    def feed_forward(self, x, name):
        if f"{name}.router.weight" not in self.weights:
            return self.mlp(x, name)
        parts = [
            self.mix(part, name, self.samples + i * self.micro_batch)
            for i, part in enumerate(x.transpose(0, 1).split(self.micro_batch, 1))
        ]
        results, balances, loads = zip(*parts, strict=True)
        loss = self.coefficient * torch.stack(balances).mean()
        self.balances[-1] += loss.item()
        self.loads[-1].append(sum(loads).tolist())
        return WithLoss.apply(torch.cat(results, 1).transpose(0, 1), loss)

    def __call__(self, ids, **layout):
        self.balances.append(0)
        self.loads.append([])
        result = super().__call__(ids, **layout)
        self.samples += len(ids)
        return result
