"""Small models of transformers with random weights."""

import torch
import transformers

from support.training import EOD, VOCABULARY

COMMON = {"vocab_size": VOCABULARY, "bos_token_id": EOD, "eos_token_id": EOD, "use_cache": False}


def randomize(model):
    """The usual initialization leaves attention uniform and biases zero, which would hide bugs."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_norm_weight = parameter.dim() == 1 and name.endswith("weight")
        std = model.config.hidden_size**-0.5 if parameter.dim() > 1 else 0.1
        torch.nn.init.normal_(parameter, float(is_norm_weight), std, generator)
    return model.eval()


def gpt2(**changes):
    sizes = {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 128}
    config = transformers.GPT2Config(**COMMON | sizes | changes)
    return randomize(transformers.GPT2LMHeadModel(config))


def llama_like(kind, **changes):
    sizes = {
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "intermediate_size": 176,
        "max_position_embeddings": 4096,
    }
    config = transformers.AutoConfig.for_model(kind, **COMMON | sizes | changes)
    return randomize(transformers.AutoModelForCausalLM.from_config(config))


def llama(**changes):
    return llama_like("llama", **changes)


def bloom(**changes):
    """Its heads are not a power of two, where ALiBi has a second rule."""
    config = transformers.BloomConfig(**COMMON | {"hidden_size": 42, "n_head": 6} | changes)
    return randomize(transformers.BloomForCausalLM(config))


def qwen3_next(**changes):
    sizes = {
        "hidden_size": 36,
        "intermediate_size": 41,
        "num_attention_heads": 4,
        "head_dim": 8,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 7,
        "linear_value_head_dim": 5,
        "rms_norm_eps": 1e-3,  # See DELTA_NET in training.py.
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 12,  # PyTorch's grouped GEMM needs a multiple of 4.
        "shared_expert_intermediate_size": 17,
    }
    model = llama_like("qwen3_next", **sizes | changes)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # Some heads remember past a chunk of 64 tokens.
            parameter.data += torch.linspace(-5, 1, len(parameter))
        if name.endswith("norm.weight") and "linear_attn" not in name:
            parameter.data -= 0.9  # The norm multiplies by 1 + w.
        if "conv1d" in name:
            parameter.data *= 4
    return model


def starting_from(model, folder):
    """Saves the model, and returns the flags that start a run from it."""
    model.save_pretrained(folder / "start")
    return ["--init-from", folder / "start"]
