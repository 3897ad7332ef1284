// The model type `bart`.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/model_type.h"

namespace megalith {
namespace {

/// Of a size that they give for each stack, and we for both.
int64_t shared_size(const ConfigFields& config, const char* encoder_key, const char* decoder_key,
                    int64_t fallback) {
  const int64_t size = config.size(encoder_key, fallback);
  if (config.size(decoder_key, fallback) != size)
    refuse("{} and {} differ, and only one size for both stacks is supported", encoder_key,
           decoder_key);
  return size;
}

ModelSettings read_bart(const ConfigFields& config) {
  config.only("scale_embedding", false);
  config.only("encoder_layerdrop", 0);
  config.only("decoder_layerdrop", 0);
  config.only("is_decoder", false);
  // transformers 3 had these to tell BART from its relatives.
  config.only("add_bias_logits", false);
  config.only("add_final_layer_norm", false);
  config.only("do_blenderbot_90_layernorm", false);
  config.only("extra_pos_embeddings", 2);
  config.only("normalize_before", false);
  config.only("normalize_embedding", true);
  config.only("static_position_embeddings", false);
  config.harmless({"classif_dropout", "replacing_rate"});
  config.harmless({"activation_dropout"});  // But see unbuilt_bart_dropout().
  // The usual names of the sizes are aliases, which win.
  const int64_t hidden = config.size("hidden_size", config.size("d_model", 1024));
  const int64_t heads =
      shared_size(config, "encoder_attention_heads", "decoder_attention_heads", 16);
  config.only("num_attention_heads", heads);
  return {.family = Family::kBart,
          .form = Form::kOriginal,
          .layers = config.size("num_hidden_layers", config.size("encoder_layers", 12)),
          .decoder_layers = config.size("decoder_layers", 12),
          .hidden = hidden,
          .heads = equal_heads("encoder_attention_heads", heads, "d_model", hidden),
          .mlp_width = shared_size(config, "encoder_ffn_dim", "decoder_ffn_dim", 4096),
          .vocabulary = config.size("vocab_size", 50265),
          .max_positions = config.size("max_position_embeddings", 1024),
          .activation = config.activation("activation_function", "gelu"),
          .is_tied = config.flag("tie_word_embeddings", true),
          .hidden_dropout = config.number("dropout", 0.1),
          .attention_dropout = config.number("attention_dropout", 0),
          .start_deviation = config.number("init_std", 0.02),
          .padding_id = config.padding_id(1)};
}

std::string unbuilt_bart_dropout(const ConfigFields& config) {
  if (config.number("activation_dropout", 0) == 0) return "";
  return "activation_dropout is not 0, and dropout inside the MLP is not built";
}

Json write_bart(const ModelSettings& settings) {
  // Untied, their two stacks would not share their words either.
  if (!settings.is_tied) refuse("a bart has no --untie-embeddings-and-output-weights");
  return {{"model_type", "bart"},
          {"architectures", {"BartForConditionalGeneration"}},
          {"is_encoder_decoder", true},
          {"encoder_layers", settings.layers},
          {"decoder_layers", settings.decoder_layers},
          {"d_model", settings.hidden},
          {"encoder_attention_heads", settings.heads.queries},
          {"decoder_attention_heads", settings.heads.queries},
          {"encoder_ffn_dim", settings.mlp_width},
          {"decoder_ffn_dim", settings.mlp_width},
          {"max_position_embeddings", settings.max_positions},
          {"activation_function", config_name(settings.activation)},
          {"dropout", settings.hidden_dropout},
          {"attention_dropout", settings.attention_dropout},
          {"init_std", settings.start_deviation},
          {"forced_eos_token_id", nullptr}};
}

void map_bart_stack(const TensorMap& stack, int64_t layers, bool is_decoder) {
  const ModelSettings& settings = stack.settings;
  const AttentionModules modules{"q_proj", "k_proj", "v_proj", "out_proj"};
  stack
      .table("embedding.positions", "embed_positions",
             settings.first_position() + settings.max_positions)
      .is_absent = settings.positions == Positions::kNone;
  stack.norm("embedding.norm", "layernorm_embedding");
  for (int64_t i = 0; i < layers; ++i) {
    TensorMap block = stack.block("layers", i);
    block.has_biases = true;
    block.within("", "self_attn.").self_attention(modules);
    block.norm("attention_norm", "self_attn_layer_norm");
    if (is_decoder) {
      block.within("", "encoder_attn.").cross_attention(modules);
      block.norm("cross_attention_norm", "encoder_attn_layer_norm");
    }
    block.mlp({"fc1"}, "fc2");
    block.norm("mlp_norm", "final_layer_norm");
  }
}

void map_bart(const TensorMap& root) {
  const ModelSettings& settings = root.settings;
  root.vocabulary("model.shared", "lm_head",
                  {"model.encoder.embed_tokens", "model.decoder.embed_tokens"});
  map_bart_stack(root.within("encoder.", "model.encoder."), settings.layers, false);
  map_bart_stack(root.within("decoder.", "model.decoder."), settings.decoder_layers, true);
  // They store it, but never train it.
  MappedTensor& bias = root.vector("head.bias", "final_logits_bias", settings.vocabulary);
  bias.extents = {1, settings.vocabulary};
  bias.is_absent = true;
}

}  // namespace

ModelType bart_type() {
  return {{"bart"}, "model.", read_bart, write_bart, map_bart, nullptr, unbuilt_bart_dropout};
}

}  // namespace megalith
