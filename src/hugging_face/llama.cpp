// The model type `llama`, and its relatives: `mistral` adds a window, `mixtral` experts, `qwen2`
// biases on queries, keys and values, and `qwen3` norms on queries and keys.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/model_type.h"

namespace megalith {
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

const Relative& relative_named(std::string_view name) {
  return *std::ranges::find(kRelatives, name, &Relative::name);
}

RotaryScaling read_llama3_scaling(const ConfigFields& config, const ConfigFields& rope,
                                  int64_t max_positions) {
  for (const char* key : {"factor", "low_freq_factor", "high_freq_factor"}) {
    if (!rope.has(key)) refuse("the rope_type llama3 needs {}", key);
  }
  const char* original = "original_max_position_embeddings";
  return {.factor = rope.number("factor", 0.0),
          .low_frequency_factor = rope.number("low_freq_factor", 0.0),
          .high_frequency_factor = rope.number("high_freq_factor", 0.0),
          .original_positions = config.size(original, rope.size(original, max_positions))};
}

RotarySettings read_rotary(const ConfigFields& config, int64_t max_positions, double usual_base) {
  config.harmless({"rope_parameters", "original_max_position_embeddings"});  // Unless read below.
  const char* key = config.object("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  const Json parameters = config.object(key);
  const ConfigFields rope(parameters);
  config.only("partial_rotary_factor", 1);
  rope.only("partial_rotary_factor", 1);
  config.only("rope_interleaved", false);
  config.only("use_mrope", false);
  RotarySettings rotary{.base = rope.number("rope_theta", config.number("rope_theta", usual_base))};
  const auto type = rope.word("rope_type", rope.word("type", "default"));
  if (type != "default" && type != "llama3")
    refuse("the rope_type is {}, and only default or llama3 is supported", type);
  if (type == "llama3") rotary.scaling = read_llama3_scaling(config, rope, max_positions);
  rope.refuse_unknown_keys(key);
  return rotary;
}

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

ExpertSettings read_experts(const ConfigFields& config, int64_t layers) {
  config.only("router_jitter_noise", 0);
  const int64_t top_k = config.size("num_experts_per_tok", 2);
  const double named = config.number("router_aux_loss_coef", 0.001);
  const double coefficient = config.flag("output_router_logits", false) ? named : 0;
  return {.counts =
              std::vector(layers, config.size("num_experts", config.size("num_local_experts", 8))),
          .top_k = top_k,
          .is_dropless = true,
          .balance_weight = coefficient * balance_weight_per_coefficient(top_k, layers)};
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

Heads read_heads(const ConfigFields& config, const Relative& usual, int64_t hidden) {
  const int64_t heads = config.size("num_attention_heads", 32);
  const int64_t size = config.size("head_dim", usual.name == "qwen3" ? 128 : hidden / heads);
  if (size % 2 != 0) refuse("head_dim must be even, not {}", size);
  const bool is_grouped = usual.key_value_heads > 0 && !config.is_null("num_key_value_heads");
  return {heads, config.size("num_key_value_heads", is_grouped ? usual.key_value_heads : heads),
          size};
}

ModelSettings read_llama(const ConfigFields& config) {
  const Relative& usual = relative_named(config.word("model_type", ""));
  const std::string activation = config.word("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.unsupported("hidden_act", "silu");
  config.only("is_causal", true);
  config.only("bias", false);
  config.harmless({"is_decoder", "is_llama_config", "max_sequence_length", "pretraining_tp"});
  const int64_t layers = config.size("num_hidden_layers", 32);
  const int64_t hidden = config.size("hidden_size", 4096);
  const int64_t max_positions = config.size("max_position_embeddings", usual.max_positions);
  ModelSettings settings{.layers = layers,
                         .hidden = hidden,
                         .heads = read_heads(config, usual, hidden),
                         .mlp_width = config.size("intermediate_size", usual.mlp_width),
                         .vocabulary = config.size("vocab_size", usual.vocabulary),
                         .max_positions = max_positions,
                         .positions = Positions::kRotary,
                         .rotary = read_rotary(config, max_positions, usual.rotary_base),
                         .norm = NormKind::kRms,
                         .norm_epsilon = config.number("rms_norm_eps", usual.epsilon),
                         .activation = Activation::kSwiglu,
                         .has_biases = read_biases(config, usual.name),
                         .is_tied = config.flag("tie_word_embeddings", false),
                         .has_qkv_biases = usual.name == "qwen2",
                         .has_head_norms = usual.name == "qwen3",
                         .window = read_window(config, usual.name, layers),
                         .hidden_dropout = 0,
                         .attention_dropout = config.number("attention_dropout", 0),
                         .start_deviation = config.number("initializer_range", 0.02),
                         .padding_id = config.padding_id(std::nullopt)};
  if (usual.name == "mixtral") {
    settings.check();  // Before a list with an entry for each layer.
    settings.experts = read_experts(config, layers);
  }
  return settings;
}

std::string_view nearest_relative(const ModelSettings& settings) {
  if (settings.experts.any()) return "mixtral";
  if (settings.has_head_norms) return "qwen3";
  if (settings.has_qkv_biases) return "qwen2";
  return settings.window > 0 ? "mistral" : "llama";
}

Json write_differences(const ModelSettings& settings, std::string_view type) {
  if (type == "llama")
    return {{"attention_bias", settings.has_biases}, {"mlp_bias", settings.has_biases}};
  Json config = {{"sliding_window", settings.window > 0 ? Json(settings.window) : Json()}};
  if (type.starts_with("qwen") && settings.window > 0)
    config.update({{"use_sliding_window", true}, {"max_window_layers", 0}});
  if (const ExpertSettings& experts = settings.experts; experts.any()) {
    config["num_local_experts"] = std::ranges::max(experts.counts);
    config["num_experts_per_tok"] = experts.top_k;
    config["router_aux_loss_coef"] =
        experts.balance_weight / balance_weight_per_coefficient(experts.top_k, settings.layers);
  }
  return config;
}

Json write_llama(const ModelSettings& settings) {
  const Heads& heads = settings.heads;
  const Relative& relative = relative_named(nearest_relative(settings));
  if (relative.name == "llama" && settings.hidden % heads.queries != 0)
    refuse("a llama's --num-attention-heads divides its --hidden-size");
  Json config = {{"model_type", relative.name},
                 {"architectures", {relative.architecture}},
                 {"num_hidden_layers", settings.layers},
                 {"hidden_size", settings.hidden},
                 {"num_attention_heads", heads.queries},
                 {"num_key_value_heads", heads.key_values},
                 {"head_dim", heads.size},
                 {"intermediate_size", settings.mlp_width},
                 {"max_position_embeddings", settings.max_positions},
                 {"rope_theta", settings.rotary.base},
                 {"rms_norm_eps", settings.norm_epsilon},
                 {"hidden_act", "silu"},
                 {"initializer_range", std::min(settings.start_deviation, 1.0)},  // Their limit.
                 {"attention_dropout", settings.attention_dropout}};
  if (const auto& scaling = settings.rotary.scaling) {
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", scaling->factor},
                              {"low_freq_factor", scaling->low_frequency_factor},
                              {"high_freq_factor", scaling->high_frequency_factor},
                              {"original_max_position_embeddings", scaling->original_positions}};
  }
  config.update(write_differences(settings, relative.name));
  return config;
}

void map_experts(const TensorMap& block, int64_t count) {
  const TensorMap mixture = block.within("", "block_sparse_moe.");
  mixture.table("router.weight", "gate", count);
  for (int64_t i = 0; i < count; ++i) {
    const std::string expert = fmt::format("experts.{}.", i);
    mixture.within(expert, expert).mlp({"w1", "w3"}, "w2");
  }
}

void map_llama(const TensorMap& root) {
  const ModelSettings& settings = root.settings;
  root.vocabulary("model.embed_tokens", "lm_head");
  for (int64_t i = 0; i < settings.layers; ++i) {
    const TensorMap block = root.block("model.layers", i);
    block.norm("attention_norm", "input_layernorm");
    block.within("", "self_attn.").self_attention({"q_proj", "k_proj", "v_proj", "o_proj"});
    if (settings.has_head_norms) {
      block.norm("attention.query_norm", "self_attn.q_norm", settings.heads.size);
      block.norm("attention.key_norm", "self_attn.k_norm", settings.heads.size);
    }
    block.norm("mlp_norm", "post_attention_layernorm");
    if (settings.experts.any()) {
      map_experts(block, settings.experts.count_in(i));
    } else {
      block.mlp({"mlp.gate_proj", "mlp.up_proj"}, "mlp.down_proj");
    }
  }
  root.norm("final_norm", "model.norm");
}

}  // namespace

ModelType llama_type() {
  ModelType type{{}, "model.", read_llama, write_llama, map_llama};
  for (const Relative& relative : kRelatives) type.names.push_back(relative.name);
  return type;
}

}  // namespace megalith
