// The whole command line of `train`, which `samples` and `plan` take too.
#pragma once

#include <string>

#include "config/batch_flags.h"
#include "config/data_flags.h"
#include "config/deepspeed_config.h"
#include "config/device_flags.h"
#include "config/layout_flags.h"
#include "config/model_flags.h"
#include "config/origin.h"
#include "config/recipe_flags.h"
#include "config/recompute_flags.h"
#include "config/run_flags.h"
#include "config/world_flags.h"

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

}  // namespace megalith
