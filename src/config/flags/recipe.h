// The flags of the optimizer, its schedules and the loss scale.
#pragma once

#include <optional>

#include "config/flags/batch.h"
#include "config/flags/optimizer.h"
#include "config/flags/schedule.h"
#include "train/job.h"

namespace megalith {

/// The flags' values as they were typed.
struct RecipeFlags {
  OptimizerFlags optimizer;
  ScheduleFlags schedule;
  WeightDecay weight_decay;
  std::optional<double> start_weight_decay;
  std::optional<double> end_weight_decay;
  bool prefers_flags = false;
  bool prefers_checkpoint = false;
  std::optional<double> fixed_loss_scale;
  LossScaling dynamic_loss_scale{.is_dynamic = true, .initial = 0x1p32};
};

void add_recipe_flags(Options& options, RecipeFlags& flags);

/// Sets the recipe and the loss scaling of a job that has its batch sizes, data and precision.
void set_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                const std::optional<Checkpoint>& resumed, Job& job);

}  // namespace megalith
