#include "models/rotary_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace megalith {
namespace {

constexpr const char* kOriginalPositions = "original_max_position_embeddings";

double required_rope_number(const ConfigFields& rope, std::string_view type, const char* key) {
  if (!rope.has(key)) refuse("the rope_type {} needs {}", type, key);
  return rope.number(key, 0);
}

Llama3Scaling read_llama3(const ConfigFields& rope, int64_t original_positions) {
  return {.factor = required_rope_number(rope, "llama3", "factor"),
          .low_frequency_factor = required_rope_number(rope, "llama3", "low_freq_factor"),
          .high_frequency_factor = required_rope_number(rope, "llama3", "high_freq_factor"),
          .original_positions = original_positions};
}

YarnScaling read_yarn(const ConfigFields& rope, int64_t original_positions, double factor) {
  YarnScaling yarn{.factor = rope.number("factor", factor),
                   .original_positions = original_positions,
                   .beta_fast = rope.number("beta_fast", 32),
                   .beta_slow = rope.number("beta_slow", 1),
                   .truncates = rope.flag("truncate", true),
                   .mscale_all_dim = rope.number("mscale_all_dim", 0)};
  // Their cosines and sines depend on the two mscales only if both are set.
  const double mscale = rope.number("mscale", 0);
  if (yarn.mscale_all_dim != 0 && mscale != 0) yarn.mscale = mscale;
  if (yarn.mscale_all_dim != 0 && mscale == 0) yarn.attention_factor = yarn.magnitude(1);
  if (rope.has("attention_factor")) yarn.attention_factor = rope.number("attention_factor", 1);
  return yarn;
}

std::vector<double> read_longrope_factors(const ConfigFields& rope, const char* key) {
  const Json list = rope.has(key) ? rope.json().at(key) : Json();
  const auto is_number = [](const Json& entry) { return entry.is_number(); };
  if (!list.is_array() || list.empty() || !std::all_of(list.begin(), list.end(), is_number))
    refuse("the rope_type longrope needs a list of numbers as {}", key);
  return list;
}

LongRopeScaling read_longrope(const ConfigFields& rope, int64_t original_positions, double factor) {
  const double usual =
      usual_longrope_attention_factor(rope.number("factor", factor), original_positions);
  return {read_longrope_factors(rope, "short_factor"), read_longrope_factors(rope, "long_factor"),
          original_positions, rope.number("attention_factor", usual)};
}

Json write_yarn(const YarnScaling& yarn) {
  Json rope = {{"rope_type", "yarn"},
               {"factor", *yarn.factor},
               {kOriginalPositions, yarn.original_positions},
               {"beta_fast", yarn.beta_fast},
               {"beta_slow", yarn.beta_slow}};
  if (!yarn.truncates) rope["truncate"] = false;
  if (yarn.mscale_all_dim != 0)
    rope.update({{"mscale", yarn.mscale}, {"mscale_all_dim", yarn.mscale_all_dim}});
  if (yarn.attention_factor) rope["attention_factor"] = *yarn.attention_factor;
  return rope;
}

Json write_rope_scaling(const RotarySettings& rotary) {
  if (rotary.linear_factor) return {{"rope_type", "linear"}, {"factor", *rotary.linear_factor}};
  if (rotary.yarn.factor) return write_yarn(rotary.yarn);
  if (const Llama3Scaling& llama3 = rotary.llama3; llama3.factor) {
    return {{"rope_type", "llama3"},
            {"factor", *llama3.factor},
            {"low_freq_factor", llama3.low_frequency_factor},
            {"high_freq_factor", llama3.high_frequency_factor},
            {kOriginalPositions, llama3.original_positions}};
  }
  const LongRopeScaling& longrope = rotary.longrope;
  if (!longrope.any()) return {{"rope_type", "default"}};
  return {{"rope_type", "longrope"},
          {"short_factor", longrope.short_factors},
          {"long_factor", longrope.long_factors},
          {kOriginalPositions, longrope.original_positions},
          {"attention_factor", longrope.attention_factor}};
}

}  // namespace

