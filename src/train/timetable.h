// How long a run is, and what happens when. An interval counts iterations from the very start.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "base/files.h"
#include "monitor/records.h"
#include "train/progress.h"

namespace megalith {

struct Timetable {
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
  bool is_over(const Progress& progress) const;

  /// Whether the next iteration is left out, as asked or because of a spike.
  bool passes_over_next(const Progress& progress) const;
};

bool is_due(int64_t iteration, std::optional<int64_t> interval);

Moment moment_of(const Progress& progress);

}  // namespace megalith
