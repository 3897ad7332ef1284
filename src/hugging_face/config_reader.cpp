// The reading half of config.h.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hugging_face/activation_names.h"
#include "hugging_face/config.h"

namespace megalith {
namespace {

/// Typed access to a JSON object. A key that is null counts as absent.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {}

  bool has(const char* key) const { return object_.contains(key) && !object_.at(key).is_null(); }

  template <class Value>
  Value get(const char* key, Value fallback) const {
    if (!has(key)) return fallback;
    try {
      return object_.at(key).get<Value>();
    } catch (const Json::exception&) {
      refuse("{} must be a {}, not {}", key, Json(fallback).type_name(), text(key));
    }
  }

  /// An empty object if the key is absent.
  Json object(const char* key) const {
    if (has(key) && !object_.at(key).is_object()) unsupported(key, "an object");
    return get(key, Json::object());
  }

  int64_t size(const char* key, int64_t fallback) const {
    const auto value = get<double>(key, static_cast<double>(fallback));
    if (value < 1 || value > INT32_MAX || value != static_cast<int32_t>(value)) {
      refuse("{} must be a whole number from 1 to {}, not {}", key, INT32_MAX, value);
    }
    return static_cast<int64_t>(value);
  }

  /// For a key of which we have only one value, its default.
  void only(const char* key, const Json& value) const {
    if (has(key) && object_.at(key) != value) unsupported(key, to_json_line(value));
  }

  [[noreturn]] void unsupported(const char* key, std::string_view supported) const {
    refuse("{} is {}, and only {} is supported", key, text(key), supported);
  }

 private:
  std::string text(const char* key) const {
    return has(key) ? fmt::format("{:.60}", to_json_line(object_.at(key))) : "missing";
  }

