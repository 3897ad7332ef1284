// All the flags of `train`, which `samples` and `plan` also take.
#pragma once

#include <string>

#include "config/flags/batch.h"
#include "config/flags/data.h"
#include "config/flags/device.h"
#include "config/flags/distillation.h"
#include "config/flags/layout.h"
#include "config/flags/recipe.h"
#include "config/flags/recompute.h"
#include "config/flags/run.h"
#include "config/flags/sums.h"
#include "config/megatron/model_flags.h"
#include "config/options/options.h"
#include "config/origin.h"

namespace megalith {

/// The parsed values, before they are validated and combined into a Job.
struct TrainFlags {
  ModelFlags model;
  DataFlags data;
  BatchFlags batch;
  RecipeFlags recipe;
  DistillationFlags distillation;
  LayoutFlags layout;
  RecomputeFlags recompute;
  OriginFlags origin;
  DeviceSettings device;
  std::string backend;
  double timeout_minutes = 0;
  PrecisionFlags precision;
  bool fp8 = false;
  SumFlags sums;
  int64_t seed = 1234;
  RunFlags run;

  /// `device`, with what other flags imply.
  DeviceSettings device_settings() const {
    DeviceSettings settings = device;
    settings.portable_dropout = settings.portable_dropout || sums.are_reproducible;
    return settings;
  }
};

void add_train_flags(Options& options, TrainFlags& flags);

/// Options::parse() then also reads DeepSpeed's JSON config, and sets other flags from it.
void add_deepspeed_config_flags(Options& options);

}  // namespace megalith
