// The flags that give a model experts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/options/options.h"
#include "models/expert_settings.h"

namespace megalith {

/// The flags' values as they were typed.
struct ExpertFlags {
  std::vector<std::string> counts;
  std::optional<int64_t> interval;
  std::optional<int64_t> top_k;
  bool dropless = false;
  std::optional<bool> residual;
  std::optional<double> balance_weight;
  bool keeps_tokens = false;
  bool no_second_draw = false;
  std::optional<double> training_capacity;
  std::optional<double> evaluation_capacity;
  std::optional<int64_t> least_capacity;
};

void add_expert_flags(Options& options, ExpertFlags& flags);

/// From the flags alone, with Megatron's defaults. The caller checks the result.
ExpertSettings new_experts(const ExpertFlags& flags, int64_t blocks);

/// A saved model's, with the balance weight, capacity and noise of the flags. Refuses any other
/// flag that contradicts them, naming `source`.
ExpertSettings continued_experts(const ExpertFlags& flags, const ExpertSettings& saved,
                                 std::string_view source);

/// Says which of the flags mean nothing for these experts.
void report_ignored_expert_flags(const Options& options, const ExpertSettings& experts);

}  // namespace megalith
