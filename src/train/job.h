// The complete, validated settings of a training run.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "base/setting.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/tensor_source.h"
#include "data/batch.h"
#include "data/data_settings.h"
#include "infer/task.h"
#include "monitor/monitor_settings.h"
#include "text/tokenizers/tokenizer.h"
#include "train/progress.h"
#include "train/recipe.h"
#include "train/trainer.h"

namespace megalith {

/// The length of a run, and when it saves, evaluates and stops. Intervals count from iteration 0.
struct LoopSettings {
  int64_t iterations = 0;
  std::optional<int64_t> tokens;  ///< The run also ends after this many tokens.
  bool skips_training = false;
  std::vector<IterationRange> skipped_ranges;  ///< Their data is consumed without an update.
  SpikeRule spike_rule;
  int64_t evaluation_interval = 1000;
  int64_t evaluation_batches = 100;
  std::optional<int64_t> evaluation_micro_size;  ///< By default that of training.
  std::optional<int64_t> save_interval;
  Retention retention;
  bool saves_optimizer = true;
  bool saves_in_background = true;
  bool tunes_gemms = false;
  std::optional<int64_t> audit_interval;
  std::optional<int64_t> exit_interval;
  std::optional<double> exit_minutes;         ///< Counted from `start`.
  std::optional<double> exit_margin_minutes;  ///< The margin before the scheduler's time limit.
  Path kill_switch;                           ///< Empty for none.
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  /// Whether nothing is left to train.
  bool is_over(const Progress& progress) const {
    return skips_training || progress.iteration >= iterations ||
           (tokens && progress.consumed_tokens >= *tokens);
  }

  /// Whether the next iteration is skipped, on request or because of a loss spike.
  bool skips_next_iteration(const Progress& progress) const {
    const auto holds = [&](const IterationRange& range) {
      return range.holds(progress.iteration + 1);
    };
    return std::ranges::any_of(skipped_ranges, holds) ||
           std::ranges::any_of(progress.spikes, holds, &SkippedBatches::iterations);
  }
};

inline bool is_due(int64_t iteration, std::optional<int64_t> interval) {
  return interval && iteration % *interval == 0;
}

/// What a run starts from. Without weights it starts from random ones.
struct Start {
  Path folder;
  std::optional<TensorSource> weights;
  std::optional<TensorSource> optimizer_state;  ///< Only a resumed run has it.
  Progress progress;
  std::vector<Damage> damage;      ///< The corrupt checkpoints that were skipped.
  std::optional<Lineage> lineage;  ///< The checkpoint's, if its run is resumed.
  Path teacher_folder;
  std::optional<TensorSource> teacher_weights;  ///< Only with distillation.
};

struct Job {
  EngineSettings trainer;
  Recipe recipe;
  LossScaling loss_scaling;
  DataSettings data;
  BatchSizes batch_sizes;
  LoopSettings loop;
  std::vector<BenchmarkTask> tasks;  ///< Scored at each validation.
  Path save_folder;                  ///< Empty for none.
  bool leaves_run_paused = false;    ///< It only evaluates, and the run has training left.
  Path lr_finder_folder;             ///< Set together with the recipe's sweep.
  MonitorSettings monitor;
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Optional.
  /// From the Hugging Face model that the run started from, if any. Checkpoints carry it along.
  std::shared_ptr<const Json> generation_config;
  Start start;
  std::vector<std::string> arguments;  ///< As they were typed; checkpoints keep them.
  std::vector<Setting> settings;       ///< For checkpoints, TensorBoard and Weights & Biases.
};

}  // namespace megalith
