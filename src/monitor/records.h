// What a run reports.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace megalith {

struct LossRecord {
  double lm = 0;              ///< The mean over targets.
  std::optional<double> sop;  ///< BERT's loss on pairs of sentences, a mean over samples.
  std::optional<double> moe;  ///< The balance loss, times its coefficient.

  /// For each block that has experts, the tokens that chose each of them.
  std::vector<std::vector<int64_t>> expert_loads;
};

struct NamedLoss {
  std::string name;  ///< "lm", "sop" or "moe".
  double value = 0;
};

/// Those that the model has.
std::vector<NamedLoss> named_losses(const LossRecord& losses);

struct IterationRecord {
  int64_t iteration = 0;  ///< From 1.
  int64_t samples = 0;    ///< Of this iteration.
  int64_t tokens = 0;
  int64_t consumed_samples = 0;  ///< Of the whole run.
  int64_t consumed_tokens = 0;
  LossRecord losses;
  double gradient_norm = 0;  ///< Before clipping.
  double learning_rate = 0;  ///< That this update used.
  double next_learning_rate = 0;
  double loss_scale = 1;  ///< That this update used.
  double next_loss_scale = 1;
  bool skipped = false;
  double seconds = 0;
  int64_t peak_memory_bytes = 0;
};

struct EvaluationRecord {
  std::string split;  ///< "validation" or "test".
  int64_t iteration = 0;
  int64_t samples = 0;
  bool is_final = false;
  LossRecord losses;
};

/// Capped as in Megatron.
double perplexity(double loss);

enum class RunStatus { kFinished, kPaused, kFailed };

}  // namespace megalith
