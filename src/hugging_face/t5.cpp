// The model type `t5`: the first T5, T5 1.1 and Flan-T5.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/model_type.h"

namespace megalith {
namespace {

constexpr std::pair<std::string_view, Activation> kMlps[] = {{"relu", Activation::kRelu},
                                                             {"gelu", Activation::kGeluErf},
                                                             {"gelu_new", Activation::kGeluTanh},
                                                             {"gated-gelu", Activation::kGeglu},
                                                             {"gated-gelu_new", Activation::kGeglu},
                                                             {"gated-silu", Activation::kSwiglu}};

/// transformers derives `dense_act_fn` and `is_gated_act` from `feed_forward_proj`, but a config
/// that has them overrides that.
Activation read_activation(const ConfigFields& config) {
  constexpr std::string_view kGated = "gated-";
  std::string usual = config.word("feed_forward_proj", "relu");
  if (usual == "gated-gelu") usual = "gated-gelu_new";
  const bool names_gate = usual.starts_with(kGated);
  const bool is_gated = config.flag("is_gated_act", names_gate);
  const std::string function =
      config.word("dense_act_fn", usual.substr(names_gate ? kGated.size() : 0));
  const std::string given = fmt::format("{}{}", is_gated ? kGated : "", function);
  for (const auto& [name, activation] : kMlps) {
    if (name == given && given != "gated-gelu") return activation;  // That would be the exact GELU.
  }
  refuse(
      "feed_forward_proj, dense_act_fn and is_gated_act ask for {} {} a gate, and only relu, gelu "
      "or "
      "gelu_new without one, or gelu_new or silu with one, is supported",
      function, is_gated ? "with" : "without");
}

std::string_view mlp_name(Activation wanted) {
  for (const auto& [name, activation] : kMlps) {
    if (activation == wanted) return name;
  }
  return "relu";
}

ModelSettings read_t5(const ConfigFields& config) {
  // The model sets is_decoder for each stack itself, and no weight is initialised.
  config.harmless({"is_decoder", "initializer_factor"});
  const int64_t layers = config.size("num_layers", 6);
  // The usual names of the sizes are aliases, which win.
  const int64_t heads = config.size("num_attention_heads", config.size("num_heads", 8));
  const bool is_tied = config.flag("tie_word_embeddings", true);
  const double dropout = config.number("dropout_rate", 0.1);
  return {.family = Family::kT5,
          .form = Form::kOriginal,
          .layers = config.size("num_hidden_layers", layers),
          .decoder_layers = config.size("num_decoder_layers", layers),
          .hidden = config.size("hidden_size", config.size("d_model", 512)),
          .heads = {heads, heads, config.size("head_dim", config.size("d_kv", 64))},
          .mlp_width = config.size("d_ff", 2048),
          .vocabulary = config.size("vocab_size", 32128),
          .max_positions = config.size("n_positions", 512),
          .positions = Positions::kRelative,
          .relative = {config.size("relative_attention_num_buckets", 32),
                       config.size("relative_attention_max_distance", 128)},
          .norm = NormKind::kRms,
          .norm_epsilon = config.number("layer_norm_epsilon", 1e-6),
          .activation = read_activation(config),
          .has_biases = false,
          .is_tied = is_tied,
          .scales_output = config.flag("scale_decoder_outputs", is_tied),
          .hidden_dropout = dropout,
          .attention_dropout = dropout};
}

Json write_t5(const ModelSettings& settings) {
  return {{"model_type", "t5"},
          {"architectures", {"T5ForConditionalGeneration"}},
          {"is_encoder_decoder", true},
          {"num_layers", settings.layers},
          {"num_decoder_layers", settings.decoder_layers},
          {"d_model", settings.hidden},
          {"num_heads", settings.heads.queries},
          {"d_kv", settings.heads.size},
          {"d_ff", settings.mlp_width},
          {"n_positions", settings.max_positions},
          {"relative_attention_num_buckets", settings.relative.buckets},
          {"relative_attention_max_distance", settings.relative.max_distance},
          {"layer_norm_epsilon", settings.norm_epsilon},
          {"feed_forward_proj", mlp_name(settings.activation)},
          {"scale_decoder_outputs", settings.scales_output},
          {"dropout_rate", settings.hidden_dropout}};
}

void map_t5_stack(const TensorMap& stack, int64_t layers, bool is_decoder) {
  const ModelSettings& settings = stack.settings;
  const AttentionModules modules{"q", "k", "v", "o"};
  stack.matrix("embedding.distances", "block.0.layer.0.SelfAttention.relative_attention_bias",
               {settings.relative.buckets, settings.heads.queries});
  for (int64_t i = 0; i < layers; ++i) {
    const TensorMap block = stack.block("block", i);
    block.norm("attention_norm", "layer.0.layer_norm");
    block.within("", "layer.0.SelfAttention.").self_attention(modules);
    if (is_decoder) {
      block.norm("cross_attention_norm", "layer.1.layer_norm");
      block.within("", "layer.1.EncDecAttention.").cross_attention(modules);
    }
    const TensorMap last = block.within("", is_decoder ? "layer.2." : "layer.1.");
    last.norm("mlp_norm", "layer_norm");
    using Modules = std::vector<std::string>;
    const bool has_gate = inputs_per_output(settings.activation) > 1;
    last.within("", "DenseReluDense.")
        .mlp(has_gate ? Modules{"wi_0", "wi_1"} : Modules{"wi"}, "wo");
  }
  stack.norm("final_norm", "final_layer_norm");
}

void map_t5(const TensorMap& root) {
  root.vocabulary("shared", "lm_head", {"encoder.embed_tokens", "decoder.embed_tokens"});
  map_t5_stack(root.within("encoder.", "encoder."), root.settings.layers, false);
  map_t5_stack(root.within("decoder.", "decoder."), root.settings.decoder_layers, true);
}

/// transformers 5 calls every T5 tied, and goes by whether the folder has a head of its own.
void settle_t5(WeightFiles& files, ModelSettings& settings) {
  const auto stored = [&](const char* key) { return StoredBox{.file = files.at(key), .key = key}; };
  if (!files.contains("lm_head.weight")) {
    settings.is_tied = true;
  } else if (settings.is_tied && files.contains("shared.weight")) {
    settings.is_tied = are_equal(stored("lm_head.weight"), stored("shared.weight"));
  }
}

}  // namespace

ModelType t5_type() { return {{"t5"}, "", read_t5, write_t5, map_t5, settle_t5}; }

}  // namespace megalith