Json rope_parameters_in(const ConfigFields& config) {
  config.only("rope_interleaved", false);
  config.only("use_mrope", false);
  config.harmless({"rope_parameters"});  // Unless it is read below.
  Json parameters = config.object("rope_scaling");
  if (parameters.empty()) parameters = config.object("rope_parameters");
  if (config.has(kOriginalPositions))
    parameters[kOriginalPositions] = config.size(kOriginalPositions, 1);
  return parameters;
}

RotarySettings read_rope_parameters(const Json& parameters, int64_t max_positions,
                                    const RotarySettings& usual) {
  const ConfigFields rope(parameters);
  RotarySettings rotary{.base = rope.number("rope_theta", usual.base),
                        .fraction = rope.number("partial_rotary_factor", usual.fraction)};
  const int64_t original = rope.size(kOriginalPositions, max_positions);
  const double growth = static_cast<double>(max_positions) / static_cast<double>(original);
  const std::string type = rope.word("rope_type", rope.word("type", "default"));
  if (type == "linear") {
    rotary.linear_factor = required_rope_number(rope, type, "factor");
  } else if (type == "llama3") {
    rotary.llama3 = read_llama3(rope, original);
  } else if (type == "yarn") {
    rotary.yarn = read_yarn(rope, original, growth);
  } else if (type == "longrope") {
    rotary.longrope = read_longrope(rope, original, growth);
  } else if (type != "default") {
    refuse("the rope_type is {}, and only default, linear, llama3, yarn or longrope is supported",
           type);
  }
  rope.refuse_unknown_keys("rope_parameters or rope_scaling");
  return rotary;
}

RotarySettings read_rotary(const ConfigFields& config, int64_t max_positions,
                           const RotarySettings& usual) {
  RotarySettings rotary = read_rope_parameters(rope_parameters_in(config), max_positions, usual);
  config.only("partial_rotary_factor", rotary.fraction);
  return rotary;
}

Json write_rotary(const RotarySettings& rotary) {
  if (!rotary.is_scaled()) return Json::object();
  return {{"rope_scaling", write_rope_scaling(rotary)}};
}

double usual_longrope_attention_factor(double factor, int64_t original_positions) {
  return factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original_positions));
}

void require_whole_pairs(const RotarySettings& rotary, int64_t head_size, const char* key) {
  const double fraction = std::clamp(rotary.fraction, 0.0, 1.0);
  if (static_cast<int64_t>(static_cast<double>(head_size) * fraction) % 2 == 0) return;
  refuse("{} (--rotary-percent) must leave an even number of a head's {} channels", key, head_size);
}

void read_rotary_by_layer_type(const ConfigFields& config, int64_t max_positions, double full_base,
                               double window_base, nn::AttentionSettings& attention) {
  const Json by_type = config.object("rope_parameters");
  if (by_type.size() != by_type.count("full_attention") + by_type.count("sliding_attention"))
    config.unsupported("rope_parameters",
                       "an object for full_attention and one for sliding_attention");
  const ConfigFields types(by_type);
  Json parameters = types.object("full_attention");
  parameters.update(config.object("rope_scaling"));
  const RotarySettings full = read_rope_parameters(parameters, max_positions, {.base = full_base});
  const RotarySettings sliding =
      read_rope_parameters(types.object("sliding_attention"), max_positions, {.base = window_base});
  if (full.fraction != 1 || sliding.fraction != 1 || !full.yarn.truncates)
    refuse("this type has neither a partial_rotary_factor (--rotary-percent) nor YaRN's truncate");
  attention.rotary = full;
  if (attention.mask.window == 0) return;
  if (!sliding.is_scaled()) {
    attention.window_rotary_base = sliding.base;
  } else if (sliding != full) {
    config.unsupported("rope_parameters",
                       "sliding_attention without scaling, or like full_attention,");
  }
}

Json write_rotary_by_layer_type(const nn::AttentionSettings& attention) {
  const auto write = [](const RotarySettings& rotary) {
    Json parameters = write_rope_scaling(rotary);
    parameters["rope_theta"] = rotary.base;
    return parameters;
  };
  const RotarySettings& full = attention.rotary;
  const std::optional<double> base = attention.window_rotary_base;
  return {{"rope_parameters",
           {{"full_attention", write(full)},
            {"sliding_attention", write(base ? full.unscaled(*base) : full)}}}};
}

}  // namespace megalith
