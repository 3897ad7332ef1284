// The Hugging Face type `llama`, and its relatives.
#include <algorithm>

#include "models/gpt/hugging_face.h"

namespace megalith::gpt {
namespace {

/// What transformers assumes where a config is silent.
struct Relative {
  std::string_view name;
  std::string_view architecture;
  int64_t vocabulary;
  int64_t mlp_width;
  int64_t key_value_heads;  ///< 0: as many as query heads.
  int64_t max_positions;
  double epsilon = 1e-6;
  double rotary_base = 1e4;
};

constexpr Relative kRelatives[] = {
    {"llama", "LlamaForCausalLM", 32000, 11008, 0, 2048},
    {"mistral", "MistralForCausalLM", 32000, 14336, 8, 131072},
    {"mixtral", "MixtralForCausalLM", 32000, 14336, 8, 131072, 1e-5, 1e6},
    {"qwen2", "Qwen2ForCausalLM", 151936, 22016, 32, 32768},
    {"qwen3", "Qwen3ForCausalLM", 151936, 22016, 32, 32768}};

/// The size of the window in the layers that have one, or 0.
int64_t read_window_size(const ConfigFields& config, std::string_view type) {
  if (config.is_null("sliding_window") || type == "llama") return 0;
  if (type == "mixtral" && !config.has("sliding_window")) return 0;
  if (type.starts_with("qwen") && !config.flag("use_sliding_window", false)) return 0;
  return config.size("sliding_window", 4096);
}

/// Nothing if the config has no `layer_types`.
std::optional<int64_t> count_sliding_layers(const ConfigFields& config, int64_t layers) {
  if (!config.has("layer_types")) return std::nullopt;
  const Json& types = config.json().at("layer_types");
  const auto count = [&](const char* name) { return std::count(types.begin(), types.end(), name); };
  if (!types.is_array() || std::ssize(types) != layers ||
      count("sliding_attention") + count("full_attention") != layers)
    config.unsupported("layer_types", "full_attention or sliding_attention for each layer");
  return count("sliding_attention");
}

/// Qwen and Mistral choose for each layer, and the others ignore `layer_types` in part.
int64_t read_window(const ConfigFields& config, std::string_view type, int64_t layers) {
  const int64_t size = read_window_size(config, type);
  int64_t usual = size > 0 ? layers : 0;
  if (type.starts_with("qwen")) {
    config.harmless({"use_sliding_window"});  // Where sliding_window is null.
    const double full = std::clamp(config.number("max_window_layers", 28), 0.0, 1.0 * layers);
    usual = std::max<int64_t>(0, usual - static_cast<int64_t>(full));
  }
  const std::optional<int64_t> listed = count_sliding_layers(config, layers);
  const int64_t sliding = listed.value_or(usual);
  if ((sliding > 0 && size == 0) || (type == "mixtral" && sliding != usual))
    refuse("layer_types contradicts sliding_window or use_sliding_window");
  if (sliding > 0 && sliding < layers) {
    refuse("{} and {} give {} of {} layers a window, and only all or none is supported",
           type.starts_with("qwen") ? "use_sliding_window" : "sliding_window",
           listed ? "layer_types" : "max_window_layers", sliding, layers);
  }
  return sliding > 0 ? size : 0;
}

/// Their balance loss is a mean over the blocks, and is top_k when the load is even.
double balance_weight_per_coefficient(int64_t top_k, int64_t layers) {
  return static_cast<double>(top_k) / static_cast<double>(layers);
}

void read_experts(const ConfigFields& config, int64_t layers, nn::MoeSettings& experts) {
  config.only("router_jitter_noise", 0);
  const double named = config.number("router_aux_loss_coef", 0.001);
  const double coefficient = config.flag("output_router_logits", false) ? named : 0;
  experts.counts.assign(layers, config.size("num_experts", config.size("num_local_experts", 8)));
  experts.top_k = config.size("num_experts_per_tok", 2);
  experts.is_dropless = true;
  experts.balance_weight = coefficient * balance_weight_per_coefficient(experts.top_k, layers);
}

bool read_biases(const ConfigFields& config, std::string_view type) {
  if (type == "qwen3") config.only("attention_bias", false);
  // The other types do not read these, and a bias that they lack is refused as a tensor.
  config.harmless({"attention_bias", "mlp_bias"});
  if (type != "llama") return false;
  const bool has_biases = config.flag("attention_bias", false);
  if (config.flag("mlp_bias", false) != has_biases) {
    refuse("attention_bias and mlp_bias differ, and only both or neither is supported");
  }
  return has_biases;
}

void read_heads(const ConfigFields& config, const Relative& usual, int64_t hidden, Heads& heads) {
  heads.size = config.size("head_dim", usual.name == "qwen3" ? 128 : hidden / heads.queries);
  if (heads.size % 2 != 0) refuse("head_dim must be even, not {}", heads.size);
  const bool is_grouped = usual.key_value_heads > 0 && !config.is_null("num_key_value_heads");
  heads.key_values =
      config.size("num_key_value_heads", is_grouped ? usual.key_value_heads : heads.queries);
}

void read_llama(const ConfigFields& config, ModelConfig& model) {
  const Relative& usual =
      *std::ranges::find(kRelatives, config.word("model_type", ""), &Relative::name);
  const std::string activation = config.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.unsupported("hidden_act", "silu");
  config.only("is_causal", true);
  config.only("bias", false);
  config.harmless({"is_decoder", "is_llama_config", "max_sequence_length", "pretraining_tp"});

  model.positions = nn::Positions::kRotary;
  model.norm.kind = NormKind::kRms;
  model.mlp.activation = Activation::kSwiglu;
  model.has_biases = read_biases(config, usual.name);
  model.hidden_dropout = 0;
  model.vocabulary.padding_id = config.padding_id(std::nullopt);

  nn::AttentionSettings& attention = model.attention;
  read_heads(config, usual, model.hidden, attention.heads);
  attention.rotary = read_rotary(config, model.max_positions,
                                 {.base = config.number("rope_theta", usual.rotary_base)});
  if (attention.rotary.fraction != 1)
    refuse("partial_rotary_factor is {}, and only 1 is supported", attention.rotary.fraction);
  attention.has_qkv_biases = usual.name == "qwen2";
  attention.has_qk_norm = usual.name == "qwen3";
  attention.mask.window = read_window(config, usual.name, model.layers);
  if (usual.name != "mixtral") return;
  model.check();  // Before a list with an entry for each layer.
  read_experts(config, model.layers, model.experts);
}

Json write_differences(const ModelConfig& model, std::string_view type) {
  if (type == "llama")
    return {{"attention_bias", model.has_biases}, {"mlp_bias", model.has_biases}};
  const int64_t window = model.attention.mask.window;
  Json config = {{"sliding_window", window > 0 ? Json(window) : Json()}};
  if (type.starts_with("qwen") && window > 0)
    config.update({{"use_sliding_window", true}, {"max_window_layers", 0}});
  if (const nn::MoeSettings& experts = model.experts; experts.any()) {
    config["num_local_experts"] = std::ranges::max(experts.counts);
    config["num_experts_per_tok"] = experts.top_k;
    config["router_aux_loss_coef"] =
        experts.balance_weight / balance_weight_per_coefficient(experts.top_k, model.layers);
  }
  return config;
}

Json write_llama(const ModelConfig& model) {
  const Heads& heads = model.attention.heads;
  const std::string_view type = model.hugging_face_type();
  if (type == "llama" && model.hidden % heads.queries != 0)
    refuse("a llama's --num-attention-heads divides its --hidden-size");
  Json config = {{"num_key_value_heads", heads.key_values},
                 {"head_dim", heads.size},
                 {"rope_theta", model.attention.rotary.base},
                 {"hidden_act", "silu"},
                 {"initializer_range", std::min(model.init_std, 1.0)}};  // Their limit.
  config.update(write_rotary(model.attention.rotary));
  config.update(write_differences(model, type));
  return config;
}

void map_experts(const TensorMap& block, int64_t count) {
  const TensorMap moe = block.within("", "block_sparse_moe.");
  moe.table("router.weight", "gate", count);
  for (int64_t i = 0; i < count; ++i) {
    const std::string expert = fmt::format("experts.{}.", i);
    moe.within(expert, expert).mlp({"w1", "w3"}, "w2");
  }
}

void map_llama(const TensorMap& root) {
  const ModelConfig& model = root.model;
  root.vocabulary("model.embed_tokens", "lm_head");
  for (int64_t i = 0; i < model.layers; ++i) {
    const TensorMap block = root.block("model.layers", i);
    block.norm("attention_norm", "input_layernorm");
    block.within("", "self_attn.").self_attention({"q_proj", "k_proj", "v_proj", "o_proj"});
    if (model.attention.has_qk_norm) {
      block.norm("attention.query_norm", "self_attn.q_norm", model.attention.heads.size);
      block.norm("attention.key_norm", "self_attn.k_norm", model.attention.heads.size);
    }
    block.norm("mlp_norm", "post_attention_layernorm");
    if (model.experts.any()) {
      map_experts(block, model.experts.count_in(i));
    } else {
      block.mlp({"mlp.gate_proj", "mlp.up_proj"}, "mlp.down_proj");
    }
  }
  root.norm("final_norm", "model.norm");
}

}  // namespace

std::vector<HuggingFaceType> llama_types() {
  std::vector<HuggingFaceType> types;
  for (const Relative& usual : kRelatives) {
    types.push_back({.name = usual.name,
                     .architecture = usual.architecture,
                     .body_prefix = "model.",
                     .keys = {{"num_hidden_layers", "layers", 32},
                              {"hidden_size", "hidden", 4096},
                              {"num_attention_heads", "heads", 32},
                              {"intermediate_size", "mlp_width", usual.mlp_width},
                              {"vocab_size", "vocabulary", usual.vocabulary},
                              {"max_position_embeddings", "max_positions", usual.max_positions},
                              {"rms_norm_eps", "norm_epsilon", usual.epsilon},
                              {"tie_word_embeddings", "tied", false},
                              {"attention_dropout", "attention_dropout", 0},
                              {"initializer_range", "start_deviation", 0.02}},
                     .read = read_llama,
                     .write = write_llama,
                     .map = map_llama});
  }
  return types;
}

}  // namespace megalith::gpt
