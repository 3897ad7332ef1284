// The model type `gpt2`.
#include <nlohmann/json.hpp>

#include "hugging_face/model_type.h"

namespace megalith {
namespace {

ModelSettings read_gpt2(const ConfigFields& config) {
  config.only("scale_attn_weights", true);
  config.only("scale_attn_by_inverse_layer_idx", false);
  config.only("is_causal", true);
  config.only("n_special", 0);
  config.harmless({"is_decoder", "n_ctx", "predict_special_tokens", "reorder_and_upcast_attn"});
  // Of the head for multiple choice, which is refused by its tensors.
  config.harmless({"summary_activation", "summary_first_dropout", "summary_proj_to_labels",
                   "summary_type", "summary_use_proj"});
  config.harmless({"embd_pdrop"});  // But see unbuilt_gpt2_dropout().
  // The usual names of the sizes are aliases, which win.
  const int64_t hidden = config.size("hidden_size", config.size("n_embd", 768));
  const int64_t heads = config.size("num_attention_heads", config.size("n_head", 12));
  return {.layers = config.size("num_hidden_layers", config.size("n_layer", 12)),
          .hidden = hidden,
          .heads = equal_heads("n_head", heads, "n_embd", hidden),
          .mlp_width = config.size("n_inner", 4 * hidden),
          .vocabulary = config.size("vocab_size", 50257),
          .max_positions = config.size("max_position_embeddings", config.size("n_positions", 1024)),
          .norm_epsilon = config.number("layer_norm_epsilon", 1e-5),
          .activation = config.activation("activation_function", "gelu_new"),
          .is_tied = config.flag("tie_word_embeddings", true),
          .hidden_dropout = config.number("resid_pdrop", 0.1),
          .attention_dropout = config.number("attn_pdrop", 0.1),
          .start_deviation = config.number("initializer_range", 0.02)};
}

std::string unbuilt_gpt2_dropout(const ConfigFields& config) {
  if (config.number("embd_pdrop", 0.1) == config.number("resid_pdrop", 0.1)) return "";
  return "embd_pdrop and resid_pdrop differ, and only one value for both is supported";
}

Json write_gpt2(const ModelSettings& settings) {
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"n_layer", settings.layers},
          {"n_embd", settings.hidden},
          {"n_head", settings.heads.queries},
          {"n_inner", settings.mlp_width},
          {"n_positions", settings.max_positions},
          {"layer_norm_epsilon", settings.norm_epsilon},
          {"activation_function", config_name(settings.activation)},
          {"embd_pdrop", settings.hidden_dropout},
          {"resid_pdrop", settings.hidden_dropout},
          {"attn_pdrop", settings.attention_dropout},
          {"initializer_range", settings.start_deviation}};
}

void map_gpt2(const TensorMap& root) {
  const ModelSettings& settings = root.settings;
  root.vocabulary("transformer.wte", "lm_head");
  // Its linear layers are Conv1D.
  TensorMap body = root.within("", "transformer.");
  body.has_biases = body.is_transposed = true;
  body.table("embedding.positions", "wpe", settings.max_positions).is_absent =
      settings.positions == Positions::kNone;
  for (int64_t i = 0; i < settings.layers; ++i) {
    const TensorMap block = body.block("h", i);
    block.norm("attention_norm", "ln_1");
    block.linear("attention.qkv", settings.hidden, {{"attn.c_attn", 3 * settings.hidden}},
                 settings.has_biases || settings.has_qkv_biases);
    block.linear("attention.output", settings.hidden, {{"attn.c_proj", settings.hidden}},
                 settings.has_biases);
    block.norm("mlp_norm", "ln_2");
    block.mlp({"mlp.c_fc"}, "mlp.c_proj");
  }
  body.norm("final_norm", "ln_f");
}

}  // namespace

ModelType gpt2_type() {
  return {{"gpt2"}, "transformer.", read_gpt2, write_gpt2, map_gpt2, nullptr, unbuilt_gpt2_dropout};
}

}  // namespace megalith