  const Json& object_;
};

ModelSettings read_gpt2(const Fields& config) {
  config.only("scale_attn_weights", true);
  config.only("scale_attn_by_inverse_layer_idx", false);
  config.only("add_cross_attention", false);
  const auto* activation = std::ranges::find(
      kActivationNames, config.get<std::string>("activation_function", "gelu_new"),
      &ActivationName::name);
  if (activation == kActivationNames.end()) {
    config.unsupported("activation_function", "gelu_new, gelu or relu2");
  }
  // The usual names of the sizes are aliases, which win.
  const int64_t hidden = config.size("hidden_size", config.size("n_embd", 768));
  const int64_t heads = config.size("num_attention_heads", config.size("n_head", 12));
  if (hidden % heads != 0) refuse("n_head {} must divide n_embd {}", heads, hidden);
  return {.layers = config.size("num_hidden_layers", config.size("n_layer", 12)),
          .hidden = hidden,
          .heads = {heads, heads, hidden / heads},
          .mlp_width = config.size("n_inner", 4 * hidden),
          .vocabulary = config.size("vocab_size", 50257),
          .max_positions = config.size("max_position_embeddings", config.size("n_positions", 1024)),
          .norm_epsilon = config.get("layer_norm_epsilon", 1e-5),
          .activation = activation->activation,
          .is_tied = config.get("tie_word_embeddings", true),
          .hidden_dropout = config.get("resid_pdrop", 0.1),
          .attention_dropout = config.get("attn_pdrop", 0.1),
          .start_deviation = config.get("initializer_range", 0.02)};
}

RotarySettings read_rotary(const Fields& config, int64_t max_positions) {
  Json parameters = config.object("rope_scaling");
  if (parameters.empty()) parameters = config.object("rope_parameters");
  const Fields rope(parameters);
  config.only("partial_rotary_factor", 1);
  rope.only("partial_rotary_factor", 1);
  RotarySettings rotary{.base = rope.get("rope_theta", config.get("rope_theta", 10000.0))};
  const auto type = rope.get("rope_type", rope.get<std::string>("type", "default"));
  if (type == "default") return rotary;
  if (type != "llama3")
    refuse("the rope_type is {}, and only default or llama3 is supported", type);
  for (const char* key : {"factor", "low_freq_factor", "high_freq_factor"}) {
    if (!rope.has(key)) refuse("the rope_type llama3 needs {}", key);
  }
  const char* original = "original_max_position_embeddings";
  rotary.scaling = {
      .factor = rope.get("factor", 0.0),
      .low_frequency_factor = rope.get("low_freq_factor", 0.0),
      .high_frequency_factor = rope.get("high_freq_factor", 0.0),
      .original_positions = config.size(original, rope.size(original, max_positions))};
  return rotary;
}

ModelSettings read_llama(const Fields& config) {
  const auto activation = config.get<std::string>("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.unsupported("hidden_act", "silu");
  const bool has_biases = config.get("attention_bias", false);
  if (config.get("mlp_bias", false) != has_biases) {
    refuse("attention_bias and mlp_bias differ, and only both or neither is supported");
  }
  const int64_t hidden = config.size("hidden_size", 4096);
  const int64_t heads = config.size("num_attention_heads", 32);
  const int64_t head_size = config.size("head_dim", hidden / heads);
  if (head_size % 2 != 0) refuse("head_dim must be even, not {}", head_size);
  const int64_t max_positions = config.size("max_position_embeddings", 2048);
  return {.layers = config.size("num_hidden_layers", 32),
          .hidden = hidden,
          .heads = {heads, config.size("num_key_value_heads", heads), head_size},
          .mlp_width = config.size("intermediate_size", 11008),
          .vocabulary = config.size("vocab_size", 32000),
          .max_positions = max_positions,
          .positions = Positions::kRotary,
          .rotary = read_rotary(config, max_positions),
          .norm = NormKind::kRms,
          .norm_epsilon = config.get("rms_norm_eps", 1e-6),
          .activation = Activation::kSwiglu,
          .has_biases = has_biases,
          .is_tied = config.get("tie_word_embeddings", false),
          .hidden_dropout = 0,
          .attention_dropout = config.get("attention_dropout", 0.0),
          .start_deviation = config.get("initializer_range", 0.02)};
}

/// The ids under a key that holds one, a list of them or none.
std::vector<int32_t> read_ids(const Json& config, const char* key, int64_t vocabulary) {
  std::vector<int32_t> ids;
  if (!config.contains(key)) return ids;
  for (const Json& id : config.at(key)) {
    if (id.is_number_unsigned() && id.get<uint64_t>() < static_cast<uint64_t>(vocabulary)) {
      ids.push_back(id);
    }
  }
  return ids;
}

}  // namespace

ModelSettings read_model_config(const Path& folder) {
  const Path path = folder / kModelConfigFile;
  const Json json = read_json_file(path);
  try {
    const Fields config(json);
    const auto type = config.get<std::string>("model_type", "");
    if (type != "gpt2" && type != "llama") config.unsupported("model_type", "gpt2 or llama");
    if (config.has("quantization_config")) {
      refuse("it has a quantization_config; use the model's unquantized weights");
    }
    config.only("is_causal", true);
    const ModelSettings settings = type == "gpt2" ? read_gpt2(config) : read_llama(config);
    settings.check();
    return settings;
  } catch (const InputError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

DocumentMarks read_document_marks(const Path& folder, int64_t vocabulary) {
  DocumentMarks marks;
  for (const char* name : {kModelConfigFile, kGenerationConfigFile}) {  // The later wins.
    if (std::error_code ignored; !std::filesystem::exists(folder / name, ignored)) continue;
    const Json config = read_json_file(folder / name);
    if (auto ids = read_ids(config, "bos_token_id", vocabulary); !ids.empty()) marks.bos = ids[0];
    if (auto ids = read_ids(config, "eos_token_id", vocabulary); !ids.empty()) marks.eods = ids;
  }
  return marks;
}

}  // namespace megalith
