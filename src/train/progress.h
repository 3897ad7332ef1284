// The counters of a run. Random numbers and the data order are pure functions of them, so resuming
// needs only these, the weights and the optimizer state.
#pragma once

#include <map>
#include <optional>
#include <string>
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

/// An inclusive range of iterations, counted from 1.
struct IterationRange {
  int64_t first = 0;
  int64_t last = 0;

  bool holds(int64_t iteration) const { return first <= iteration && iteration <= last; }
};

/// The batches that are skipped because of a loss spike in the last of these iterations.
struct SkippedBatches {
  IterationRange iterations;
  int64_t first_sample = 0;
  int64_t samples = 0;
  DataPosition data;  ///< At or before them, to replay them even after the blend changes.
};

struct Progress {
  int64_t iteration = 0;
  int64_t consumed_tokens = 0;
  int64_t applied_updates = 0;
  SchedulePosition schedule;
  int64_t skips = 0;  ///< Consecutive overflows that did not lower the loss scale.
  std::optional<LossScale> loss_scale;  ///< Only with dynamic loss scaling.
  DataPosition training_data;
  DataPosition validation_data;
  bool is_validation_pending = false;  ///< A stop interrupted this iteration's validation.
  std::vector<SkippedBatches> spikes;
  SpikeDetector spike_detector;
  /// The iterations of the checkpoints that a rollback may need, oldest first. Others in the folder
  /// may have been abandoned by an earlier rollback.
  std::vector<int64_t> rollback_checkpoints;
  TunedGemms tuned_gemms;
  /// For each frozen tensor, `applied_updates` when it was frozen.
  std::map<std::string, int64_t> frozen_since;
  /// For each tensor that has been unfrozen, the updates that it was frozen for.
  std::map<std::string, int64_t> missed_updates;

  /// Call before a job's first step, since its loss scaling may differ from the checkpoint's.
  void start(const LossScaling& scaling);

  /// Call before that too, for each tensor, since a job may freeze others than the last one did.
  void set_frozen(const std::string& tensor, bool is_frozen);
  Update next_update(const Recipe& recipe, const LossScaling& scaling) const;

  /// Call after training on `batch`. The optimizer step was skipped if the gradient overflowed.
  /// Fails if the loss scaling rule ends the run.
  void advance(const GlobalBatch& batch, const Recipe& recipe, const LossScaling& scaling,
               bool overflowed);

  /// Call for a skipped iteration, which still consumes its batch and advances the schedule.
  void skip(const GlobalBatch& batch, const Recipe& recipe);
};

RunPosition position_of(const Progress& progress);

Json to_json(const Progress& progress);

/// `source` names the file in errors. Counters that only some schedules need may be missing.
Progress progress_from(const Json& json, std::string_view source);

}  // namespace megalith
