// The history of a run, read from its metrics file. Where a restart or a rollback repeated
// iterations, only the newer values are kept.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "monitor/layer_records.h"
#include "text/corpus/line_reader.h"

namespace megalith {

/// The numbers that a line can hold, and their keys in the same order. The values after the last
/// stand for a model's further losses, in the order of History::keys.
enum class Metric {
  kLoss,
  kGradientNorm,
  kWeightNorm,
  kLearningRate,
  kLossScale,
  kTokensPerSecond,
  kPeakMemory,
  kElapsedMs,
  kConsumedTokens,
};
inline constexpr std::array<std::string_view, 9> kMetricKeys = {
    "lm_loss",           "grad_norm",         "params_norm", "learning_rate",  "loss_scale",
    "tokens_per_second", "peak_memory_bytes", "elapsed_ms",  "consumed_tokens"};

/// One iteration, or one evaluation. A number that is absent or null is NaN, and any other finite.
struct Reading {
  int64_t iteration = 0;
  bool skipped = false;
  std::vector<double> values;

  double operator[](Metric metric) const {
    const auto index = static_cast<size_t>(metric);
    return index < values.size() ? values[index] : std::numeric_limits<double>::quiet_NaN();
  }
};

/// Sorted by iteration, with at most one for each.
using Readings = std::vector<Reading>;

/// A point where the run was resumed or rolled back.
struct Restart {
  bool is_rollback = false;  ///< Otherwise a new job began here.
  int64_t after_iteration = 0;
  int64_t reached = 0;  ///< The last iteration before it.
  std::string reason;   ///< For the rollback, or for the end of the job before.
};

/// All its text is valid UTF-8.
struct History {
  std::vector<std::string> keys{kMetricKeys.begin(), kMetricKeys.end()};  ///< Of each Metric.
  Readings steps;
  Readings validations;
  Readings final_draws;  ///< Validations at the end of a run, on samples of their own.
  Readings tests;
  std::map<std::string, Readings> corpora;
  /// By task and metric. Each reading has one value.
  std::map<std::pair<std::string, std::string>, Readings> scores;
  std::vector<std::string> layers;
  /// Each reading has every kind of norm for one layer after another. Here NaN stands for a norm
  /// that the layer lacks, and infinity for one that is not finite.
  Readings layer_norms;
  /// By iteration, without their norms. They outlast a rollback, since they give its reason.
  std::map<int64_t, DiagnosisRecord> diagnoses;
  std::vector<Restart> restarts;
  std::string status;  ///< Of the last job; empty while it runs, or if it was killed.
  std::string reason;
};

/// Refuses a bad line in the name of `file`. Half a line at the end, as a running or a killed job
/// leaves it, is left out with a note. Unknown keys and events are skipped.
History read_history(LineReader& lines, std::string_view file);

}  // namespace megalith
