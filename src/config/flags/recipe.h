// Combines the flags of the optimizer and its schedules into a job's Recipe, and adds those for
// weight decay and loss scaling.
#pragma once

#include <optional>

#include "config/flags/batch.h"
#include "config/flags/cooldown.h"
#include "config/flags/optimizer.h"
#include "config/flags/schedule.h"
#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

struct RecipeFlags {
  OptimizerFlags optimizer;
  std::vector<std::string> param_groups;
  ScheduleFlags schedule;
  CooldownFlags cooldown;
  WeightDecay weight_decay;
  std::optional<double> start_weight_decay;
  std::optional<double> end_weight_decay;
  bool prefers_flags = false;
  bool prefers_checkpoint = false;
  std::optional<double> fixed_loss_scale;
  LossScaling dynamic_loss_scale{.is_dynamic = true, .initial = 0x1p32};
};

void add_recipe_flags(Options& options, RecipeFlags& flags);

/// Sets the recipe and loss scaling. The job's batch sizes, data and precision must already be set.
void set_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                const std::optional<Checkpoint>& resumed, Job& job);

/// Applies check_lr_jump(). The job's length must already be set.
void check_resumed_lr(const RecipeFlags& flags, const Checkpoint& resumed, const Job& job);

}  // namespace megalith
