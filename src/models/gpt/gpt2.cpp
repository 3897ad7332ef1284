// The Hugging Face type `gpt2`.
#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

void read_gpt2(const ConfigFields& config, ModelConfig& model) {
  config.only("scale_attn_weights", true);
  config.only("scale_attn_by_inverse_layer_idx", false);
  config.only("is_causal", true);
  config.only("n_special", 0);
  config.harmless({"is_decoder", "n_ctx", "predict_special_tokens", "reorder_and_upcast_attn"});
  // Of the head for multiple choice, which is refused by its tensors.
  config.harmless({"summary_activation", "summary_first_dropout", "summary_proj_to_labels",
                   "summary_type", "summary_use_proj"});
  config.harmless({"embd_pdrop"});  // But see unsupported_gpt2_dropout().
  split_into_heads(model, "n_head", "n_embd");
  model.mlp = {config.size("n_inner", 4 * model.hidden),
               config.activation("activation_function", "gelu_new")};
}

std::string unsupported_gpt2_dropout(const ConfigFields& config) {
  if (config.number("embd_pdrop", 0.1) == config.number("resid_pdrop", 0.1)) return "";
  return "embd_pdrop and resid_pdrop differ, and only one value for both is supported";
}

Json write_gpt2(const ModelConfig& model) {
  return {{"n_inner", model.mlp.width},
          {"activation_function", config_name(model.mlp.activation)},
          {"embd_pdrop", model.hidden_dropout}};
}

void map_gpt2(const TensorMap& root) {
  const ModelConfig& model = root.model;
  root.vocabulary("transformer.wte", "lm_head");
  // Its linear layers are Conv1D.
  TensorMap body = root.within("", "transformer.");
  body.has_biases = body.is_transposed = true;
  body.positions("embedding.positions", "wpe");
  for (int64_t i = 0; i < model.layers; ++i) {
    const TensorMap block = body.block("h", i);
    block.norm("attention_norm", "ln_1");
    block.linear("attention.qkv", model.hidden, {{"attn.c_attn", 3 * model.hidden}},
                 block.has_qkv_biases());
    block.attention_output("attention.output", "attn.c_proj");
    block.norm("mlp_norm", "ln_2");
    block.mlp({"mlp.c_fc"}, "mlp.c_proj");
  }
  body.norm("final_norm", "ln_f");
}

}  // namespace

HuggingFaceType gpt2_type() {
  return {.name = "gpt2",
          .architecture = "GPT2LMHeadModel",
          .body_prefix = "transformer.",
          .keys = {{"n_layer", "layers", 12, "num_hidden_layers"},
                   {"n_embd", "hidden", 768, "hidden_size"},
                   {"n_head", "heads", 12, "num_attention_heads"},
                   {"n_positions", "max_positions", 1024, "max_position_embeddings"},
                   {"vocab_size", "vocabulary", 50257},
                   {"layer_norm_epsilon", "norm_epsilon", 1e-5},
                   {"tie_word_embeddings", "tied", true},
                   {"resid_pdrop", "hidden_dropout", 0.1},
                   {"attn_pdrop", "attention_dropout", 0.1},
                   {"initializer_range", "start_deviation", 0.02}},
          .read = read_gpt2,
          .write = write_gpt2,
          .map = map_gpt2,
          .unsupported_dropout = unsupported_gpt2_dropout};
}

}  // namespace megalith::gpt
