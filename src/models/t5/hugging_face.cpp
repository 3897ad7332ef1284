// The Hugging Face type `t5`: the first T5, T5 1.1 and Flan-T5.
#include "models/hugging_face.h"

#include "models/encoder_decoder.h"

namespace megalith::t5 {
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
      "or gelu_new without one, or gelu_new or silu with one, is supported",
      function, is_gated ? "with" : "without");
}

std::string_view mlp_name(Activation wanted) {
  for (const auto& [name, activation] : kMlps) {
    if (activation == wanted) return name;
  }
  return "relu";
}

void read_config(const ConfigFields& config, ModelConfig& base) {
  auto& model = dynamic_cast<EncoderDecoderConfig&>(base);
  // The model sets is_decoder for each stack itself, and no weight is initialised.
  config.harmless({"is_decoder", "initializer_factor"});
  model.decoder_layers = config.size("num_decoder_layers", config.size("num_layers", 6));
  model.attention.heads.key_values = model.attention.heads.queries;
  model.attention.dropout = model.hidden_dropout;
  model.mlp.activation = read_activation(config);
  model.scales_output = config.flag("scale_decoder_outputs", model.vocabulary.is_tied);
}

Json write_config(const ModelConfig& base) {
  const auto& model = dynamic_cast<const EncoderDecoderConfig&>(base);
  return {{"num_decoder_layers", model.decoder_layers},
          {"feed_forward_proj", mlp_name(model.mlp.activation)},
          {"scale_decoder_outputs", model.scales_output}};
}

void map_stack(const TensorMap& stack, int64_t layers, bool is_decoder) {
  const ModelConfig& model = stack.model;
  const AttentionModules modules{"q", "k", "v", "o"};
  stack.matrix("embedding.distances", "block.0.layer.0.SelfAttention.relative_attention_bias",
               {model.const_fields().at("relative_buckets").get(), model.attention.heads.queries});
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
    const bool has_gate = model.mlp.is_gated();
    last.within("", "DenseReluDense.")
        .mlp(has_gate ? Modules{"wi_0", "wi_1"} : Modules{"wi"}, "wo");
  }
  stack.norm("final_norm", "final_layer_norm");
}

void map_tensors(const TensorMap& root) {
  root.vocabulary("shared", "lm_head", {"encoder.embed_tokens", "decoder.embed_tokens"});
  map_stack(root.within("encoder.", "encoder."), root.model.depths()[0], /*is_decoder=*/false);
  map_stack(root.within("decoder.", "decoder."), root.model.depths()[1], /*is_decoder=*/true);
}

/// transformers 5 calls every T5 tied, and goes by whether the folder has a head of its own.
void read_tensor_list(WeightFiles& files, ModelConfig& model) {
  const auto stored = [&](const char* key) { return StoredBox{.file = files.at(key), .key = key}; };
  if (!files.contains("lm_head.weight")) {
    model.vocabulary.is_tied = true;
  } else if (model.vocabulary.is_tied && files.contains("shared.weight")) {
    model.vocabulary.is_tied = are_equal(stored("lm_head.weight"), stored("shared.weight"));
  }
}

}  // namespace

std::vector<HuggingFaceType> hugging_face_types() {
  return {{.name = "t5",
           .architecture = "T5ForConditionalGeneration",
           .form = "original",
           .keys = {{"num_layers", "layers", 6, "num_hidden_layers"},
                    {"d_model", "hidden", 512, "hidden_size"},
                    {"num_heads", "heads", 8, "num_attention_heads"},
                    {"d_kv", "head_size", 64, "head_dim"},
                    {"d_ff", "mlp_width", 2048},
                    {"vocab_size", "vocabulary", 32128},
                    {"n_positions", "max_positions", 512},
                    {"relative_attention_num_buckets", "relative_buckets", 32},
                    {"relative_attention_max_distance", "relative_max_distance", 128},
                    {"layer_norm_epsilon", "norm_epsilon", 1e-6},
                    {"tie_word_embeddings", "tied", true},
                    {"dropout_rate", "hidden_dropout", 0.1}},
           .read = read_config,
           .write = write_config,
           .map = map_tensors,
           .read_tensor_list = read_tensor_list}};
}

}  // namespace megalith::t5
