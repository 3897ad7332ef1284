// The fields of RoPE and of its kinds of scaling. Linear scaling and YaRN extend the context of a
// trained model, so their fields may change.
#include <algorithm>

#include "base/error.h"
#include "models/model_config.h"

namespace megalith {
namespace {

constexpr int64_t kMaxOriginalPositions = 1 << 30;
constexpr double kMinRotaryFactor = 1e-6;
constexpr double kMaxRotaryFactor = 1e6;

/// Adds fields that only a model with RoPE reads.
struct RotaryRows {
  FieldTable& table;
  bool has_rope;

  Field& mark(Field& field) const {
    return field.only_if(has_rope, "without --use-rotary-position-embeddings");
  }
  Field& add(std::string key, auto& member) const {
    return mark(table.add(std::move(key), member));
  }
};

Field& rotary_factor(Field& field) {
  return field.at_least(kMinRotaryFactor).at_most(kMaxRotaryFactor);
}

// clang-format off

void add_llama3_fields(const RotaryRows& rows, Llama3Scaling& llama3) {
  const bool is_used = llama3.factor.has_value();
  rows.add("rotary_scaling_factor", llama3.factor).above(0)
      .flag("--rope-scaling-factor", "The factor of --use-rope-scaling. Default: 8.");
  rows.add("rotary_low_frequency_factor", llama3.low_frequency_factor).stored_if(is_used);
  rows.add("rotary_high_frequency_factor", llama3.high_frequency_factor).stored_if(is_used);
  rows.add("rotary_original_positions", llama3.original_positions).size(kMaxOriginalPositions)
      .stored_if(is_used);
}

void add_yarn_fields(const RotaryRows& rows, YarnScaling& yarn) {
  const auto add = [&](const char* key, auto& member) -> Field& {
    return rows.add(std::string("yarn/") + key, member).changes(Change::kWithNote)
        .stored_if(yarn.factor.has_value())
        .only_if(yarn.factor.has_value(), "without YaRN's --rotary-scaling-factor");
  };
  rotary_factor(rows.add("yarn/factor", yarn.factor)).changes(Change::kWithNote)
      .flag("--rotary-scaling-factor", "YaRN: scales RoPE for a context this many times as long.");
  add("original_positions", yarn.original_positions).size(kMaxOriginalPositions)
      .flag("--yarn-original-max-position-embeddings", "The context length before YaRN. Default: "
            "that of the loaded model, or else 4096.");
  rotary_factor(add("beta_fast", yarn.beta_fast))
      .flag("--yarn-beta-fast", "YaRN keeps the frequencies that turn more often than this in the "
            "original context. Default: 32.");
  rotary_factor(add("beta_slow", yarn.beta_slow))
      .flag("--yarn-beta-slow", "It fully scales those that turn less often than this. Default: 1.");
  add("truncates", yarn.truncates)
      .toggle("--no-yarn-correction-range-round-to-int", false,
              "Does not round those two limits to whole channels, as in gpt-oss.");
  rotary_factor(add("mscale", yarn.mscale))
      .flag("--mscale", "YaRN multiplies RoPE's cosines and sines by 1 + 0.1 X ln(factor). "
            "Default: 1.");
  add("mscale_all_dim", yarn.mscale_all_dim).at_least(0).at_most(kMaxRotaryFactor)
      .flag("--mscale-all-dim", "It divides them by the same function of this. Default: 0.");
  rotary_factor(add("attention_factor", yarn.attention_factor))
      .flag("--yarn-attention-factor", "The factor on the cosines and sines, in place of those two.");
}

void add_longrope_fields(const RotaryRows& rows, LongRopeScaling& longrope) {
  const auto add = [&](const char* key, auto& member) -> Field& {
    return rows.add(std::string("longrope/") + key, member).stored_if(longrope.any());
  };
  add("short_factors", longrope.short_factors);
  add("long_factors", longrope.long_factors);
  add("original_positions", longrope.original_positions).size(kMaxOriginalPositions);
  rotary_factor(add("attention_factor", longrope.attention_factor));
}

}  // namespace

void ModelConfig::add_rotary_fields(FieldTable& table) {
  RotarySettings& rotary = attention.rotary;
  const RotaryRows rows{table, positions == nn::Positions::kRotary};
  rows.add("rotary_base", rotary.base).above(0)
      .flag("--rotary-position-embeddings-theta", "The base of RoPE's frequencies. Default: 10000.");
  rows.add("rotary_fraction", rotary.fraction).above(0).at_most(1)
      .flag("--rotary-percent", "The fraction of each head that RoPE rotates. Default: 1.");
  rows.mark(table.add("rotary_angles", rotary.angles,
                      {"exact", "bf16", "fp16", "rounded-bf16", "rounded-fp16", "cosine"}))
      .changes(Change::kWithNote).stored_if(rotary.angles != RotaryAngles::kExact)
      .flag("--rotary-angles", "All but exact repeat the arithmetic of some version of "
            "Megatron-DeepSpeed. Default: that of the loaded model, or else exact.");
  rows.add("unrotated_layers", attention.unrotated_layers)
      .only_if(packs_documents(task().objective), "without --model gpt")
      .layer_flag("--no-rope-freq", 1, "Every N-th layer has no RoPE, as in SmolLM3. Or a list "
                  "such as [0,0,1]*4, in which 1 means no RoPE.");
  rows.add("rotary_window_base", attention.window_rotary_base).above(0)
      .changes(Change::kWithNote).only_if(attention.mask.window > 0, "without --sliding-window")
      .flag("--rotary-window-theta", "The layers with a sliding window have this base and no RoPE "
            "scaling, as in Gemma 3.");
  rotary_factor(rows.add("rotary_linear_factor", rotary.linear_factor)).changes(Change::kWithNote)
      .flag("--rotary-seq-len-interpolation-factor",
            "Linear RoPE scaling (position interpolation): divides the positions by this.");
  add_llama3_fields(rows, rotary.llama3);
  add_yarn_fields(rows, rotary.yarn);
  add_longrope_fields(rows, rotary.longrope);
}

// clang-format on

void ModelConfig::check_rotary() const {
  const RotarySettings& rotary = attention.rotary;
  const bool kinds[] = {rotary.linear_factor.has_value(), rotary.llama3.factor.has_value(),
                        rotary.yarn.factor.has_value(), rotary.longrope.any()};
  if (std::ranges::count(kinds, true) > 1) {
    refuse(
        "a model has only one kind of RoPE scaling: --rotary-seq-len-interpolation-factor, "
        "--use-rope-scaling, YaRN's --rotary-scaling-factor, or a config's longrope");
  }
  if (rotary.llama3.high_frequency_factor <= rotary.llama3.low_frequency_factor)
    refuse("RoPE scaling needs a high_freq_factor above its low_freq_factor {}, not {}",
           rotary.llama3.low_frequency_factor, rotary.llama3.high_frequency_factor);
  if (rotary.yarn.beta_fast < rotary.yarn.beta_slow) {
    refuse("--yarn-beta-fast {} must not be below --yarn-beta-slow {}", rotary.yarn.beta_fast,
           rotary.yarn.beta_slow);
  }
  if (rotary.yarn.factor && rotary.base <= 1)
    refuse("YaRN needs a --rotary-position-embeddings-theta above 1, not {}", rotary.base);
  if (!rotary.longrope.any()) return;
  const nn::LatentSettings& latent = attention.latent;
  const int64_t pairs = rotary.pairs(latent.is_used ? latent.rotary_size : attention.heads.size);
  for (const auto* factors : {&rotary.longrope.short_factors, &rotary.longrope.long_factors}) {
    if (std::ssize(*factors) != pairs || std::ranges::min(*factors) < kMinRotaryFactor)
      refuse("longrope's short_factor and long_factor each need {} positive numbers", pairs);
  }
}

}  // namespace megalith
