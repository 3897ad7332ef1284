#include "models/gpt/decoder_type.h"

#include <algorithm>

namespace megalith::gpt {

std::vector<ConfigKey> decoder_keys(const DecoderDefaults& usual) {
  return {{"num_hidden_layers", "layers", usual.layers},
          {"hidden_size", "hidden", usual.hidden},
          {"num_attention_heads", "heads", usual.heads},
          {"intermediate_size", "mlp_width", usual.mlp_width},
          {"vocab_size", "vocabulary", usual.vocabulary},
          {"max_position_embeddings", "max_positions", usual.max_positions},
          {"rms_norm_eps", "norm_epsilon", usual.epsilon},
          {"tie_word_embeddings", "tied", usual.is_tied},
          {"attention_dropout", "attention_dropout", 0},
          {"initializer_range", "start_deviation", 0.02}};
}

void read_decoder_basics(const ConfigFields& config, ModelConfig& model,
                         const DecoderDefaults& usual) {
  config.only("is_causal", true);
  config.only("bias", false);
  config.harmless({"is_decoder", "is_llama_config", "max_sequence_length", "pretraining_tp"});
  // The types that have biases read these keys. In the others, a bias is refused as a tensor.
  config.harmless({"attention_bias", "mlp_bias"});
  model.positions = nn::Positions::kRotary;
  model.norm.kind = NormKind::kRms;
  model.has_biases = false;
  model.hidden_dropout = 0;
  model.vocabulary.padding_id = config.padding_id(usual.padding_id);
}

void read_swiglu(const ConfigFields& config, ModelConfig& model) {
  const std::string activation = config.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.unsupported("hidden_act", "silu");
  model.mlp.activation = Activation::kSwiglu;
}

void read_heads(const ConfigFields& config, ModelConfig& model, const DecoderDefaults& usual) {
  Heads& heads = model.attention.heads;
  heads.size =
      config.size("head_dim", usual.head_size > 0 ? usual.head_size : model.hidden / heads.queries);
  if (heads.size % 2 != 0 && !usual.rotary_fraction)
    refuse("head_dim must be even, not {}", heads.size);
  const bool is_grouped = usual.key_value_heads > 0 && !config.is_null("num_key_value_heads");
  heads.key_values =
      config.size("num_key_value_heads", is_grouped ? usual.key_value_heads : heads.queries);
}

void read_decoder_rotary(const ConfigFields& config, ModelConfig& model,
                         const DecoderDefaults& usual) {
  RotarySettings& rotary = model.attention.rotary;
  rotary = read_rotary(
      config, model.max_positions,
      {.base = config.number("rope_theta", usual.rotary_base),
       .fraction = config.number("partial_rotary_factor", usual.rotary_fraction.value_or(1))});
  if (rotary.fraction != 1 && !usual.rotary_fraction)
    refuse("partial_rotary_factor (--rotary-percent) is {}, and only 1 is supported",
           rotary.fraction);
  require_whole_pairs(rotary, model.attention.heads.size, "partial_rotary_factor");
}

void read_decoder(const ConfigFields& config, ModelConfig& model, const DecoderDefaults& usual) {
  read_decoder_basics(config, model, usual);
  read_swiglu(config, model);
  read_heads(config, model, usual);
  read_decoder_rotary(config, model, usual);
}

Json write_decoder(const ModelConfig& model) {
  const nn::AttentionSettings& attention = model.attention;
  Json config = {{"num_key_value_heads", attention.heads.key_values},
                 {"head_dim", attention.heads.size},
                 {"rope_theta", attention.rotary.base},
                 {"hidden_act", "silu"},
                 {"initializer_range", std::min(model.init_std, 1.0)}};  // They refuse more.
  config.update(write_rotary(attention.rotary));
  return config;
}

void require_heads_divide_hidden(const ModelConfig& model) {
  if (model.hidden % model.attention.heads.queries != 0)
    refuse("a {}'s --num-attention-heads divides its --hidden-size", hugging_face_type(model));
}

void read_attention_bias(const ConfigFields& config, ModelConfig& model) {
  model.attention.has_qkv_biases = config.flag("attention_bias", false);
  model.attention.has_output_bias = model.attention.has_qkv_biases;
}

Json write_attention_bias(const ModelConfig& model) {
  const nn::AttentionSettings& attention = model.attention;
  return {{"attention_bias", attention.has_qkv_biases && attention.has_output_bias}};
}

std::vector<int64_t> read_full_layers(const ConfigFields& config, int64_t layers,
                                      const LayerRule& is_full, const char* other) {
  const Json types = config.has("layer_types") ? config.json().at("layer_types") : Json();
  const auto count = [&](const char* name) { return std::count(types.begin(), types.end(), name); };
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != layers ||
                           count("full_attention") + count(other) != layers))
    config.unsupported("layer_types", fmt::format("full_attention or {} for each layer", other));
  std::vector<int64_t> full;
  for (int64_t i = 0; i < layers; ++i) {
    if (types.is_null() ? is_full(i) : types.at(i) == "full_attention") full.push_back(i);
  }
  return full;
}

