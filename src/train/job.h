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
#include "monitor/monitor_settings.h"
#include "text/tokenizers/tokenizer.h"
#include "train/progress.h"
#include "train/recipe.h"
#include "train/trainer.h"

namespace megalith {

/// The length of a run, and when it saves, evaluates and stops. Intervals count from iteration 0.
struct LoopSettings {
  int64_t iterations = 0;
  std::optional<int64_t> tokens;  ///< The run also ends once it has consumed so many.
  bool skips_training = false;
  std::vector<IterationRange> skipped_ranges;  ///< Their data is consumed without an update.
  SpikeRule spike_rule;
  int64_t evaluation_interval = 1000;
  int64_t evaluation_batches = 100;
  std::optional<int64_t> evaluation_micro_size;  ///< Without it, that of training.
  std::optional<int64_t> save_interval;
  std::optional<int64_t> audit_interval;
  std::optional<int64_t> exit_interval;
  std::optional<double> exit_minutes;         ///< Counted from `start`.
  std::optional<double> exit_margin_minutes;  ///< Kept free before the scheduler's time limit.
  Path kill_switch;                           ///< Empty for none.
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  /// Whether nothing is left to train.
  bool is_over(const Progress& progress) const {
    return skips_training || progress.iteration >= iterations ||
           (tokens && progress.consumed_tokens >= *tokens);
  }

  /// Whether the next iteration is left out, as asked or because of a spike.
  bool passes_over_next(const Progress& progress) const {
    const auto holds = [&](const IterationRange& range) {
      return range.holds(progress.iteration + 1);
    };
    return std::ranges::any_of(skipped_ranges, holds) ||
           std::ranges::any_of(progress.spikes, holds, &Spike::iterations);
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
  std::vector<Damage> damage;      ///< What was passed over on the way to the folder.
  std::optional<Lineage> lineage;  ///< The checkpoint's, if its run goes on.
};

struct Job {
  EngineSettings trainer;
  Recipe recipe;
  LossScaling loss_scaling;
  DataSettings data;
  BatchSizes batch_sizes;
  LoopSettings loop;
  Path save_folder;  ///< Empty for none.
  Retention retention;
  bool saves_optimizer = true;
  bool saves_in_background = true;
  bool tunes_gemms = false;
  bool leaves_run_paused = false;  ///< It only evaluates, and the run has training left.
  MonitorSettings monitor;
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Optional.
  /// What came with a Hugging Face model, if the run began with one. Checkpoints pass it on.
  std::shared_ptr<const Json> generation_config;
  Start start;
  std::vector<std::string> arguments;  ///< As they were typed; checkpoints keep them.
  std::vector<Setting> settings;       ///< For checkpoints, TensorBoard and Weights & Biases.
};

}  // namespace megalith
