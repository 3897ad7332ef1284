// The flags of the optimizer, its schedule and the loss scale.
#pragma once

#include <optional>

#include "config/batch_flags.h"
#include "config/options.h"
#include "optim/loss_scale.h"
#include "train/recipe.h"

namespace megalith {

/// The flags' values as they were typed.
struct RecipeFlags {
  OptimizerSettings optimizer;
  DecayStyle style = DecayStyle::kLinear;
  std::optional<double> peak;
  double floor = 0;
  std::optional<int64_t> decay_iterations;
  int64_t warmup_iterations = 0;
  std::optional<int64_t> decay_samples;
  int64_t warmup_samples = 0;
  std::optional<double> warmup_fraction;
  bool prefers_flags = false;
  bool prefers_checkpoint = false;
  std::optional<double> fixed_loss_scale;
  LossScaling dynamic_loss_scale{.is_dynamic = true, .initial = 0x1p32};
};

void add_recipe_flags(Options& options, RecipeFlags& flags);

Recipe to_recipe(const Options& options, const RecipeFlags& flags, const BatchFlags& run,
                 int64_t global_batch_size);
RecipeSource to_recipe_source(const RecipeFlags& flags);
LossScaling to_loss_scaling(const Options& options, const RecipeFlags& flags, DType precision);

}  // namespace megalith
