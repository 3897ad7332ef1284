#include "models/model_settings.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "base/json_values.h"

namespace megalith {
namespace {

constexpr std::array kFamilies = {"gpt", "bert", "t5", "bart"};

// Far above any real model, and low enough that no product of two sizes overflows.
constexpr int64_t kLargestSize = int64_t{1} << 24;
constexpr int64_t kMostLayers = 1 << 14;
constexpr int64_t kMostHeads = 1 << 16;  // A dropout mask has 16 bits for the head.

void check_size(std::string_view flag, int64_t value, int64_t most = kLargestSize) {
  if (value < 1 || value > most) refuse("{} must be between 1 and {}, not {}", flag, most, value);
}

void check_probability(std::string_view flag, double value) {
  if (value < 0 || value >= 1) refuse("{} must be at least 0 and below 1, not {}", flag, value);
}

void check_rotary(const RotarySettings& rotary) {
  if (rotary.base <= 0) {
    refuse("--rotary-position-embeddings-theta must be above 0, not {}", rotary.base);
  }
  if (rotary.fraction <= 0 || rotary.fraction > 1) {
    refuse("--rotary-percent must be above 0 and at most 1, not {}", rotary.fraction);
  }
  if (const auto& scaling = rotary.scaling;
      scaling && (scaling->factor <= 0 || scaling->original_positions < 1 ||
                  scaling->high_frequency_factor <= scaling->low_frequency_factor)) {
    refuse(
        "rotary scaling needs a factor above 0, an original context, and a high frequency "
        "factor above the low one");
  }
}

void check_relative(const RelativeSettings& relative) {
  check_size("--relative-attention-max-distance", relative.max_distance, 1 << 16);
  if (relative.buckets < 4 || relative.buckets / 2 >= relative.max_distance) {
    refuse(
        "--relative-attention-num-buckets {} must be at least 4, and below twice "
        "--relative-attention-max-distance {}",
        relative.buckets, relative.max_distance);
  }
}

/// Calls `field(key, value)` for everything that is stored, for both directions.
template <class Field>
void for_fields(ModelSettings& settings, const Field& field) {
  field("family", JsonEnum<Family>{settings.family, {kFamilies.begin(), kFamilies.end()}});
  field("form", JsonEnum<Form>{settings.form, form_names()});
  field("layers", settings.layers);
  if (settings.has_two_stacks()) field("decoder_layers", settings.decoder_layers);
  field("hidden", settings.hidden);
  field("heads", settings.heads.queries);
  field("key_value_heads", settings.heads.key_values);
  field("head_size", settings.heads.size);
  field("mlp_width", settings.mlp_width);
  field("vocabulary", settings.vocabulary);
  field("max_positions", settings.max_positions);
  field("positions",
        JsonEnum<Positions>{settings.positions, {"learned", "rotary", "none", "relative"}});
  field("rotary_base", settings.rotary.base);
  field("rotary_fraction", settings.rotary.fraction);
  if (auto& scaling = settings.rotary.scaling) {
    field("rotary_scaling_factor", scaling->factor);
    field("rotary_low_frequency_factor", scaling->low_frequency_factor);
    field("rotary_high_frequency_factor", scaling->high_frequency_factor);
    field("rotary_original_positions", scaling->original_positions);
  }
  if (settings.rotary.angles != RotaryAngles::kExact)
    field("rotary_angles", JsonEnum<RotaryAngles>{settings.rotary.angles, rotary_angle_names()});
  if (settings.positions == Positions::kRelative) {
    field("relative_buckets", settings.relative.buckets);
    field("relative_max_distance", settings.relative.max_distance);
  }
  field("norm", JsonEnum<NormKind>{settings.norm, {"layernorm", "rmsnorm"}});
  field("norm_epsilon", settings.norm_epsilon);
  field("activation",
        JsonEnum<Activation>{settings.activation,
                             {"gelu_tanh", "gelu_erf", "squared_relu", "swiglu", "relu", "geglu"}});
  field("biases", settings.has_biases);
  field("tied", settings.is_tied);
  if (settings.family == Family::kBert) {
    field("sentence_head", settings.has_sentence_head);
    field("token_types", settings.token_types);
  }
  field("qkv_biases", settings.has_qkv_biases);
  field("head_norms", settings.has_head_norms);
  field("normed_residual", settings.has_normed_residual);
  if (settings.has_two_stacks()) field("scales_output", settings.scales_output);
  field("experts", settings.experts);
  field("window", settings.window);
  field("hidden_dropout", settings.hidden_dropout);
  field("attention_dropout", settings.attention_dropout);
  field("start_deviation", settings.start_deviation);
  field("vocabulary_multiple", settings.vocabulary_multiple);
  field("shrinks_with_depth", settings.shrinks_with_depth);
  if (settings.padding_id) field("padding_id", *settings.padding_id);
}

}  // namespace

void ModelSettings::check() const {
  check_size("--num-layers", layers, kMostLayers);
  check_size("--hidden-size", hidden);
  check_size("--num-attention-heads", heads.queries, kMostHeads);
  check_size("--num-key-value-heads", heads.key_values, kMostHeads);
  check_size("--kv-channels", heads.size, kLargestSize / heads.queries);
  check_size("--ffn-hidden-size", mlp_width);
  check_size("--vocab-size", vocabulary);
  check_size("--max-position-embeddings", max_positions, 64 * kLargestSize);
  check_size("--make-vocab-size-divisible-by", vocabulary_multiple);
  if (heads.queries % heads.key_values != 0) {
    refuse("--num-key-value-heads {} must divide --num-attention-heads {}; try {}",
           heads.key_values, heads.queries, nearest_divisor(heads.queries, heads.key_values));
  }
  if (norm_epsilon <= 0) refuse("--layernorm-epsilon must be above 0, not {}", norm_epsilon);
  check_probability("--hidden-dropout", hidden_dropout);
  check_probability("--attention-dropout", attention_dropout);
  check_rotary(rotary);
  check_relative(relative);
  experts.check(blocks());
  if (has_two_stacks()) check_size("--decoder-num-layers", decoder_layers, kMostLayers);
  if (token_types != 0) check_size("the number of token types", token_types);
  if (window != 0) check_size("--sliding-window", window, 64 * kLargestSize);
  if ((positions == Positions::kRelative) != is_original(Family::kT5))
    refuse(
        "the original form of T5 has relative positions and no others, and no other model has "
        "them");
  if (window != 0 && family != Family::kGpt) refuse("--sliding-window is for --model gpt alone");
}

std::vector<std::string> form_names() { return {"megatron", "original"}; }

std::string_view name_of(Family family) { return kFamilies.at(static_cast<size_t>(family)); }

Json to_json(const ModelSettings& settings) {
  Json json;
  ModelSettings copy = settings;
  for_fields(copy, [&](const char* key, const auto& value) { json[key] = value; });
  return json;
}

ModelSettings model_settings_from(const Json& json, std::string_view source) {
  ModelSettings settings;
  // An optional field is read only if it starts with some value other than its default.
  if (json.contains("rotary_scaling_factor")) settings.rotary.scaling = RotaryScaling{};
  if (json.contains("rotary_angles")) settings.rotary.angles = RotaryAngles::kBF16;
  if (json.contains("padding_id")) settings.padding_id = 0;
  try {
    for_fields(settings, [&](const char* key, auto&& value) { read_value(json.at(key), value); });
    settings.check();
  } catch (const std::exception& error) {
    refuse("{} does not describe a model: {}", source, reason_of(error));
  }
  return settings;
}

}  // namespace megalith
