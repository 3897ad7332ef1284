// Everything that a training run is given, checked and with nothing left to decide.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/setting.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/tensor_source.h"
#include "data/batch_sizes.h"
#include "data/data_settings.h"
#include "monitor/monitor_settings.h"
#include "text/tokenizer.h"
#include "train/progress.h"
#include "train/recipe.h"
#include "train/trainer.h"

namespace megalith {

/// Iterations, from 1, with both ends.
struct IterationRange {
  int64_t first = 0;
  int64_t last = 0;
};

/// How long a run is, and what happens when. An interval counts iterations from the very start.
struct Timetable {
  int64_t iterations = 0;
  std::optional<int64_t> tokens;  ///< The run also ends once it has consumed so many.
  bool skips_training = false;
  std::vector<IterationRange> skipped_ranges;  ///< Their data is consumed without an update.
  int64_t evaluation_interval = 1000;
  int64_t evaluation_batches = 100;
  std::optional<int64_t> save_interval;
  std::optional<int64_t> audit_interval;
  std::optional<int64_t> exit_interval;
  std::optional<double> exit_minutes;         ///< Counted from `start`.
  Path kill_switch;                           ///< Empty for none.
  std::optional<double> exit_margin_minutes;  ///< Kept free before the scheduler's time limit.
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

/// What a run starts from. Without weights it starts from random ones.
struct Start {
  Path folder;
  std::optional<TensorSource> weights;
  std::optional<TensorSource> optimizer_state;  ///< Only a resumed run has it.
  Progress progress;
};

struct Job {
  EngineSettings trainer;
  Recipe recipe;
  LossScaling loss_scaling;
  DataSettings data;
  BatchSizes batch_sizes;
  Timetable timetable;
  Path save_folder;  ///< Empty for none.
  Retention retention;
  bool saves_optimizer = true;
  MonitorSettings monitor;
  std::shared_ptr<const Tokenizer> tokenizer;  ///< Optional.
  Start start;
  std::vector<std::string> arguments;  ///< As they were typed; checkpoints keep them.
  std::vector<Setting> settings;       ///< For checkpoints, TensorBoard and Weights & Biases.
};

}  // namespace megalith
