#include "config/megatron/position_flags.h"

#include <algorithm>

namespace megalith {
namespace {

constexpr double kUsualRopeScaling = 8;

nn::Positions positions_named(std::string_view type) {
  if (type == "rope" || type == "yarn") return nn::Positions::kRotary;
  if (type == "alibi") return nn::Positions::kAlibi;
  return type == "none" ? nn::Positions::kNone : nn::Positions::kLearned;
}

/// "4095,0" counts the keys on each side of a token, without its own.
int64_t window_of_size(std::string size) {
  std::erase_if(size, [](char symbol) { return symbol == '(' || symbol == ')' || symbol == ' '; });
  if (!size.ends_with(",0"))
    refuse("--window-size takes N,0 for the N keys before a token and none after it, not {}", size);
  size.resize(size.size() - 2);
  return 1 + parse_number<int64_t>("--window-size", size, {.least = 0, .most = kSize.most - 1});
}

}  // namespace

void add_position_flags(Options& options, PositionFlags& flags) {
  options.toggle("--no-position-embedding", flags.no_position_embedding,
                 "No learned position embeddings.");
  options.toggle("--use-rope-scaling", flags.rope_scaling, "Llama 3's RoPE scaling.");
  auto types = as_choices({"learned_absolute", "rope", "yarn", "alibi", "none"});
  types.insert(types.end(), {{"absolute", "learned_absolute"}, {"rotary", "rope"}});
  options.choice("--position-embedding-type", flags.type, types,
                 "Megatron-LM's and BigScience's way to choose the positions. yarn is RoPE with "
                 "--rotary-scaling-factor.");
  options.choice("--rope-type", flags.rope_type, as_choices({"rope", "yarn"}),
                 "Says whether RoPE has YaRN's --rotary-scaling-factor.");
  options.add("--window-size", flags.window_size,
              "Megatron-LM's way to give --sliding-window: 4095,0 is a window of 4096.");
  options.after_parsing([&flags](Options& parsed) {
    if (parsed.given("--window-size"))
      parsed.set("--sliding-window", std::to_string(window_of_size(flags.window_size)),
                 "--window-size");
  });
}

void derive_positions(const PositionFlags& flags, ModelConfig& model) {
  if (model.positions == nn::Positions::kLearned) model.positions = positions_named(flags.type);
  if (model.attention.latent.is_used && model.positions == nn::Positions::kLearned)
    model.positions = nn::Positions::kRotary;
  if (flags.no_position_embedding && model.positions == nn::Positions::kLearned)
    model.positions = nn::Positions::kNone;
  if (model.positions != nn::Positions::kRotary) return;
  std::optional<double>& factor = model.attention.rotary.llama3.factor;
  if (factor && !flags.rope_scaling) refuse("--rope-scaling-factor needs --use-rope-scaling");
  if (flags.rope_scaling && !factor) factor = kUsualRopeScaling;
}

void check_position_flags(const PositionFlags& flags, const ModelConfig& model,
                          std::string_view source) {
  const auto require = [&](std::string_view flag, bool is_given, bool holds) {
    if (is_given && !holds) refuse("{} contradicts {}; leave it out", flag, source);
  };
  const nn::Positions wanted = positions_named(flags.type);
  // Megatron-LM's default type gives way to --no-position-embedding.
  const bool is_dropped = flags.no_position_embedding && wanted == nn::Positions::kLearned;
  require("--position-embedding-type", !flags.type.empty(),
          model.positions == (is_dropped ? nn::Positions::kNone : wanted));
  require("--no-position-embedding", flags.no_position_embedding,
          model.positions != nn::Positions::kLearned);
  if (model.positions != nn::Positions::kRotary) return;
  const RotarySettings& rotary = model.attention.rotary;
  require("--use-rope-scaling", flags.rope_scaling, rotary.llama3.factor.has_value());
  if (flags.rope_type == "rope" && rotary.yarn.factor)
    refuse("--rope-type rope contradicts YaRN's --rotary-scaling-factor; leave one out");
  if ((flags.type == "yarn" || flags.rope_type == "yarn") && !rotary.yarn.factor)
    refuse("{} yarn needs --rotary-scaling-factor",
           flags.type == "yarn" ? "--position-embedding-type" : "--rope-type");
}

}  // namespace megalith
