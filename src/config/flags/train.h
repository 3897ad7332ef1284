// The whole command line of `train`, which `samples` and `plan` take too.
#pragma once

#include <string>

#include "config/deepspeed/deepspeed_config.h"
#include "config/flags/batch.h"
#include "config/flags/data.h"
#include "config/flags/device.h"
#include "config/flags/layout.h"
#include "config/flags/model.h"
#include "config/flags/recipe.h"
#include "config/flags/recompute.h"
#include "config/flags/run.h"
#include "config/options/options.h"
#include "config/origin.h"

namespace megalith {

/// The flags' values as they were typed.
struct TrainFlags {
  ModelFlags model;
  DataFlags data;
  BatchFlags batch;
  RecipeFlags recipe;
  LayoutFlags layout;
  RecomputeFlags recompute;
  OriginFlags origin;
  DeviceSettings device;
  bool tunes_gemms = false;
  std::string backend;
  double timeout_minutes = 0;
  PrecisionFlags precision;
  bool fp8 = false;
  int64_t seed = 1234;
  RunFlags run;
  DeepSpeedFlags deepspeed;
};

void add_train_flags(Options& options, TrainFlags& flags);

/// Megatron-DeepSpeed's flags that we do not act on. Each is either reported as having no effect or
/// refused as unsupported.
void add_foreign_flags(Options& options);

}  // namespace megalith
