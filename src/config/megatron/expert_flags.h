// The flags of a mixture of experts that are not simply one field each, in the spellings of both
// Megatron-DeepSpeed and Megatron-LM.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options/options.h"
#include "nn/moe.h"

namespace megalith {

/// The flags' values as they were typed.
struct ExpertFlags {
  std::vector<std::string> counts;
  std::optional<int64_t> interval;
  std::string layer_pattern;
  std::optional<int64_t> top_k;  ///< Under Megatron-LM's name.
  bool is_pre_softmax = false;
  std::vector<std::string> balance_types;
  std::vector<std::string> balance_weights;
  /// In a job with experts, a flag which makes it doubtful whose defaults are meant.
  std::string megatron_lm_flag;
};

/// Both programs have --num-experts, and mean different models by it.
enum class ExpertDefaults {
  kDeepSpeed,
  kDropless,    ///< The same, but with dropless routing.
  kMegatronLm,  ///< Dropless top-2 routing in every layer, without a load-balancing loss.
};

void add_expert_flags(Options& options, ExpertFlags& flags);

/// Megatron-LM takes a list of load-balancing losses, with a weight for each. Options::parse() then
/// keeps the one that is on, and refuses more. Call it once the flags of the fields are added.
void allow_lists_of_balance_losses(Options& options, ExpertFlags& flags);

/// For a new model, before the flags of its fields are applied.
void set_expert_defaults(ExpertDefaults defaults, nn::MoeSettings& experts);

/// For a new model, after those flags.
void derive_experts(const ExpertFlags& flags, ExpertDefaults defaults, int64_t blocks,
                    nn::MoeSettings& experts);

/// Refuses flags that contradict the model in `source`.
void check_expert_flags_agree(const ExpertFlags& flags, const nn::MoeSettings& saved,
                              std::string_view source);

}  // namespace megalith