Json write_layer_types(int64_t layers, const std::vector<int64_t>& full_layers, const char* other) {
  std::vector<std::string> types(layers, other);
  for (const int64_t index : full_layers) types.at(index) = "full_attention";
  return {{"layer_types", types}};
}

int64_t read_window_size(const ConfigFields& config, int64_t usual) {
  if (config.has("sliding_window")) return config.size("sliding_window", 1);
  return config.is_null("sliding_window") ? 0 : usual;
}

int64_t read_optional_window_size(const ConfigFields& config, int64_t usual) {
  config.harmless({"sliding_window"});  // Unless it is read below.
  return config.flag("use_sliding_window", false) ? read_window_size(config, usual) : 0;
}

void read_windows(const ConfigFields& config, ModelConfig& model, int64_t size,
                  const LayerRule& is_full) {
  const auto rule = [&](int64_t index) { return size == 0 || (is_full && is_full(index)); };
  std::vector<int64_t> full = read_full_layers(config, model.layers, rule, "sliding_attention");
  const bool has_window = std::ssize(full) < model.layers;
  if (size == 0 ? has_window : !is_full && !full.empty())
    refuse("layer_types contradicts sliding_window or use_sliding_window");
  if (!has_window) return;
  model.attention.mask.window = size;
  model.attention.full_layers = std::move(full);
}

Json write_windows(const ModelConfig& model) {
  const int64_t window = model.attention.mask.window;
  Json config = write_layer_types(model.layers, model.attention.full_layers,
                                  window > 0 ? "sliding_attention" : "full_attention");
  if (window > 0) config["sliding_window"] = window;
  return config;
}

void map_decoder(const TensorMap& root,
                 const std::function<void(const TensorMap&, int64_t)>& map_block) {
  const BranchNorms norms = root.model.branch_norms;
  root.vocabulary("model.embed_tokens", "lm_head");
  for (int64_t i = 0; i < root.model.layers; ++i) {
    const TensorMap block = root.block("model.layers", i);
    if (norms != BranchNorms::kOutput) {
      block.norm("attention_norm", "input_layernorm");
      block.norm("mlp_norm", norms == BranchNorms::kInput ? "post_attention_layernorm"
                                                          : "pre_feedforward_layernorm");
    }
    if (norms != BranchNorms::kInput) {
      block.norm("attention_output_norm", "post_attention_layernorm");
      block.norm("mlp_output_norm", "post_feedforward_layernorm");
    }
    map_block(block, i);
  }
  root.norm("final_norm", "model.norm");
}

void map_attention(const TensorMap& block) {
  const nn::AttentionSettings& settings = block.model.attention;
  const TensorMap attention = block.within("", "self_attn.");
  attention.self_attention({"q_proj", "k_proj", "v_proj", "o_proj"});
  if (!settings.has_qk_norm) return;
  attention.norm("attention.query_norm", "q_norm", settings.qk_norm_width(kQ));
  attention.norm("attention.key_norm", "k_norm", settings.qk_norm_width(kK));
}

void map_mlp(const TensorMap& block) {
  block.mlp({"mlp.gate_proj", "mlp.up_proj"}, "mlp.down_proj");
}

void map_dense_decoder(const TensorMap& root) {
  map_decoder(root, [](const TensorMap& block, int64_t /*index*/) {
    map_attention(block);
    map_mlp(block);
  });
}

}  // namespace megalith::gpt
