"""A small DeepSeek-V3 of transformers, and multi-token prediction (MTP) on top of it."""

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import cross_entropy

from support.inference import edit_json
from support.random_models import llama_like, randomize
from support.training import EOD, NO_TARGET

LAYERS = 2
SIZES = {
    "num_hidden_layers": LAYERS,
    "num_nextn_predict_layers": 0,
    "hidden_size": 50,
    "num_attention_heads": 6,
    "num_key_value_heads": 6,
    "q_lora_rank": 19,
    "kv_lora_rank": 13,
    "qk_nope_head_dim": 7,
    "qk_rope_head_dim": 6,
    "v_head_dim": 9,
    "intermediate_size": 71,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 11,
    "n_routed_experts": 9,
    "n_shared_experts": 2,
    "n_group": 3,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "rms_norm_eps": 1e-3,
}


def deepseek(**changes):
    model = llama_like("deepseek_v3", **SIZES | changes)
    model.set_experts_implementation("eager")  # The grouped GEMM takes no odd sizes.
    generator = torch.Generator().manual_seed(1)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.1, generator=generator)
    return model


class WithMtp(nn.Module):
    """The model's last blocks are those of MTP, as in DeepSeek's files."""

    def __init__(self, depths, **changes):
        super().__init__()
        self.main = deepseek(num_hidden_layers=LAYERS + depths, **changes)
        self.config = self.main.config
        self.config.num_hidden_layers = LAYERS
        hidden = self.config.hidden_size

        def norm():
            return nn.RMSNorm(hidden, self.config.rms_norm_eps)

        def parts():
            return {
                "enorm": norm(),
                "hnorm": norm(),
                "eh_proj": nn.Linear(2 * hidden, hidden, bias=False),
                "shared_head": nn.ModuleDict({"norm": norm()}),
            }

        self.layers = nn.ModuleDict(
            {str(LAYERS + i): nn.ModuleDict(parts()) for i in range(depths)}
        )
        randomize(self)

    def save_pretrained(self, folder):
        self.main.save_pretrained(folder)
        edit_json(folder / "config.json", num_nextn_predict_layers=len(self.layers))
        tensors = load_file(folder / "model.safetensors")
        tensors |= self.layers.state_dict(prefix="model.layers.")
        for index in self.layers:
            shared = {
                "embed_tokens": self.main.model.embed_tokens,
                "shared_head.head": self.main.lm_head,
            }
            for name, module in shared.items():
                tensors[f"model.layers.{index}.{name}.weight"] = module.weight.detach().clone()
        save_file(tensors, folder / "model.safetensors")

    def losses(self, recipe, batch, weight):
        """Equations 21 to 25 of the DeepSeek-V3 report."""
        inputs, labels = (
            torch.tensor([sample[key] for sample in batch]) for key in ("input_ids", "labels")
        )
        body, layout = self.main.model, recipe.layout(inputs)
        is_end = (inputs == EOD) & ("--reset-attention-mask" in recipe.eod_flags)
        documents = is_end.cumsum(1) - is_end.long()

        def mean_loss(state, targets):
            logits = self.main.lm_head(state).flatten(0, 1)
            summed = cross_entropy(logits, targets.flatten(), reduction="sum")
            return summed / (labels != NO_TARGET).sum()

        def ahead(values, depth, filler):
            return nn.functional.pad(values[:, depth:], (0, depth), value=filler)

        state = body(inputs, **layout).last_hidden_state
        angles = body.rotary_emb(state, layout["position_ids"])
        lm_loss, further = mean_loss(state, labels), []
        for depth, (index, layer) in enumerate(self.layers.items(), 1):
            embedded = body.embed_tokens(ahead(inputs, depth, 0))
            state = layer.eh_proj(torch.cat([layer.enorm(embedded), layer.hnorm(state)], -1))
            state = body.layers[int(index)](state, position_embeddings=angles, **layout)
            state = layer.shared_head.norm(state)
            is_same_document = ahead(documents, depth, -1) == documents
            targets = ahead(labels, depth, NO_TARGET).where(is_same_document, NO_TARGET)
            further.append(mean_loss(state, targets))
        return {"lm_loss": lm_loss, "mtp_loss": weight * sum(further) / len(further)}
