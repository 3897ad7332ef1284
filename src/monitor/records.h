// What a run reports.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/setting.h"
#include "base/step_costs.h"

namespace megalith {

struct NamedValue {
  std::string name;
  double value = 0;
};

struct LossRecord {
  /// The model's losses, each times its weight. The first is the language-modelling loss.
  std::vector<NamedValue> terms;

  /// For each block that has experts, the tokens that chose each of them.
  std::vector<std::vector<int64_t>> expert_loads;

  double lm() const { return terms.empty() ? 0 : terms.front().value; }

  double total() const {
    double sum = 0;
    for (const NamedValue& term : terms) sum += term.value;
    return sum;
  }
};

/// Capped as in Megatron.
inline double perplexity(double loss) { return std::exp(std::min(loss, 20.0)); }

/// A run's progress on each x axis that a chart can have.
struct RunPosition {
  int64_t iteration = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
};

struct IterationRecord {
  RunPosition end;      ///< After this iteration. Iterations are numbered from 1.
  int64_t samples = 0;  ///< Of this iteration alone.
  int64_t tokens = 0;
  std::optional<int64_t> curriculum_length;
  bool was_run = true;  ///< False if it was skipped on request, and has no losses or gradient.
  bool skipped = false;
  int64_t skipped_so_far = 0;
  LossRecord losses;
  double gradient_norm = 0;             ///< Before clipping.
  std::optional<double> largest_logit;  ///< Of attention, with QK-clip.
  double learning_rate = 0;             ///< The value that this step used.
  double next_learning_rate = 0;
  double loss_scale = 1;  ///< The value that this step used.
  double next_loss_scale = 1;

  ForwardFlops flops;       ///< Of all ranks.
  double frozen_flops = 0;  ///< The part of them whose weights get no gradient.
  double seconds = 0;
  PhaseTimes phases;              ///< Of this rank, if its timers are on.
  int64_t peak_memory_bytes = 0;  ///< The maximum over ranks.
  int64_t allocated_bytes = 0;    ///< This and the next are for this rank only.
  int64_t reserved_bytes = 0;

  // Only in the iterations that report them.
  std::optional<double> weight_norm;
  std::optional<int64_t> zero_gradients;
  std::vector<NamedValue> optimizer_states;  ///< "variance_l2", ...

  double model_flops() const { return flops.in_training() - frozen_flops; }
};

/// The phases of one iteration over all ranks, as means since the last log line.
struct JobTimes {
  /// All ranks have the same iteration time, since they wait for each other. The slowest is
  /// therefore the busiest: the one with the most compute and data-loading time.
  struct Slowest {
    int rank = 0;
    std::string host;
    double busy_seconds = 0;
    double median_busy_seconds = 0;
  };

  PhaseTimes least;  ///< As in Megatron, a rank on which a timer never ran is left out.
  PhaseTimes most;
  std::vector<PhaseTimes> ranks;   ///< Only if the report lists every rank.
  std::optional<Slowest> slowest;  ///< With several ranks.
};

struct EvaluationRecord {
  std::string split;   ///< "validation" or "test".
  std::string corpus;  ///< Empty for the whole blend.
  int64_t iteration = 0;
  int64_t samples = 0;
  bool is_final = false;
  bool is_final_draw = false;  ///< It uses different samples, so it is not on the validation curve.
  LossRecord losses;
};

/// The scores of one benchmark task.
struct TaskRecord {
  std::string task;
  int64_t iteration = 0;
  int64_t items = 0;
  std::vector<NamedValue> metrics;  ///< With lm-eval's names.
};

/// What stays the same through a run.
struct RunInfo {
  int64_t iterations = 0;
  int64_t seq_length = 0;
  double flops_per_token = 0;  ///< As Megatron counts them.
  int64_t ranks = 1;
  int64_t parameters = 0;
  bool is_fp16 = false;
  std::vector<double> momentums;  ///< The optimizer's two betas, or its one momentum.
  /// Attention's part of `flops_per_token`, divided by `seq_length`.
  double flops_per_token_and_key = 0;

  int64_t seq_length_in(const IterationRecord& record) const {
    return record.curriculum_length.value_or(seq_length);
  }

  double flops_per_token_in(const IterationRecord& record) const {
    return flops_per_token -
           flops_per_token_and_key * static_cast<double>(seq_length - seq_length_in(record));
  }
};

enum class RunStatus { kFinished, kPaused, kFailed };

/// What the sinks need to know when a job starts.
struct RunStart {
  RunPosition position;
  bool trains = true;  ///< If so, it replaces what earlier jobs logged after `position`.
  std::vector<Setting> settings;
  Path save_folder;     ///< Empty for none.
  Path resumed_folder;  ///< The --save folder of the job that this one continues, if any.
  std::vector<std::pair<Path, std::string>> damage;  ///< Skipped checkpoints, with reasons.
};

/// Megatron's name for a flag's value: "num_layers" for "--num-layers".
inline std::string argument_name(std::string flag) {
  flag.erase(0, flag.find_first_not_of('-'));
  std::ranges::replace(flag, '-', '_');
  return flag;
}

/// A loss spike, and the rollback that follows it.
struct SpikeRecord {
  int64_t iteration = 0;  ///< Of the spike. It is also the last skipped iteration.
  std::string measure;    ///< "lm_loss" or "grad_norm".
  double value = 0;
  double median = 0;

  int64_t first_iteration = 0;  ///< The first skipped iteration.
  int64_t first_sample = 0;     ///< Of that iteration, counted from 0.
  int64_t samples = 0;
  std::string command;  ///< A shell command that prints those samples.

  RunPosition checkpoint;  ///< Where the run resumes.
};

}  // namespace megalith
