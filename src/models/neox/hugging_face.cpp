// The Hugging Face type `gpt_neox`.
#include "models/hugging_face.h"

namespace megalith::neox {
namespace {

void read_config(const ConfigFields& config, ModelConfig& model) {
  config.only("is_causal", true);
  config.only("attention_bias", true);  // Without it the MLP would still have biases.
  // GPT-NeoX-20B's config has the last two, which transformers does not read.
  config.harmless({"is_decoder", "attention_probs_dropout_prob", "hidden_dropout_prob"});
  split_into_heads(model, "num_attention_heads", "hidden_size");
  model.mlp.activation = config.activation("hidden_act", "gelu");
  model.attention.rotary = read_rotary(config, model.max_positions,
                                       {.base = config.number("rotary_emb_base", 1e4),
                                        .fraction = config.number("rotary_pct", 0.25)});
  config.only("rope_theta", model.attention.rotary.base);
  require_whole_pairs(model.attention.rotary, model.attention.heads.size, "rotary_pct");
}

Json write_config(const ModelConfig& model) {
  const RotarySettings& rotary = model.attention.rotary;
  Json config = write_rotary(rotary);
  config.update({{"hidden_act", config_name(model.mlp.activation)},
                 {"rotary_emb_base", rotary.base},
                 {"rotary_pct", rotary.fraction}});
  return config;
}

void map_tensors(const TensorMap& root) {
  root.vocabulary("gpt_neox.embed_in", "embed_out");
  root.tensors.back().aliases.emplace_back("lm_head.weight");
  TensorMap body = root.within("", "gpt_neox.");
  body.has_biases = true;
  for (int64_t i = 0; i < root.model.layers; ++i) {
    const TensorMap block = body.block("layers", i);
    block.norm("attention_norm", "input_layernorm");
    block.qkv_by_head("attention.query_key_value");
    block.attention_output("attention.output", "attention.dense");
    block.norm("mlp_norm", "post_attention_layernorm");
    block.mlp({"mlp.dense_h_to_4h"}, "mlp.dense_4h_to_h");
  }
  body.norm("final_norm", "final_layer_norm");
}

}  // namespace

std::vector<HuggingFaceType> hugging_face_types() {
  return {{.name = "gpt_neox",
           .architecture = "GPTNeoXForCausalLM",
           .body_prefix = "gpt_neox.",
           .keys = {{"num_hidden_layers", "layers", 44},
                    {"hidden_size", "hidden", 6144},
                    {"num_attention_heads", "heads", 64},
                    {"intermediate_size", "mlp_width", 24576},
                    {"max_position_embeddings", "max_positions", 2048},
                    {"vocab_size", "vocabulary", 50432},
                    {"layer_norm_eps", "norm_epsilon", 1e-5},
                    {"use_parallel_residual", "parallel_residual", true},
                    {"tie_word_embeddings", "tied", false},
                    {"hidden_dropout", "hidden_dropout", 0},
                    {"attention_dropout", "attention_dropout", 0},
                    {"initializer_range", "start_deviation", 0.02}},
           .read = read_config,
           .write = write_config,
           .map = map_tensors}};
}

}  // namespace megalith::neox
