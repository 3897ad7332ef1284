// Where a run stands. Randomness and the data order are pure functions of these counters, so with
// the weights and the optimizer's state they are all that resuming needs.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "data/batch.h"
#include "monitor/records.h"
#include "optim/loss_scale.h"
#include "train/gemm_tuning.h"
#include "train/recipe.h"
#include "train/spike_detector.h"

namespace megalith {

/// Iterations, from 1, with both ends.
struct IterationRange {
  int64_t first = 0;
  int64_t last = 0;

  bool holds(int64_t iteration) const { return first <= iteration && iteration <= last; }
};

/// What the run passes over because of a spike in the last of those iterations.
struct Spike {
  IterationRange iterations;
  int64_t first_sample = 0;
  int64_t samples = 0;
  DataPosition data;  ///< At or before them, so that they can be found after the blend has changed.
};

/// What the guard against spikes knows. Empty in a run without one.
struct SpikeState {
  SpikeDetector detector;
  /// The iterations of the checkpoints that a roll-back may want, the oldest first. Others in the
  /// folder may be those of a course that the run has left.
  std::vector<int64_t> refuges;
};

struct Progress {
  int64_t iteration = 0;
  int64_t consumed_tokens = 0;
  int64_t applied_updates = 0;
  SchedulePosition schedule;
  int64_t skips = 0;                    ///< In a row, without those that lowered the loss scale.
  std::optional<LossScale> loss_scale;  ///< Only where it is dynamic.
  DataPosition training_data;
  DataPosition validation_data;
  bool owes_validation = false;  ///< A stop cut short the validation of this iteration.
  std::vector<Spike> spikes;
  SpikeState lookout;
  TunedGemms tuned_gemms;

  /// Before the first update of a job, whose rule may differ from that of its checkpoint.
  void start(const LossScaling& scaling);

  Update next_update(const Recipe& recipe, const LossScaling& scaling) const;

  /// After an iteration on `batch`, which was skipped if its gradient overflowed. It fails where
  /// the rule of the loss scale ends the run.
  void advance(const GlobalBatch& batch, const Recipe& recipe, const LossScaling& scaling,
               bool overflowed);

  /// After an iteration that was left out on request: it uses up its batch and its part of the
  /// schedule.
  void pass_over(const GlobalBatch& batch, const Recipe& recipe);
};

RunPosition moment_of(const Progress& progress);

Json to_json(const Progress& progress);

/// `source` names the file in a refusal. What only some schedules need may be missing.
Progress progress_from(const Json& json, std::string_view source);

}  // namespace megalith
